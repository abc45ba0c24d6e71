"""Each recipe's training and evaluation beside the plain way, and beside the floor: the network's arithmetic alone.

Weights are random. A recipe with frozen layers is timed as in any epoch but the first, without reading its cached
features: `flow training` counts those. DIANet's training ratio counts a pair that is used both ways as two
samples, so `learning` is fairer.
"""

import time
from dataclasses import replace
from itertools import islice
from statistics import median
from typing import Any

import torch
import typer
from torch import Tensor
from torch.nn import functional as F

from benchmarks.measure import alone, row, seconds
from benchmarks.plain import DEVICE, make_plain, plain_pairs, usual_precision
from datamodules.samples.sampling import Batch
from experiments.config.build import build_blank_model, build_datamodule
from experiments.config.compose import parse, resolve
from models import detector
from models.detector import Detector

RECIPES = ("dianet", "xception", "gend", "cnn3d")
# Input values in a timed batch, so that a step takes seconds on a CPU. Light networks get four times as many.
MOST_VALUES = (4 if DEVICE == "cpu" else 16) * 3 * 224 * 224
LIGHT = ("mesonet", "cnn3d", "cnn_lstm")
ON_A_CPU = {"gend": ["scale=small"]}  # ViT-L takes a minute for a step.


def _logits(model: Detector, batch: Batch, plain: bool) -> Tensor:
    batch = {name: tensor.to(DEVICE) for name, tensor in batch.items()}
    with usual_precision():
        return plain_pairs(model, batch) if plain and "target" in batch else model(batch)


def measure(words: list[str], plain: bool, steps: int) -> dict[str, float]:
    """Return median seconds a sample: of loading and of computing in training, and of evaluating with its loading."""
    config = resolve(parse(words))
    values = build_datamodule(config).sampling.example(2)["images"][0].numel()
    most = MOST_VALUES * (4 if config.experiment in LIGHT else 1)
    size = min(config.samples["batch_size"], max(2, most // values // 2 * 2))
    config = resolve(parse([*words, f"samples.batch_size={size}", "samples.samples_per_video=1000"]))
    model: Any = build_blank_model(config).to(DEVICE)
    data = build_datamodule(config, config.training_corpora())
    if plain:
        make_plain(model)
        detector.CHUNK_PIXELS["cpu"] = detector.DEVICE_CHUNK_PIXELS  # A batch at once.
    optimizer, prefix = model.build_optimizer(), None if plain else getattr(model, "frozen_prefix", None)
    batches, spent = iter(data.train_dataloader()), []
    for _ in range(steps + 1):
        start = time.perf_counter()
        batch = next(batches)
        loading = time.perf_counter() - start
        if prefix:  # As in every epoch but the first.
            with usual_precision():
                batch["features"] = prefix.features(batch["images"].to(DEVICE))
        start = time.perf_counter()
        loss = F.binary_cross_entropy_with_logits(_logits(model, batch, plain), batch["label"].float().to(DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        spent.append((loading, time.perf_counter() - start))
    loading, computing = (median(column) / size for column in zip(*spent[1:], strict=True))
    model.eval()
    evaluation = replace(config.evaluation, targets=min(size, config.evaluation.targets))
    loader, counts = data.scoring_loader(data.collection.clips["test"], [evaluation], batch_size=size), []

    @torch.inference_mode()
    def score() -> None:
        counts.append(sum(len(_logits(model, batch, plain).cpu()) for batch in islice(loader, 2)))

    evaluating = min(seconds(score) for _ in range(2)) / counts[0]
    return {"size": size, "loading": loading, "computing": computing, "evaluating": evaluating}


def main(words: list[str], recipes: str = ",".join(RECIPES), steps: int = 2) -> None:
    """Milliseconds a sample, each side in a process of its own."""
    names = ("train", "plain", "x faster", "floor", "waiting %", "evaluate", "plain", "x faster", "MB", "plain MB")
    row("recipe", "batch", *names)
    for recipe in recipes.split(","):
        settings = [*words, f"experiment={recipe}", *(ON_A_CPU.get(recipe, ()) if DEVICE == "cpu" else ())]
        (ours, memory), (plain, plain_memory) = (alone(measure, settings, flag, steps) for flag in (False, True))
        training = [1000 * (side["loading"] + side["computing"]) for side in (ours, plain)]
        scoring = [1000 * side["evaluating"] for side in (ours, plain)]
        figures = [*training, training[1] / training[0], 1000 * ours["computing"], 1e5 * ours["loading"] / training[0]]
        row(recipe, ours["size"], *figures, *scoring, scoring[1] / scoring[0], round(memory), round(plain_memory))


if __name__ == "__main__":
    typer.run(main)
