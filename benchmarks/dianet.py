"""DIANet's scoring beside the plain way, with two backbone passes a pair. Wall time, data included."""

import itertools
import time
from dataclasses import replace
from typing import Any

import torch
import typer
from torch import Tensor

from benchmarks.measure import row, seconds
from benchmarks.plain import DEVICE, plain_pairs, usual_precision
from datamodules.samples.sampling import Batch
from datamodules.workers import tune_memory
from experiments.config.build import build_datamodule, build_model
from experiments.config.compose import parse, resolve
from experiments.config.schema import Config
from models.detector import CHUNK_PIXELS, in_chunks

app = typer.Typer()


class Contender:
    """A model and its data, run our way or the plain way."""

    def __init__(self, config: Config, plain: bool) -> None:
        torch.manual_seed(config.seed)
        self.plain, self.data = plain, build_datamodule(config, config.training_corpora())
        self.model: Any = build_model(config).to(DEVICE)

    def logits(self, batch: Batch, samples: slice = slice(None)) -> Tensor:
        batch = {name: tensor.to(DEVICE) for name, tensor in batch.items()}
        with usual_precision():
            return plain_pairs(self.model, batch, samples) if self.plain else self.model(batch)

    @torch.inference_mode()
    def score(self, batch: Batch) -> Tensor:
        self.model.eval()
        size = CHUNK_PIXELS["cpu"] // batch["images"][0, 0].numel() if DEVICE == "cpu" else len(batch["target"])
        starts = range(0, len(batch["target"]), size) if self.plain else [0]
        return torch.cat([self.logits(batch, slice(start, start + size)) for start in starts]).cpu()


def configured(words: list[str]) -> Config:
    tune_memory()
    return resolve(parse(words))


@app.command()
def scoring(words: list[str], intervals_timed: int = 3) -> None:
    """All 30 intervals of the first test video. Plain evaluations cost the same each, so only some are timed."""
    config = configured(words)
    evaluations = [replace(config.evaluation, interval=interval, reach=30) for interval in range(1, 31)]
    spent = []
    for plain in (True, False):
        contender = Contender(config, plain)
        clips = contender.data.collection.clips["test"][:1]
        groups = [[one] for one in evaluations[:intervals_timed]] if plain else [evaluations]
        contender.score(next(iter(contender.data.scoring_loader(clips, [replace(evaluations[0], targets=4)]))))
        start = time.perf_counter()
        for batch in itertools.chain.from_iterable(contender.data.scoring_loader(clips, some) for some in groups):
            contender.score(batch)
        spent.append((time.perf_counter() - start) * (30 / intervals_timed if plain else 1))
    row("frames", "30 plain evaluations s", "ours s", "x faster")
    row(clips[0].summary.frames, *spent, spent[0] / spent[1])


@app.command()
def passes(words: list[str]) -> None:
    """The cost of scoring a sample, with its loading, in passes of one frame through the backbone."""
    config = configured(words)
    contender = Contender(config, plain=False)
    clips, network = contender.data.collection.clips["test"][:1], contender.model.eval().network

    def batches(both_ways: bool) -> Any:
        return contender.data.scoring_loader(clips, [replace(config.evaluation, both_ways=both_ways)])

    @torch.inference_mode()
    def backbone(images: Tensor) -> None:
        with usual_precision():
            in_chunks(False, images[0, 0].numel(), lambda some: [network.backbone(some)], images.to(DEVICE))[0].cpu()

    images = next(iter(batches(True)))["images"]
    floor = min(seconds(backbone, images) for _ in range(2)) / len(images)
    row("evaluation.both_ways", "ms a sample", "backbone ms a frame", "passes")
    for both_ways in (True, False):
        start = time.perf_counter()
        samples = sum(len(contender.score(batch)) for batch in batches(both_ways))
        spent = (time.perf_counter() - start) / samples
        row(both_ways, 1000 * spent, 1000 * floor, spent / floor)


if __name__ == "__main__":
    app()
