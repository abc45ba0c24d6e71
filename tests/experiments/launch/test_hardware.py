"""GPUs and schedulers, with mocked devices."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as distributed
from lightning import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only
from torch.profiler import profile

from experiments.launch import hardware, launcher
from experiments.launch.executor import Executor
from experiments.launch.launcher import Devices, Launcher
from models.detector import Detector
from models.mesonet import MesoNet

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCompile with TORCH_USE_CUDA_DSA"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver by"


def pretend_gpus(monkeypatch, capability, count=1, driver_works=True):
    card = SimpleNamespace(name="Tesla V100", major=capability[0], minor=capability[1], total_memory=16 * 10**9)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda *_: card)


def fail_on_gpus(monkeypatch, message):
    ones = torch.ones

    def failing(*size, device="cpu", **options):
        if torch.device(device or "cpu").type == "cuda":
            raise RuntimeError(message)
        return ones(*size, device=device, **options)

    monkeypatch.setattr(torch, "ones", failing)


def settings(training=True, **given):
    return hardware.for_hardware({"accelerator": "auto", "devices": 1, "precision": "auto"} | given, training)


@pytest.mark.parametrize(
    ("capability", "training", "scoring"),
    [((6, 1), "32-true", "32-true"), ((7, 0), "16-mixed", "32-true"), ((9, 0), "bf16-mixed", "bf16-mixed")],
)
def test_auto_precision_suits_the_card(capability, training, scoring, monkeypatch):
    pretend_gpus(monkeypatch, capability)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert (settings()["precision"], settings(training=False)["precision"]) == (training, scoring)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("message", "remedy"),
    [(NO_KERNEL, "For the Tesla V100, install torch and torchvision built for CUDA 12.6"), (OLD_DRIVER, "nvidia-smi")],
)
def test_gpu_that_cannot_run_a_kernel_is_refused_before_any_work(message, remedy, monkeypatch, frametell):
    pretend_gpus(monkeypatch, (7, 0), driver_works=message == NO_KERNEL)
    fail_on_gpus(monkeypatch, message)
    found = {one["check"]: one for one in frametell.json("doctor", code=1)}["devices"]
    assert found["status"] == "problem"
    assert remedy in found["detail"]
    assert remedy in frametell.error("train", "scale=smoke", "output=run")
    assert not Path("run").exists()


def tiny_fit(callbacks, steps=2, **options):
    numbers = dict.fromkeys(("track", "frame", "evaluation"), torch.zeros(4, dtype=torch.long))
    batch = {"images": torch.rand(4, 3, 32, 32), "label": torch.arange(4) % 2, "video": torch.arange(4), **numbers}
    loader = torch.utils.data.DataLoader([batch] * steps, batch_size=None)
    validation = None if "strategy" in options else loader
    trainer = Trainer(accelerator="cpu", max_epochs=2, num_sanity_val_steps=0, callbacks=callbacks, **QUIET, **options)
    trainer.fit(MesoNet(size=32), loader, validation)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (True, True)),
        ({"precision": 32}, (True, False)),
        ({"deterministic": True}, (False, True)),
        ({"benchmark": False}, (False, True)),
    ],
)
def test_autotuning_and_tf32_are_on_in_training_steps_only(given, expected, monkeypatch):
    with monkeypatch.context() as patch:
        pretend_gpus(patch, (9, 0))
        patch.setattr(torch.version, "cuda", "13.0")
        callbacks = settings(**given)["callbacks"]
    seen = set()

    def flags():
        return torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32

    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            seen.add((trainer.training, flags()))

        on_validation_batch_end = on_train_batch_end

    tiny_fit([*callbacks, Watch()])
    assert seen == {(True, expected), (False, (False, False))}
    assert flags() == (False, False)


@pytest.mark.filterwarnings("ignore")
def test_step_on_several_devices_has_no_collective_but_the_gradients(monkeypatch):
    """Lightning counts two ranks, but the group has only this one. On GPUs, synchronised batch norm adds its own."""
    with monkeypatch.context() as patch:
        pretend_gpus(patch, (9, 0), count=2)
        ours = settings(devices=2, precision=32)
    assert ours["sync_batchnorm"]
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    class Count(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, number):
            if (trainer.current_epoch, number) == (1, 0):
                self.profile = profile().__enter__()
            if (trainer.current_epoch, number) == (1, 1):
                self.profile.__exit__(None, None, None)

    def collectives(callbacks, strategy):
        distributed.init_process_group("gloo", rank=0, world_size=1, store=distributed.HashStore())
        try:
            tiny_fit([*callbacks, count := Count()], 4, devices=2, strategy=strategy, plugins=[LightningEnvironment()])
        finally:
            distributed.destroy_process_group()
        return sorted(event.name for event in count.profile.events() if event.name.startswith("c10d::"))

    assert collectives(ours["callbacks"], ours["strategy"]) == ["c10d::allreduce_"]
    assert collectives([], "ddp") == ["c10d::allreduce_"] + ["c10d::broadcast_"] * 3


@pytest.mark.parametrize(
    ("step", "setting"), [("training_step", "samples.batch_size"), ("validation_step", "samples.scoring_batch_size")]
)
def test_running_out_of_memory_names_the_setting_to_change(step, setting, monkeypatch, frametell):
    def fail(self, batch):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(Detector, step, fail)
    assert setting in frametell.error("train", "experiment=mesonet", "scale=smoke")


def test_schedulers_task_number_is_not_taken_for_a_rank(monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # as Lightning sets it when SLURM_PROCID is 1
    assert Executor().run_only(Devices(), rank_zero_only(lambda: "logged")) == "logged"
    monkeypatch.setattr(rank_zero_only, "rank", 1)
    monkeypatch.setattr(launcher, "gc", SimpleNamespace(collect=int, get_freeze_count=lambda: 1))
    assert launcher._in_worker(0, 1, 0, rank_zero_only(lambda: "logged")) == "logged"


@pytest.mark.parametrize(
    ("parallel", "devices", "visible", "expected"),
    [
        (3, Devices(2, True, 4), None, ["0,1", "2,3", "0,1"]),
        (3, Devices(1, True, 2), "5,GPU-x", ["5", "GPU-x", "5"]),
        (3, Devices(2, True, 0), None, [None] * 3),
        ("auto", Devices(1, True, 4), None, ["0", "1", "2", "3"]),
        ("auto", Devices(2, True, 5), None, ["0,1", "2,3"]),
        ("auto", Devices(), None, [None]),
    ],
)
def test_parallel_trials_divide_the_gpus_and_the_cores(parallel, devices, visible, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    monkeypatch.setattr(launcher, "usable_cores", lambda: 24)
    executor, found = Executor(parallel), []

    def run(self, devices):
        """Start the next job while this one is still running."""
        found.append(self.environment(devices))
        if len(found) < executor.slots(devices):
            executor.run(devices, None)

    monkeypatch.setattr(Launcher, "run", lambda self, devices, _: run(self, devices))
    executor.run(devices, None)
    assert [environment.get("CUDA_VISIBLE_DEVICES") for environment in found] == expected
    assert {environment["LOKY_MAX_CPU_COUNT"] for environment in found} == {str(24 // len(expected))}


@pytest.mark.parametrize(("parallel", "gpus", "said"), [(None, 4, True), (None, 1, False), (1, 4, False)])
def test_sweep_that_leaves_gpus_idle_says_so(parallel, gpus, said, capfd):
    Executor(parallel).mention_idle_gpus([Devices(1, True, gpus)] * 2)
    assert ("1 of 4 GPUs. Set sweep.parallel=auto" in capfd.readouterr().err) == said


def test_download_fetches_each_backbone_of_a_sweep_once_and_goes_on_after_a_failure(monkeypatch, frametell):
    import timm

    create, fetched = timm.create_model, []

    def with_download(name, pretrained=False, **options):
        fetched.extend([name] * pretrained)
        if pretrained and name == "test_vit":
            raise OSError("no network")
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", with_download)
    monkeypatch.setattr("lightning_app.download.downloaded_file", Path)
    words = ["ablation=branches", "scale=smoke", "model.pretrained=true", "grid.model.backbone=[test_vit,test_resnet]"]
    found = frametell.json("download", *words, "sweep.parallel=auto", code=1)
    assert {one["check"]: one["status"] for one in found} == {"test_vit": "problem", "test_resnet": "ok"}
    assert fetched == ["test_vit", "test_resnet"]
