import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.helpers import invented_sweep, read_csv

VERDICT = ("video_auc", "auc_low", "auc_high", "difference", "difference_low", "difference_high", "verdict", "row_name")


def verdicts(found):
    return [[cell[name] for name in VERDICT] for cell in found["cells"]]


def loose_runs(words, name, shift=lambda *_: 1.0, **options):
    """Invent a sweep, and move its runs out of it."""
    sweep = invented_sweep(words, shift, output=f"{name}-sweep", **options)
    runs = sorted(Path(shutil.move(sweep / "runs", name)).iterdir())
    for run in runs:
        (run / "run.json").write_text('{"version": 1}')
    return runs


def one_run(name, words="", **options):
    return loose_runs(f"ablation=branches gcb=true lab=true {words}", name, **options)[0]


def test_a_sweeps_own_runs_give_its_verdicts_also_when_they_have_left_it(frametell):
    words, shift = "ablation=branches seeds=3 test.other.cast=1", lambda labels, _: 0.5 + 2 * labels["gcb"]
    expected = verdicts(frametell.json("report", invented_sweep(words, shift)))
    assert {row[-2] for row in expected} == {"reference", "better", "not distinguishable"}
    assert verdicts(frametell.json("compare", "out")) == expected
    assert verdicts(frametell.json("compare", *sorted(Path("out/runs").iterdir(), reverse=True))) == expected
    found = frametell.json("compare", *loose_runs(words, "loose", shift), "output=table")
    assert verdicts(found) == expected
    assert found["differences"]["gcb=True lab=False"] == {"model.gcb": True, "model.lab": False}
    assert verdicts(frametell.json("report", "table")) == expected


def test_cells_that_share_a_training_keep_their_verdicts_and_their_reference(frametell):
    sweep = invented_sweep(
        "ablation=reference_interval grid.interval=[1,10,20]", lambda labels, _: labels["interval"] / 5
    )
    expected = verdicts(frametell.json("report", sweep))
    assert [row[-2] for row in expected[:2]] == ["worse", "reference"]
    assert verdicts(frametell.json("compare", *sweep.glob("cells/*"))) == expected
    first = frametell.json("compare", sweep, one_run("more"))["cells"][0]
    assert (first["evaluation.interval"], first["verdict"]) == (1, "worse")


def test_further_seeds_from_another_folder_keep_a_sweeps_named_cells(frametell):
    Path("own.yaml").write_text(
        "experiment: dianet\ngrid: {head: {plain: {}, wide: {model.width: 9, model.dropout: 0.3}}}"
    )
    found = frametell.json(
        "compare", invented_sweep("ablation=own.yaml"), *loose_runs("ablation=own.yaml seed=1", "more")
    )
    assert [(cell["head"], cell["seeds"]) for cell in found["cells"]] == [("plain", 2), ("wide", 2)]


def test_rows_are_paired_on_the_videos_that_they_share(frametell):
    runs = one_run("a", groups=30), one_run("b", "model.lr=0.5", groups=20)
    found = frametell.json("compare", *runs, "names=[Ours,Theirs]", "reference=Theirs")
    assert [(cell["row_name"], cell["verdict"]) for cell in found["cells"]] == [
        ("Ours", "needs more seeds"),
        ("Theirs", "reference"),
    ]
    aucs = [
        roc_auc_score([row["label"] == "fake" for row in rows], [float(row["logit"]) for row in rows])
        for rows in (read_csv(run / "predictions.csv")[:40] for run in runs)
    ]
    assert found["cells"][0]["difference"] == pytest.approx(aucs[0] - aucs[1], abs=1e-6)
    assert "all share 40" in " ".join(found["notes"])


def test_two_models_with_the_same_settings_and_seed_are_rows_and_not_seeds(frametell):
    found = frametell.json("compare", one_run("before"), one_run("after"), one_run("next", "seed=1 model.lr=0.5"))
    assert [cell["seeds"] for cell in found["cells"]] == [1, 1, 1]


def test_protocols_are_mixed_only_when_asked_and_then_named_in_each_row(frametell):
    runs = one_run("a"), one_run("b", "protocol=deepfakebench")
    assert "mix_protocols=true" in frametell.error("compare", *runs, "output=table")
    assert not Path("table").exists()
    frametell("compare", *runs, "mix_protocols=true", "names=[A,B]", "output=table")
    assert [row["protocol"] for row in read_csv(Path("table/tables/test_sets.csv"))] == ["frametell", "deepfakebench"]
    assert "**Warning:** This table mixes the protocols" in Path("table/tables/summary.md").read_text()


def test_ensemble_is_the_mean_score_of_each_seeds_models(frametell):
    runs = loose_runs("ablation=branches gcb=true seeds=2", "runs")
    found = frametell.json("compare", *runs, "ensemble=true", "output=table")
    aucs = []
    for seed in (runs[::2], runs[1::2]):
        tables = [read_csv(run / "predictions.csv") for run in seed]
        scores = np.mean([[float(row["score"]) for row in rows] for rows in tables], axis=0)
        aucs.append(roc_auc_score([row["label"] == "fake" for row in tables[0]], scores))
    last = found["cells"][-1]
    assert (last["row_name"], last["seeds"], last["best_on_validation"]) == ("ensemble", 2, False)
    assert last["video_auc"] == pytest.approx(np.mean(aucs), abs=1e-6)
    assert frametell.json("report", "table")["cells"] == found["cells"]


def test_evaluations_join_their_runs_row_and_other_videos_get_another_column(trained, frametell):
    frametell("evaluate", trained, "data.cast=1", "output=other")
    frametell("evaluate", trained, "evaluation.interval=2", "output=near")
    found = frametell.json("compare", trained, "other", "near", trained, "output=table")
    assert [(cell["row_name"], cell["test_set"]) for cell in found["cells"]] == [
        ("baseline", "demo"),
        ("baseline", "demo cast 1"),
        ("interval 2", "demo"),
    ]
    assert found["cells"][1]["video_auc"] == json.loads(Path("other/metrics.json").read_text())["video_auc"]
    assert found["cells"][2]["verdict"] == "not distinguishable"  # One model needs no more seeds.


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("output=x", "needs the folders"),
        ("out missing", "no folder of a run"),
        ("out ensembel=true", "Did you mean ensemble"),
        ("out names=[a]", "needs 2 different names"),
        ("out reference=nobody", "one of: +GCB and +GCB +LAB"),
        ("out output=out", "from other work"),
    ],
)
def test_mistake_gets_one_line_and_nothing_is_written(words, message, frametell):
    invented_sweep("ablation=branches gcb=true", groups=2)
    assert message in frametell.error("compare", *words.split())
    assert [path.name for path in Path().iterdir()] == ["out"]
