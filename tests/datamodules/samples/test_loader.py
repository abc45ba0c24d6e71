"""Loader workers, started from the command, from a script and from a notebook."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from datamodules.samples import loader
from tests.helpers import FRAMETELL

# Each worker records its private megabytes before its first sample.
PROBE = """
import json, os, pathlib
import psutil, torch
from datamodules.samples.frames import FrameDataModule

class Probed(FrameDataModule):
    def extra_keys(self, sample):
        return {"frame_copy": sample.frame}

def record_worker(images):
    file = pathlib.Path(f"worker-{os.getpid()}.json")
    if torch.utils.data.get_worker_info() and not file.exists():
        file.write_text(json.dumps(psutil.Process().memory_full_info().uss / 1e6))
    return images
"""
FIT = """
from lightning import Trainer
from datamodules.corpora.demo import Demo
from datamodules.faces.settings import FaceSettings
from models.mesonet import MesoNet

corpus, faces = Demo(people=8, frames=64), FaceSettings(size=128)
data = Probed(corpus, faces=faces, size=32, workers=2, transform=lambda images: record_worker(images))
Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False).fit(MesoNet(size=32), data)
"""
RECIPE = (
    "experiment=mesonet",
    "samples._target_=probe.Probed",
    "samples.transform={_target_: torchvision.transforms.v2.Lambda, lambd: {_target_: probe.build_recorder}}",
)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
@pytest.mark.slow
@pytest.mark.parametrize("caller", ["command", "script", "notebook"])
def test_workers_share_the_imports_and_classes_of_their_parent(caller):
    Path("script.py").write_text(PROBE + FIT)  # It has no `if __name__ == "__main__"` guard.
    Path("probe.py").write_text(PROBE + "\ndef build_recorder():\n    return record_worker\n")
    arguments = {
        "command": [FRAMETELL, "train", "scale=smoke", "samples.workers=2", *RECIPE],
        "script": [sys.executable, "script.py"],
        "notebook": [sys.executable, "-c", PROBE + FIT],  # As in a notebook, `__main__` has no file to import.
    }[caller]
    result = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": "."})
    assert result.returncode == 0, result.stderr
    records = [json.loads(file.read_text()) for file in Path().glob("worker-*.json")]
    assert len(records) == 2
    assert all(megabytes < 150 for megabytes in records)  # Importing torch and Lightning takes about 500.
    assert not any(psutil.pid_exists(int(file.stem.partition("-")[2])) for file in Path().glob("worker-*.json"))


@pytest.mark.parametrize(
    ("environment_class", "variables", "usable_count", "expected"),
    [
        (LightningEnvironment, {"SLURM_CPUS_PER_TASK": "32"}, 32, 8),
        (SLURMEnvironment, {"SLURM_CPUS_PER_TASK": "8", "SLURM_CPUS_ON_NODE": "32"}, 8, 8),
        (SLURMEnvironment, {"SLURM_CPUS_PER_TASK": "8", "SLURM_CPUS_ON_NODE": "32"}, 64, 8),
        (SLURMEnvironment, {"SLURM_CPUS_ON_NODE": "32"}, 32, 8),
        (SLURMEnvironment, {"SLURM_CPUS_ON_NODE": "32"}, 2, 2),
    ],
)
def test_cores_are_divided_among_four_ranks_once(environment_class, variables, usable_count, expected, monkeypatch):
    trainer = SimpleNamespace(num_devices=4, strategy=SimpleNamespace(cluster_environment=environment_class()))
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(loader, "usable_cores", lambda: usable_count)
    assert loader.count_rank_cores(trainer) == expected
