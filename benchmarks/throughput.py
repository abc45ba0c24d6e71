"""The speed of training under our Trainer, or of the plain side under a Trainer with Lightning's defaults."""

import time
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.autograd import DeviceType
from torch.profiler import profile

from benchmarks.measure import peak_megabytes, seconds
from benchmarks.plain import make_plain, plain_pairs
from experiments.config.build import build_blank_model, build_datamodule
from experiments.config.schema import Config
from experiments.launch.hardware import precision_for
from experiments.training.trainer import build_trainer
from models.dianet import DIANet

WARM_UP_STEPS, LEAST_STEPS, PROFILED_STEPS = 5, 5, 3
ONE_EPOCH = {"max_epochs": 1, "limit_val_batches": 0}


@dataclass(frozen=True)
class Speed:
    """`rate` is in samples per second on all devices. The others are for the first device, and the counts per step.

    Attributes:
        loader_share: The share of a step in which the host waits for the batch and copies it.
        first_step_seconds: With compiling and autotuning.
    """

    rate: float
    busy: float
    gigabytes: float
    waits: int
    collectives: int
    loader_share: float
    first_step_seconds: float
    checkpoint_count: int


class Meter(Callback):
    """Warms up, times about `seconds` of steps, profiles a few more, and stops the training.

    The profiler slows the host. So the busy share is the profiled kernels' time over the timed steps' wall time.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.speed: Speed | None = None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._phases = self._run(trainer, module.device)
        self._train_start = self._batch_end = time.perf_counter()
        self._loader_seconds = 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self._loader_seconds += time.perf_counter() - self._batch_end

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, _: int) -> None:
        self._samples = len(batch["label"]) * trainer.world_size
        next(self._phases, None)
        self._batch_end = time.perf_counter()

    def _run(self, trainer: Trainer, device: torch.device) -> Any:
        """Each `yield` lets one training step pass."""
        on_gpu = device.type == "cuda"

        def timed(steps: int) -> Any:
            if on_gpu:
                torch.cuda.synchronize(device)
            start = time.perf_counter()
            yield from range(steps)
            if on_gpu:
                torch.cuda.synchronize(device)
            return (time.perf_counter() - start) / steps

        first_step_seconds = time.perf_counter() - self._train_start
        if on_gpu:
            torch.cuda.reset_peak_memory_stats(device)  # The first step's autotuning tries large workspaces.
        yield from range(2)  # These record the CUDA graphs, if there are any.
        step = yield from timed(WARM_UP_STEPS)
        steps = trainer.strategy.broadcast(max(LEAST_STEPS, int(self._seconds / step)))
        steps = min(steps, int(trainer.num_training_batches) // 2)
        yield from timed(steps // 2)  # These use up the batches that the loader prepared during the first step.
        self._loader_seconds = 0.0
        step = yield from timed(steps)
        loader_share = self._loader_seconds / steps / step
        with profile() as profiled:
            yield from timed(PROFILED_STEPS)
        events = profiled.events()
        kind = DeviceType.CUDA if on_gpu else DeviceType.CPU
        spans = [one.time_range for one in events if one.device_type == kind and not one.is_user_annotation]
        self.speed = Speed(
            rate=self._samples / step,
            busy=min(1.0, covered([(span.start, span.end) for span in spans]) / 1e6 / PROFILED_STEPS / step),
            gigabytes=torch.cuda.max_memory_allocated(device) / 1e9 if on_gpu else peak_megabytes() / 1000,
            waits=round(sum(one.name == "cudaStreamSynchronize" for one in events) / PROFILED_STEPS),
            collectives=round(sum(one.name.startswith("c10d::") for one in events) / PROFILED_STEPS),
            loader_share=loader_share,
            first_step_seconds=first_step_seconds,
            checkpoint_count=trainer.lightning_module.step_executor.checkpoint_count,  # type: ignore[union-attr,arg-type]
        )
        trainer.should_stop = True


def covered(spans: list[tuple[float, float]]) -> float:
    """Return the length of the union of some spans of time. Kernels on different streams overlap."""
    total, reached = 0.0, -float("inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def measure(config: Config, plain: bool, seconds: float) -> Speed:
    torch.compiler.reset()  # Earlier recipes' graphs would count toward the limit of recompilations.
    model: Any = build_blank_model(config)
    data, meter = build_datamodule(config, config.training_corpora()), Meter(seconds)
    if plain:
        _make_plain(model)
        accelerator, devices = config.trainer["accelerator"], config.trainer["devices"]
        options: dict[str, Any] = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        options |= {"enable_model_summary": False, "plugins": [LightningEnvironment()]}
        options |= {"sync_batchnorm": devices > 1 and accelerator == "cuda"}
        options |= {"precision": precision_for(accelerator), **ONE_EPOCH}
        trainer = Trainer(accelerator=accelerator, devices=devices, callbacks=[meter], **options)
    else:
        data.cache_features(getattr(model, "frozen_prefix", None))
        trainer = build_trainer(config.model_copy(update={"trainer": config.trainer | ONE_EPOCH}), [meter], True)
    trainer.fit(model, datamodule=data)
    assert meter.speed, "the epoch ended before the measurement did"
    return meter.speed


def measure_scoring(config: Config, plain: bool, video_count: int) -> float:
    """Return the samples a second of scoring, with the start of the loader. A first pass over a few videos warms up."""
    model: Any = build_blank_model(config)
    data, trainer = build_datamodule(config, config.training_corpora()), build_trainer(config)
    data.trainer, clips = trainer, list(islice(cycle(data.collection), video_count))
    if plain:
        _make_plain(model)
    sample_counts: list[int] = []
    model.register_forward_hook(lambda _module, _inputs, logits: sample_counts.append(len(logits)))

    def score(clip_count: int) -> None:
        sample_counts.clear()
        batch_size = config.samples["batch_size"] if plain else None
        trainer.test(model, data.scoring_loader(clips[:clip_count], [config.evaluation], batch_size), verbose=False)

    score(len(clips) // 8 + 1)
    elapsed = seconds(score, len(clips))
    return sum(sample_counts) / elapsed


def _make_plain(model: Any) -> None:
    make_plain(model)
    model.step_executor.compute_losses = type(model).losses
    if isinstance(model, DIANet):
        model.forward = partial(plain_pairs, model)  # type: ignore[method-assign]
