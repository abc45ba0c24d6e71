"""How much a single crop of the demo tells about its neighbours, because the crop window is smoothed over time."""

from statistics import fmean, stdev

import numpy as np
import typer

from benchmarks.measure import row
from datamodules.faces.prepare import Clip
from experiments.config.compose import parse, resolve
from experiments.data import Corpora
from models.metrics import area, roc

CASES = {"smoothed": "faces.frames=0", "not smoothed": "faces.frames=32"}


def shrinking(clip: Clip) -> float:
    """Return the pixels by which the window is smaller on a face that is one standard deviation redder."""
    faces = clip.faces()
    crops = [faces.crop(number) for number in range(len(faces.table))]
    middles = np.array([crop[len(crop) // 3 : -len(crop) // 3, len(crop) // 3 : -len(crop) // 3] for crop in crops])
    red, green, _ = middles.mean((1, 2)).T
    redness, windows = red - green, np.array(faces.table["window"].to_pylist())
    return -float(np.polyfit(redness, windows[:, 2] - windows[:, 0], 1)[0] * redness.std())


def main(people: int = 40) -> None:
    row("window", "real px", "standard error", "fake px", "standard error", "video AUC of this alone")
    for name, setting in CASES.items():
        clips = list(Corpora().collection(resolve(parse([f"data.people={people}", setting]))))
        values, fake = np.array(list(map(shrinking, clips))), np.array([clip.video.label == "fake" for clip in clips])
        means = [(fmean(side), stdev(side) / len(side) ** 0.5) for side in (values[~fake], values[fake])]
        row(name, *means[0], *means[1], area(*roc(-values, fake)[1:]))


if __name__ == "__main__":
    typer.run(main)
