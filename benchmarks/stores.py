"""What storing only the scored frames saves: time under the 32-frame protocol, and disk in `robustness`."""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import typer

from benchmarks.extraction import measure_command, measure_extraction, select_videos
from benchmarks.measure import row, videos_under
from datamodules.faces.extract import Extractor
from datamodules.faces.filling import frames_to_keep
from datamodules.faces.store import StoredFaces
from datamodules.video.levels import LEVELS
from datamodules.workers import tune_memory
from experiments.config.compose import resolve
from experiments.scored_frames import scored_frames

app = typer.Typer()
RECIPES = ("dianet", "xception")


@app.callback()
def one_thread() -> None:
    tune_memory()
    cv2.setNumThreads(1)


@app.command()
def protocol(root: Path, most: int = 20, skip: int = 0, baseline: Path | None = None) -> None:
    """Time `protocol=deepfakebench` beside bare decoding. The options are those of `benchmarks.prepare`."""
    videos, overrides = select_videos(root, most, skip), ["experiment=xception", "protocol=deepfakebench"]
    totals = measure_extraction(videos, overrides, baseline)
    measure_command(videos, overrides, baseline, totals["all"]["decode"])


@app.command()
def robustness(root: Path, level: int = 3) -> None:
    """Compare a degraded video's store file with one of every frame. Each kind is tried on another video."""
    configs = {recipe: resolve({"experiment": recipe, "scale": "paper"}) for recipe in RECIPES}
    videos, sizes = videos_under(root), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        full, part = Path(folder, "full.arrow"), Path(folder, "part.arrow")
        for number, kind in enumerate(LEVELS):
            settings = replace(configs["dianet"].faces, degradation=(kind, level))
            summary = Extractor(settings).extract(videos[number * len(videos) // len(LEVELS)], full)
            sizes.update(every=full.stat().st_size, frames=summary.frames)
            for recipe, config in configs.items():
                keep = scored_frames([(config, summary.frame_rate)])
                assert keep
                StoredFaces(full).copy_to(part, frames_to_keep(keep, summary))
                sizes[recipe] += part.stat().st_size
    row("recipe", "frames a video", "every frame MB", "scored frames MB", "share")
    for recipe in RECIPES:
        share = sizes[recipe] / sizes["every"]
        row(recipe, sizes["frames"] // len(LEVELS), sizes["every"] / 1e6, sizes[recipe] / 1e6, f"{share:.1%}")


if __name__ == "__main__":
    app()
