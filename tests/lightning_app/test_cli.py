import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.parametrize(
    "command",
    [
        "sweep",
        "train",
        "evaluate",
        "predict",
        "report",
        "export",
        "doctor",
        "prepare",
        "audit",
        "describe",
        "list",
        "cache",
    ],
)
def test_every_command_has_help(command, frametell):
    assert "--json" in frametell(command, "--help")


def test_list_names_recipes_ablations_and_datasets(frametell):
    names = frametell.json("list")
    assert "dianet" in names["experiments"]
    assert {"branches", "reference_interval"} <= set(names["ablations"])
    assert {"celebdf", "demo", "dfdc", "dfdc_preview", "ffpp", "folder", "manifest"} <= set(names["datasets"])


def test_describe_counts_what_a_run_trains(frametell, trained):
    state = torch.load(trained / "checkpoints/best.ckpt")["state_dict"]
    learnt = sum(value.numel() for name, value in state.items() if name.endswith(("weight", "bias")))
    found = frametell.json("describe", "experiment=dianet", "scale=smoke")
    assert found["parameters"] == found["trainable"] == learnt
    assert found["config"]["samples"]["size"] == 32
    assert "GlobalCorrelation" not in frametell("describe", "scale=smoke", "model.gcb=false")


def test_doctor_reports_the_set_up_and_fails_only_on_what_would_stop_the_run(frametell):
    found = {finding["check"]: finding for finding in frametell.json("doctor")}
    assert {"devices", "precision", "weights: backbone", "W&B", "cache", "output"} <= found.keys()
    assert "disabled" in found["W&B"]["detail"]
    Path("file").touch()
    words = ("experiment=flow", "preprocess=paper", "cache=file/cache", "trainer.accelerator=tpu")
    problems = [
        finding["check"] for finding in frametell.json("doctor", *words, code=1) if finding["status"] == "problem"
    ]
    assert problems == ["devices", "weights: pwcnet", "cache"]


def test_sweep_script_is_the_sweep_command():
    script = Path(__file__).parents[2] / "sweep.py"
    done = subprocess.run([sys.executable, script, "ablation=none"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("error: there is no ablation=none")


def test_describe_estimates_the_memory_of_each_gpu(frametell):
    settings = ("describe", "experiment=gend", "scale=smoke", "samples.size=224", "trainer.accelerator=cpu")
    one, two = (frametell.json(*settings, "samples.batch_size=512", f"trainer.devices={n}")["memory"] for n in (1, 2))
    assert two["gigabytes"] == pytest.approx(one["gigabytes"] / 2, rel=0.05)
    assert one["checkpointed_gigabytes"] < 0.6 * one["gigabytes"]
