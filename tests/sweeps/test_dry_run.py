from collections import Counter
from pathlib import Path

import pytest

from datamodules.faces.filling import Filler
from models.detector import Detector
from sweeps import estimate, timing

WORDS = ("sweep", "ablation=reference_interval", "grid.interval=[1,2,3]", "scale=smoke")
QUICK = ("--dry-run", "--no-estimate")


@pytest.fixture
def work(monkeypatch):
    """Count each stage's work. The counts are the clock: a second for a prepared video, a step or a scored video."""
    counts = Counter()

    def count(kind, name, stage, amount):
        function = getattr(kind, name)

        def counted(self, item):
            counts[stage] += amount(item)
            return function(self, item)

        monkeypatch.setattr(kind, name, counted)

    count(Filler, "__call__", "prepare", lambda task: len(task.paths))
    count(Detector, "training_step", "train", lambda batch: 1)
    count(Detector, "validation_step", "train", lambda batch: len(batch["video"].unique()))
    count(Detector, "test_step", "score", lambda batch: len(batch["video"].unique()))
    monkeypatch.setattr(timing, "clock", counts.total)
    monkeypatch.setattr(timing, "SCORED_VIDEOS", 8)
    monkeypatch.setattr(estimate, "PER_TRIAL", timing.Cost(0, estimate.PER_TRIAL.bytes))
    return counts


def size(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def test_dry_run_writes_nothing_and_foretells_the_work_and_the_disk_of_the_sweep(frametell, work):
    # Of a degraded test video, only the scored frames are stored.
    words = ("sweep", "ablation=robustness", "grid.degradation=[blur,contrast]", "grid.level=[1]", "scale=smoke")
    words += ("data.frames=24", "cache=cache", "prepare.workers=1", "trainer.max_epochs=2", "seeds=2")
    found = frametell.json(*words, "--dry-run")
    assert found["cells"] == [
        {"degradation": name, "level": int(name != "none")} for name in ("none", "blur", "contrast")
    ]
    assert (found["trials"], found["trainings"], found["videos"]) == (6, 2, 24)
    assert found["cached"] == {"trials": 0, "trainings": 0, "videos": 0}
    assert not list(Path().iterdir())

    work.clear()
    frametell(*words)
    expected = found["estimate"]
    assert {name: 3600 * hours for name, hours in expected["stage_hours"].items()} == pytest.approx(dict(work))
    assert 1e9 * expected["cache_gigabytes"] == pytest.approx(size("cache"), rel=0.3)
    assert 1e9 * (expected["gigabytes"] - expected["cache_gigabytes"]) == pytest.approx(size("outputs"), rel=0.3)

    assert frametell.json(*words, "--dry-run")["estimate"]["hours"] == 0
    assert frametell.json(*words, "seeds=3", *QUICK)["cached"] == {"trials": 6, "trainings": 2, "videos": 24}
    assert "Trainings: 2, of which 2 are cached" in frametell(*words, "output=copy", *QUICK)
    assert "Trainings: 2, of which 0 are cached" in frametell(*words, "output=copy", "reuse=false", *QUICK)
    assert "Trainings: 2, of which 0 are cached" in frametell(*words, "trainer.max_epochs=4", *QUICK)


def test_estimate_is_printed_with_the_time_if_training_stops_early(frametell, work, trained):
    # An epoch has 4 steps and validates 4 videos, and scoring reads 8 videos. Starting takes 15 s.
    text = " ".join(frametell(*WORDS, "trainer.max_epochs=1000", "patience=2", "--dry-run").split())
    assert "about 2.2 h on this machine's CPU (prepare 0 s, train 2.2 h, score 8 s)" in text
    assert "as early as it can, 47 s." in text
    assert "on each GPU in training" in text


def test_dry_run_checks_every_cell(frametell):
    assert "model.regions" in frametell.error(*WORDS, "grid.model.regions=[[nose],[ear]]", "--dry-run")
