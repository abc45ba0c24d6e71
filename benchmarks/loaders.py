"""The speed of the training loaders, on one thread and with a warm page cache."""

import itertools
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import cv2
import numpy as np
import torch
import typer
from torch.utils.data import DataLoader, Dataset

from benchmarks.dianet import configured
from benchmarks.measure import row, seconds, start_timer
from datamodules.faces.store import StoredFaces
from datamodules.samples.augment import Augmentation
from datamodules.samples.flow import FlowSampling
from experiments.config.build import build_datamodule

RECIPES = ("dianet", "flow", "xception")  # In each, a sample costs one frame.
IMAGES_A_VIDEO = 8
AUGMENTED_RECIPES = ("dianet", "xception", "gend", "effort", "efficientnet_b4", "dianet_plus", "sbi")
WORKER_SCRIPT = Path(__file__).resolve().with_name("loader_worker.py")

app = typer.Typer()


class PlainSet(Dataset[torch.Tensor]):
    """The same stored images at the same size as PNG files, with the same augmentation, and also kept as bytes."""

    def __init__(self, files: list[Path], size: int, augment: bool) -> None:
        self._files, self._size, self._augment = files, size, augment

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, number: int) -> torch.Tensor:
        random = np.random.default_rng(number)
        image: Any = cv2.imread(str(self._files[random.integers(len(self._files))]), cv2.IMREAD_COLOR_RGB)
        image = cv2.resize(image, (self._size, self._size))
        return torch.from_numpy(Augmentation.draw(random).image(image) if self._augment else image)


def write_pngs(data: Any, folder: Path) -> list[Path]:
    for number, clip in enumerate(data.training_clips()):
        if isinstance(data.sampling, FlowSampling):
            images = list(data.sampling.rows.read(clip, clip.summary.major_tracks()[0], range(IMAGES_A_VIDEO)))
        else:
            stored = StoredFaces(clip.file)
            images = [stored.crop(place * len(stored.table) // IMAGES_A_VIDEO) for place in range(IMAGES_A_VIDEO)]
        for place, image in enumerate(images):
            cv2.imwrite(str(folder / f"{number}-{place}.png"), image[..., ::-1])
    return sorted(folder.iterdir())


def rate(loader: Any, batch_size: int, batches: int) -> float:
    def drain() -> None:
        for _ in itertools.islice(loader, batches):
            pass

    return batches * batch_size / min(seconds(drain) for _ in range(3))


@app.command("plain")
def compare_with_plain_loader(overrides: list[str]) -> None:
    """Print each DataModule's frames per second, and those of a plain loader that opens one PNG per frame."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    row("recipe", "plain frames/s", "our frames/s", "x faster")
    for recipe in RECIPES:
        config = configured(
            [*overrides, f"experiment={recipe}", "samples.samples_per_video=1000", "samples.batch_size=32"]
        )
        data, batches = build_datamodule(config, config.training_corpora()), 20
        ours = rate(data.train_dataloader(), 32, batches)
        with tempfile.TemporaryDirectory() as folder:
            files = write_pngs(data, Path(folder))
            dataset = PlainSet(files, config.samples["size"], config.samples.get("augment", False))
            plain = rate(DataLoader(dataset, batch_size=32), 32, batches)
        row(recipe, plain, ours, ours / plain)


@app.command("samples")
def measure_training_samples(
    overrides: list[str],
    baseline: Annotated[Path | None, typer.Option(help="Another checkout, measured in alternating rounds.")] = None,
    recipes: Annotated[str, typer.Option(help="Comma-separated recipe names.")] = ",".join(AUGMENTED_RECIPES),
    rounds: Annotated[int, typer.Option(min=1, help="Measurements to average for each recipe and checkout.")] = 5,
) -> None:
    """Print each recipe's CPU milliseconds per training sample."""
    checkouts = [WORKER_SCRIPT.parents[1], *([baseline] if baseline else [])]
    row("recipe", "CPU ms/sample", *(["baseline CPU ms/sample", "x faster"] if baseline else []))
    with ExitStack() as stack:
        timers = [stack.enter_context(start_timer(WORKER_SCRIPT, checkout, overrides)) for checkout in checkouts]
        for recipe in recipes.split(","):
            measurements = [[timer(recipe) for timer in timers] for _ in range(rounds)]
            means = [fmean(column) for column in zip(*measurements, strict=True)]
            row(recipe, *means, *([means[1] / means[0]] if baseline else []))


if __name__ == "__main__":
    app()
