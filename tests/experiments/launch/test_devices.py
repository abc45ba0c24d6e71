"""Four CPU processes, launched by us, by a user's script, and by SLURM; and GPUs where there are any."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from experiments import resume
from experiments.config.compose import resolve
from experiments.data import Corpora
from experiments.job import Job
from experiments.launch.launcher import Devices, Launcher
from experiments.storage.run_folder import RunFolder
from tests.helpers import FRAMETELL, read_csv, run_command

FOUR = {"scale": "smoke", "data.people": 12, "trainer.accelerator": "cpu", "trainer.devices": 4}
SCRIPT = """
import json, sys, zlib
from lightning import Callback, Trainer, seed_everything
from datamodules.corpora.demo import Demo
from datamodules.faces.settings import FaceSettings
from datamodules.samples.paired import PairedFrameDataModule
from models.dianet import DIANet

class Watch(Callback):
    steps = []
    def on_train_batch_start(self, trainer, module, batch, number):
        self.steps.append([zlib.crc32(image.contiguous().numpy()) for image in batch["images"]])

name, devices, nodes = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
model = DIANet(backbone="resnet18", pretrained=False, stage=2, size=32, width=16, gcb=True, lab=False)
data = PairedFrameDataModule(Demo(people=8, frames=64), size=32, faces=FaceSettings(size=128), samples_per_video=8)
trainer = Trainer(
    accelerator="cpu", devices=devices, num_nodes=nodes, max_epochs=2, callbacks=[Watch()], enable_progress_bar=False
)
trainer.fit(model, datamodule=data)
weights = [zlib.crc32(tensor.contiguous().numpy()) for tensor in model.state_dict().values()]
found = {"steps": Watch.steps, "weights": weights, "auc": trainer.callback_metrics["val_video_auc"].item()}
open(f"{name}{trainer.global_rank}.json", "w").write(json.dumps(found | {"by": type(trainer.strategy).__name__}))
trainer.strategy.barrier()
"""


def start(*arguments, **environment):
    command = [sys.executable, "script.py", *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(*processes):
    for process in processes:
        output = process.communicate(timeout=250)[0]
        assert process.returncode == 0, output


@pytest.mark.slow
def test_a_users_trainer_takes_the_same_steps_on_one_process_on_four_and_on_two_slurm_nodes():
    Path("script.py").write_text(SCRIPT)
    finish(start("one", 1, 1))
    finish(start("four", 4, 1))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    slurm = {"SLURM_JOB_ID": 1, "SLURM_JOB_NAME": "job", "SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 1}
    slurm |= {"SLURM_NNODES": 2, "SLURM_LOCALID": 0, "SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": port}
    finish(*(start("slurm", 1, 2, SLURM_PROCID=node, SLURM_NODEID=node, **slurm) for node in (0, 1)))
    steps = json.loads(Path("one0.json").read_text())["steps"]
    assert [len(step) for step in steps] == [32] * 4  # 4 real videos, 8 samples of each, as many fake ones, twice
    assert len({image for step in steps for image in step}) == 128
    for name, size in (("four", 4), ("slurm", 2)):
        ranks = [json.loads(Path(f"{name}{rank}.json").read_text()) for rank in range(size)]
        assert [[image for rank in ranks for image in rank["steps"][step]] for step in range(4)] == steps
        assert {len(rank["steps"]) for rank in ranks} == {4}
        assert all((rank["weights"], rank["auc"]) == (ranks[0]["weights"], ranks[0]["auc"]) for rank in ranks)


@pytest.mark.slow
def test_pruning_ends_all_four_ranks_and_they_score_six_videos_as_one_process_does(frametell):
    config = resolve(FOUR | {"trainer.max_epochs": 50, "patience": 50, "output": "run"})
    corpora, run = Corpora(), RunFolder(Path("run").absolute())
    job = Job(config, run, [], run.path, should_prune=lambda curve: len(curve) == 2)
    resume.update(job, corpora)
    with Launcher() as launcher:
        launcher.run(Devices(4), job, job.data(corpora))
    assert {name: run.training()[name] for name in ("pruned", "devices")} == {"pruned": True, "devices": 4}
    assert len(run.training()["history"]) == 2
    alone = frametell.json("evaluate", "run", "trainer.accelerator=cpu", "output=alone")
    assert read_csv(Path("alone/predictions.csv")) == read_csv(Path("run/predictions.csv"))
    assert alone["coverage"]["fake"] == {"videos": 3, "scored": 3}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_parallel_trials_train_on_gpus():
    run_command("sweep", "ablation=branches", "scale=smoke", "sweep.parallel=2", "output=out")
    assert [json.loads(file.read_text())["device"] for file in Path("out").rglob("training.json")] == ["cuda"] * 4


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_with_synchronised_batch_norm_have_the_loss_of_one():
    words = ("train", "scale=smoke", "trainer.precision=32", "model.dropout=0", "model.optimizer=sgd")
    losses = []
    for devices in (1, 2):
        run_command(*words, f"trainer.devices={devices}", f"output={devices}", "reuse=false")
        losses.append(json.loads(Path(f"{devices}/training.json").read_text())["history"][0]["train_loss"])
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("rank_index", [0, 1])
def test_sigterm_to_one_rank_ends_the_job_with_an_error(rank_index):
    settings = ("scale=smoke", "trainer.accelerator=cpu", "trainer.devices=2", "trainer.max_epochs=500", "patience=500")
    with subprocess.Popen([FRAMETELL, "train", *settings, "output=run"], stderr=subprocess.PIPE, text=True) as process:
        while not Path("run/checkpoints/last.ckpt").exists():
            assert process.poll() is None
            time.sleep(0.05)
        ranks = [child for child in psutil.Process(process.pid).children() if "LokyProcess" in str(child.cmdline())]
        ranks[rank_index].terminate()
        stderr = process.communicate(timeout=60)[1]  # The pipe closes when the last process has exited.
    assert (len(ranks), process.returncode) == (2, 2), stderr
    assert stderr.splitlines()[-1].startswith("error: a process of this trial was killed")
