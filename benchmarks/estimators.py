"""Each flow estimator on one track's 130 px pairs, and each detector on keyframes. Milliseconds for one.

The networks' time does not depend on their weights, so flow uses random ones. Plain takes one pair at a time in torch's
default layout; the floor is the estimator alone, without reading crops, colouring or storing.
"""

import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer

from benchmarks.measure import alone, row, seconds
from datamodules.errors import DataError
from datamodules.faces.extract import Extractor
from datamodules.faces.settings import FaceSettings
from datamodules.flow.colours import COLOURINGS
from datamodules.flow.estimators import load_estimator
from datamodules.samples.reader import FrameReader
from experiments.config.build import build_datamodule
from experiments.config.compose import parse, resolve
from experiments.data import Corpora


def _flow(words: list[str], name: Any, pairs: int) -> list[float]:
    config = resolve(
        parse(
            [
                *words,
                "experiment=flow",
                "scale=paper",
                f"samples.estimator={name}",
                "samples.pretrained=false",
                f"samples.pool={pairs}",
            ]
        )
    )
    clips = [clip for clip in Corpora().collection(config) if clip.summary.tracks][: 4 if name == "dis" else 1]
    tracks = [(clip, clip.summary.major_tracks()[0]) for clip in clips]
    with tempfile.TemporaryDirectory() as folder:
        data: Any = build_datamodule(config.model_copy(update={"cache": folder}), config.training_corpora())
        count = sum(data.sampling.pool_size(track) for _, track in tracks)
        ours = seconds(data.fill_stages, tracks) / count
    reader, frames = FrameReader(config.faces.shape, (130, 130)), data.sampling.pool_frames(tracks[0][1])[:8]
    estimator: Any = load_estimator(name, None)
    first, second = (reader.images(*tracks[0], frames + offset) for offset in (0, 1))
    floor = min(seconds(estimator, first, second) for _ in range(2)) / len(frames)
    if name != "dis":
        estimator.args[0].to(memory_format=torch.contiguous_format)

    def plain() -> None:
        for frame in frames:
            flow = estimator(*reader.images(*tracks[0], np.array([frame, frame + 1]))[:, None])
            COLOURINGS["middlebury"](flow[0])

    return [1000 * figure for figure in (ours, min(seconds(plain) for _ in range(2)) / len(frames), floor)]


def _detection(words: list[str], name: Any) -> float | str:
    config = resolve(parse(words))
    index = Corpora().index(config, config.data)
    try:
        extractor = Extractor(FaceSettings(detector=name))
    except DataError:
        return "its weights are not here"
    with tempfile.TemporaryDirectory() as folder:
        made: list[Any] = []
        spent = seconds(
            lambda: made.extend(
                extractor.extract(index.root / one.path, Path(folder, "faces")) for one in islice(index.videos, 3)
            )
        )
    return 1000 * spent / sum(summary.frames for summary in made)


def main(words: list[str]) -> None:
    row("flow", "pairs a track", "ms a pair", "plain", "floor", "peak MB")
    for name, sizes in {"dis": (32, 320), "pwcnet": (32,), "raft": (16,)}.items():
        for pairs in sizes:
            figures, memory = alone(_flow, words, name, pairs)
            row(name, pairs, *figures, round(memory))
    row("detector", "ms a frame, with decoding and tracking", "peak MB")
    for name in ("mtcnn", "retinaface"):
        figure, memory = alone(_detection, words, name)
        row(name, figure, round(memory))


if __name__ == "__main__":
    typer.run(main)
