"""Indexing a tree of DFDC's size and of a tenth of it, and finding its prepared faces again."""

import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import peak_megabytes, row, seconds
from datamodules.cache import Cache
from datamodules.corpora.dfdc import DFDC
from datamodules.faces.catalog import SUFFIX, Catalog, Entry
from datamodules.faces.collection import Collection
from datamodules.faces.prepare import store_folder
from datamodules.faces.settings import FaceSettings
from datamodules.faces.summary import Summary, Track
from datamodules.video.files import signature
from datamodules.workers import map_unordered

PARTS = 50
FAKES_A_REAL = 5


def lay_out(folder: Path, names: int) -> None:
    """Write empty videos with their labels, and an empty store file with a catalog entry for each."""
    root, store = folder / "dfdc", store_folder(FaceSettings(), Cache(folder / "cache"))
    store.mkdir(parents=True)
    catalog, summary = Catalog(store, root), Summary("ok", "", 300, 300, (Track(0, ((0, 300),), 200),))
    for part in range(PARTS):
        place = f"dfdc_train_part_{part}"
        (root / place).mkdir(parents=True)
        entries = {}
        for number in range(names // PARTS):
            name, original = (f"{part:02d}{n:08d}" for n in (number, number - number % (FAKES_A_REAL + 1)))
            entries[f"{name}.mp4"] = (
                {"label": "REAL"} if name == original else {"label": "FAKE", "original": f"{original}.mp4"}
            )
            path = f"{place}/{name}.mp4"
            (root / path).touch()
            (store / (name + SUFFIX)).touch()
            catalog.add([(path, signature(root / path), Entry(name, summary, f"{store.name}/{name}{SUFFIX}"))])
        (root / place / "metadata.json").write_text(json.dumps(entries))


def measure(folder: Path) -> list[float]:
    indexes, before = [], peak_megabytes()
    figures = [seconds(lambda: indexes.append(DFDC(folder / "dfdc").index())), peak_megabytes() - before]
    return [*figures, seconds(Collection, indexes, FaceSettings(), Cache(folder / "cache")), peak_megabytes() - before]


def main() -> None:
    """Each figure is the median of three fresh processes."""
    medians: list[list[float]] = []
    row("names", "index s", "index MB", "finding the faces s", "both MB")
    for names in (12_000, 120_000):
        with tempfile.TemporaryDirectory() as folder:
            lay_out(Path(folder), names)
            runs = [figures for _ in range(3) for _, figures in map_unordered(measure, [Path(folder)], 1) if figures]
            medians.append([median(column) for column in zip(*runs, strict=True)])
            row(f"{names:,}", *medians[-1])
    row("times as much", *(large / small for small, large in zip(*medians, strict=True)))


if __name__ == "__main__":
    main()
