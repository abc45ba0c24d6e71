"""Commands that neither train nor score must not import torch, which takes seconds."""

import subprocess
import sys

import pytest

from tests.helpers import invented_sweep

# An attempted import ends the process, even if the caller would catch an ImportError.
SCRIPT = """
import os, sys
sys.addaudithook(lambda event, arguments: event == "import" and arguments[0] == "torch" and os._exit(99))
from lightning_app.cli import main
main()
"""


def run_without_torch(*arguments, exit_code=0):
    process = subprocess.run([sys.executable, "-c", SCRIPT, *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == exit_code, process.stderr
    return process


def test_finished_sweep_report_and_compare_do_not_import_torch(frametell):
    arguments = ("sweep", "ablation=reference_interval", "grid.interval=[1,2]", "scale=smoke", "output=sweep")
    arguments += ("metrics.mcc._target_=torchmetrics.classification.BinaryMatthewsCorrCoef",)
    frametell(*arguments)
    assert "were finished" in run_without_torch(*arguments).stderr
    assert "video_mcc" in run_without_torch("report", "sweep", "--json").stdout
    run_without_torch("compare", "sweep", "output=table")


def test_report_on_stored_ensemble_does_not_import_torch(frametell):
    sweep = invented_sweep("ablation=branches gcb=true seeds=2")
    expected = frametell("compare", sweep, "ensemble=true", "output=table", "--json")
    assert run_without_torch("report", "table", "--json").stdout == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train model.gbc=true", "there is no setting model.gbc for DIANet. Did you mean model.gcb"),
        ("train experiment=gend model.plateu=2", "Did you mean model.plateau"),
        ("describe samples.intervall=3", "Did you mean samples.interval"),
        ("sweep ablation=branches model.optimiser._target_=torch.optim.Adam", "Did you mean model.optimizer"),
    ],
)
def test_mistyped_argument_is_reported_without_torch(arguments, message):
    assert message in run_without_torch(*arguments.split(), exit_code=2).stderr
