"""A run beside the face store: test videos keep only what is scored, and face crops give a run their framing."""

import json
from pathlib import Path

import cv2
import pytest

from datamodules.corpora.drawing import draw_clip
from datamodules.faces.store import StoredFaces
from experiments.storage.run_folder import RunFolder
from tests.helpers import folder_corpus, read_csv

OTHER = ("data=folder", "data.root=other", "data.split=all", "cache=cache")


def crops_stored():
    files = Path("cache").glob("faces/*/*.arrow")
    return sorted(len(StoredFaces(file).rows_with_crops(0)) for file in files)


def test_corpus_that_is_only_tested_on_keeps_the_scored_frames_and_gets_the_same_scores(trained, frametell):
    folder_corpus(Path("other"), [900], frames=40)
    frametell("evaluate", trained, *OTHER, "output=few")
    assert len(crops_stored()) == 2
    assert max(crops_stored()) <= 8  # four targets, and a reference for each
    frametell("prepare", "scale=smoke", *OTHER)
    assert crops_stored()[2:] == [40, 40]
    for file in Path("cache").glob("faces/*/*-*.arrow"):
        file.unlink()
    frametell("evaluate", trained, *OTHER, "output=all")
    assert read_csv(Path("few/predictions.csv")) == read_csv(Path("all/predictions.csv"))


def test_run_on_tight_crops_cuts_videos_as_tightly_and_says_so(frametell):
    for person in range(12):
        for label, image in zip(("real", "fake"), draw_clip(100 + person, 2), strict=True):
            Path("crops", label).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(f"crops/{label}/{person}{'_fake' * (label == 'fake')}.png", image[34:98, 32:96, ::-1])
    words = ("experiment=xception", "scale=smoke", "data=folder", "data.root=crops", "data.cropped=true")
    frametell("train", *words, "cache=cache", "output=run")
    margin = RunFolder(Path("run")).read_config().faces.margin
    folder_corpus(Path("other"), [100], frames=6)
    (row, _) = frametell.json("prepare", "scale=smoke", *OTHER)
    x0, y0, x1, y1 = StoredFaces(Path(row["file"])).table["box"][0].as_py()
    assert margin * max(x1 - x0, y1 - y0) == pytest.approx(64, rel=0.12)
    folder_corpus(Path("unseen"), [901], frames=6)
    frametell("evaluate", "run", "data=folder", "data.root=unseen", "data.split=all", "output=scored")
    assert f"faces.margin={margin}" in " ".join(json.loads(Path("scored/metrics.json").read_text())["notes"])
    (thin, _) = Path("cache").glob("faces/*/????????????????????????????????-*.arrow")
    table = StoredFaces(thin).table
    window, box = table["window"][0].as_py(), table["box"][0].as_py()
    assert (window[3] - window[1]) / (box[3] - box[1]) == pytest.approx(margin, rel=0.05)
