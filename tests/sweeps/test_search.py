import json
import pickle
from pathlib import Path

import numpy as np
import optuna
import yaml

from models.detector import Detector
from sweeps.ablation import Between
from sweeps.study import Study
from tests.helpers import read_csv, study_trials

TUNE = ("sweep", "ablation=tune", "scale=smoke", "trainer.max_epochs=5")


def test_pruner_in_a_worker_decides_as_optunas_does_in_the_study():
    random, ours = np.random.default_rng(0), Study(Path(), "s", {"x": Between(low=0, high=1)})
    theirs = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(5, 2))
    decisions = []
    for number in range(20):
        should_prune = pickle.loads(pickle.dumps(ours.pruner(str(number))))
        trial, curve, pruned = theirs.ask(), {}, False
        for epoch in range(random.integers(3, 7)):
            curve[epoch] = random.random() ** 2
            trial.report(curve[epoch], epoch)
            pruned = trial.should_prune()
            assert pruned == should_prune(curve)
            if pruned:
                break
        theirs.tell(trial, None if pruned else 1, optuna.trial.TrialState.PRUNED if pruned else None)
        ours.record(str(number), {"x": 0.5}, 1, curve, pruned)
        decisions.append(pruned)
    assert 0 < sum(decisions) < 15


def test_tpe_closes_in_on_the_best_value():
    study = Study(Path(), "s", {"x": Between(low=0, high=1)})
    tried = []
    for number in range(30):
        tried.append(study.suggest(number)["x"])
        study.record(str(number), {"x": tried[-1]}, -abs(tried[-1] - 0.9), {}, False)
    assert np.median(np.abs(np.array(tried[15:]) - 0.9)) < 0.2  # Drawing at random gives 0.4.


def test_search_prunes_on_validation_and_more_trials_carry_on_from_it(frametell, monkeypatch):
    log_dict = Detector.log_dict

    def worse_from_the_sixth_trial(self, values):
        auc = float(len(list(Path("out/runs").iterdir())) <= 5)
        log_dict(self, values | {"val_video_auc": auc} if "val_video_auc" in values else values)

    monkeypatch.setattr(Detector, "log_dict", worse_from_the_sixth_trial)
    frametell(*TUNE, "sweep.trials=3", "output=out")
    first = read_csv(Path("out/results.csv"))
    frametell(*TUNE, "sweep.trials=7", "output=out")
    rows, trials = read_csv(Path("out/results.csv")), study_trials("out")
    assert rows[:3] == first
    assert [row["trial"] for row in rows] == [str(number) for number in range(7)]
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 5 + ["PRUNED"] * 2
    for row, trial in zip(rows, trials, strict=True):
        run = Path(f"out/runs/trial-{row['trial']}_seed-0")
        epochs = json.loads((run / "training.json").read_text())["history"]
        assert (
            yaml.safe_load((run / "config.yaml").read_text())["model"]["lr"] == trial.params["lr"] == float(row["lr"])
        )
        assert list(trial.intermediate_values.values()) == [epoch["val_video_auc"] for epoch in epochs]
        assert (trial.state.name == "PRUNED") == (row["pruned"] == "True") == (len(epochs) < 5)
        assert trial.state.name == "PRUNED" or trial.value == float(row["val_video_auc"])

    Path("out/study.journal").write_text("garbled\n" * 3)
    assert "study.journal is damaged" in frametell.error(*TUNE, "sweep.trials=7", "output=out")
    Path("out/study.journal").unlink()
    frametell(*TUNE, "sweep.trials=7", "output=out")
    assert "Training" not in frametell.err
    assert [(one.state, one.params) for one in study_trials("out")] == [(one.state, one.params) for one in trials]
