import csv
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from datamodules.errors import DataError
from experiments.evaluation.embeddings import last_layers
from experiments.evaluation.scoring import load_model
from experiments.evaluation.tables import read_predictions
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial
from models.metrics import METRICS
from tests.helpers import read_csv


def test_frames_table_has_the_samples_that_each_videos_logit_is_the_mean_of(trained):
    frames = pq.read_table(trained / "frames.parquet").to_pylist()
    for video in read_csv(trained / "predictions.csv"):
        own = [row["logit"] for row in frames if (row["path"], row["label"]) == (video["path"], video["label"])]
        assert (len(own), np.mean(own)) == (4, pytest.approx(float(video["logit"])))


def test_embeddings_are_saved_on_request_and_the_last_layer_turns_them_into_the_logits(trained, frametell):
    frametell("evaluate", trained, "evaluation.embeddings=true", "trainer.precision=32", "output=out")
    assert not (trained / "embeddings.parquet").exists()
    table, run = pq.read_table("out/embeddings.parquet").to_pydict(), RunFolder(trained)
    (layer,) = last_layers(load_model(run, run.read_config()))
    logits = [float(row["logit"]) for row in read_csv(Path("out/predictions.csv"))]
    assert layer(torch.tensor(table["embedding"])).tolist() == pytest.approx(logits, abs=1e-5)


def test_report_is_made_after_a_spreadsheet_saved_the_predictions(trained, frametell):
    file = shutil.copytree(trained, Path("run")) / "predictions.csv"
    rows = read_csv(file)
    with file.open("w", encoding="utf-8-sig", newline="") as table:
        writer = csv.DictWriter(table, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(row | {name: row[name].replace(".", ",") for name in ("score", "logit")} for row in rows)
    assert read_predictions(file) == [row | {name: float(row[name]) for name in ("score", "logit")} for row in rows]
    frametell("report", "run")
    file.write_text("path,label,score,logit,status,method,group\na.mp4,real,0.5,#VALUE!,ok,,a\n")
    with pytest.raises(DataError, match="line 2: logit is '#VALUE!'"):
        read_predictions(file)


def test_stored_run_gets_a_new_metric_from_its_tables_or_else_none(trained, monkeypatch):
    folder = shutil.copytree(trained, Path("run"))
    trial = Trial(RunFolder(folder).read_config(), folder, "run")
    before = trial.metrics()
    monkeypatch.setitem(METRICS, "rows", lambda rows: len(rows.logits))
    after = trial.metrics()
    assert (after["video_rows"], after["frame_rows"], after["video_auc"]) == (4, 16, before["video_auc"])
    assert after["test_sets"]["demo"]["by_method"]["shuffled"]["frame_rows"] == 16
    monkeypatch.setitem(METRICS, "auc", lambda rows: pytest.fail("a stored metric was recomputed, which imports torch"))
    (folder / "frames.parquet").unlink()
    assert (trial.metrics()["video_rows"], trial.metrics()["frame_rows"]) == (4, None)
