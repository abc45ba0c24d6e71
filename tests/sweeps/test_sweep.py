import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import psutil
import pytest

from experiments.config.compose import parse
from sweeps.plan import plan
from tests.helpers import (
    FRAMETELL,
    ffpp_paths,
    kill_when,
    read_csv,
    run_command,
    study_trials,
    touch,
    wandb_runs,
    write_json,
)

SMOKE = ("sweep", "scale=smoke")


@pytest.mark.whole
def test_headline_gives_30_rows_from_one_training_then_resumes_without_torch_and_adds_only_new_seeds(frametell):
    words = (*SMOKE, "ablation=reference_interval", "output=out")
    shown = frametell(*words)
    rows = read_csv(Path("out/results.csv"))
    assert list(rows[0])[:6] == ["interval", "seed", "test_set", "val_video_auc", "video_auc", "frame_auc"]
    assert [row["interval"] for row in rows] == [str(interval) for interval in range(1, 31)]
    assert [(trial.params["interval"], trial.value) for trial in study_trials("out")] == [
        (int(row["interval"]), float(row["val_video_auc"])) for row in rows
    ]
    assert sum("demo (synthetic)" in line and line.split()[0].isdigit() for line in shown.splitlines()) == 30
    assert "synthetic" in shown
    assert "when scoring" in Path("out/report.html").read_text()
    (checkpoint,) = Path("out").rglob("best.ckpt")
    written = checkpoint.stat().st_mtime_ns

    alone = frametell.json("evaluate", "out/runs/seed-0", "evaluation.interval=7", "output=seven")
    assert alone["frame_auc"] == float(rows[6]["frame_auc"])
    shared, single = (read_csv(Path(name, "predictions.csv")) for name in ("out/cells/interval-7_seed-0", "seven"))
    assert [float(row["logit"]) for row in shared] == pytest.approx([float(row["logit"]) for row in single], abs=1e-5)

    code = "import sys, loky; sys.modules['torch'] = loky.ProcessPoolExecutor = None\n"
    code += "from lightning_app.cli import main; main()"
    assert subprocess.check_output([sys.executable, "-c", code, *words], text=True) == shown

    frametell(*words, "seeds=2")
    assert read_csv(Path("out/results.csv"))[::2] == rows
    assert (len(study_trials("out")), checkpoint.stat().st_mtime_ns) == (60, written)
    assert len(frametell.json(*words)["results"]) == 60
    assert "the grid had" in frametell.error(*words, "grid.interval=[1,2]")
    assert "model.lr was 0.001" in frametell.error(*words, "model.lr=0.5")


def test_retrain_gives_each_interval_its_own_training_and_another_question():
    shared, own = (plan(parse(["ablation=reference_interval", f"ablation.retrain={flag}"])) for flag in (False, True))
    assert [job.config.samples["interval"] for job in shared.jobs] == [[1, 30]]
    assert [job.config.samples["interval"] for job in own.jobs] == list(range(1, 31))
    assert {trial.config.evaluation.reach for trial in shared.trials + own.trials} == {30}
    assert shared.columns == own.columns == ["interval"]
    assert "best to train with" in own.ablation.question
    assert shared.folder.path != own.folder.path


def test_real_corpora_default_to_three_seeds_and_clashing_columns_keep_their_whole_key():
    Path("own.yaml").write_text(
        "experiment: dianet\ngrid: {samples.interval: [[5, 15]], evaluation.interval: [1], model.lr: [1e-3]}"
    )
    planned = plan(parse(["ablation=own.yaml", "data=ffpp", "data.root=ff"]))
    assert [trial.swept for trial in planned.trials] == [
        {"samples.interval": "5..15", "evaluation.interval": 1, "lr": 0.001, "seed": seed} for seed in range(3)
    ]


@pytest.mark.slow
@pytest.mark.whole
def test_sweep_stopped_at_three_moments_leaves_no_process_and_gives_the_table_of_an_unbroken_one(
    frametell, monkeypatch
):
    words = (*SMOKE, "ablation=branches", "model.lab=true", "seeds=2", "trainer.max_epochs=6", "cache=cache")
    monkeypatch.setenv("WANDB_MODE", "offline")
    moments = (
        (signal.SIGINT, lambda: any(Path("cache").rglob("*.arrow"))),
        (signal.SIGKILL, lambda: any(Path("out").glob("runs/*_seed-0/checkpoints/last.ckpt"))),
        (signal.SIGTERM, lambda: any(Path("out").glob("runs/*_seed-1/training.json"))),
    )
    for stop, condition in moments:
        assert kill_when(condition, *words, "output=out", signal=stop) in (130, -9)
        assert not Path("out/results.csv").exists()
    finished = {file: file.stat().st_mtime_ns for file in Path("out").rglob("training.json")}
    assert "not finished" in frametell("report", "out")
    run_command(*words, "output=out")
    assert {file: file.stat().st_mtime_ns for file in finished} == finished
    frametell(*words, "sweep.parallel=2", "wandb.mode=disabled", "reuse=false", "output=whole")
    assert Path("out/results.csv").read_text() == Path("whole/results.csv").read_text()
    for file in Path("whole").rglob("predictions.csv"):
        assert file.read_text() == Path("out", *file.parts[1:]).read_text()
    assert [trial.state.name for trial in study_trials("out")] == ["COMPLETE"] * 4
    epochs = [sum("train_loss" in step for step in run["history"]) for run in wandb_runs("out", "trial")]
    assert epochs == [6] * 4


@pytest.mark.whole
@pytest.mark.slow
def test_trial_whose_process_is_killed_is_recorded_and_done_again_next_time(frametell):
    words = (*SMOKE, "ablation=branches", "model.lab=true", "trainer.max_epochs=20", "patience=20", "output=out")
    with subprocess.Popen([FRAMETELL, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as sweep:
        while not any(Path("out").rglob("last.ckpt")):
            assert sweep.poll() is None
            time.sleep(0.01)
        # As the kernel does when memory runs out.
        max(psutil.Process(sweep.pid).children(), key=lambda child: child.memory_info().rss).kill()
    assert sweep.returncode == 1
    assert [row["gcb"] for row in read_csv(Path("out/results.csv"))] == ["True"]
    assert "too little memory" in study_trials("out")[0].user_attrs["reason"]
    assert [row["gcb"] for row in frametell.json(*words)["results"]] == [False, True]
    assert "epoch 0," not in frametell.err
    assert [trial.state.name for trial in study_trials("out")] == ["FAIL", "COMPLETE", "COMPLETE"]

    from optuna_dashboard import wsgi
    from optuna_dashboard._storage_url import get_storage

    request = {"PATH_INFO": "/api/studies/0", "wsgi.errors": sys.stderr}
    setup_testing_defaults(request)
    page = json.loads(b"".join(wsgi(get_storage("out/study.journal"))(request, lambda *_: None)))
    assert [trial["state"] for trial in page["trials"]] == ["Fail", "Complete", "Complete"]


def test_failed_trial_is_recorded_and_the_others_go_on(frametell):
    Path("own.yaml").write_text("experiment: dianet\ngrid: {model.lr: [1e30, 1e-3]}")
    result = frametell.json(*SMOKE, "ablation=own.yaml", "output=out", code=1)
    assert [row["lr"] for row in result["results"]] == [0.001]
    assert [trial.state.name for trial in study_trials("out")] == ["FAIL", "COMPLETE"]
    assert "diverged" in study_trials("out")[0].user_attrs["reason"]
    assert "diverged" in Path("out/report.html").read_text()


def test_official_split_with_no_test_video_is_refused_before_any_work(frametell):
    pairs = {"train": [["001", "002"], ["007", "008"]], "val": [["003", "004"]], "test": [["005", "006"]]}
    for split, listed in pairs.items():
        write_json(Path(f"ff/splits/{split}.json"), listed)
    touch(Path("ff"), *ffpp_paths(pairs["train"] + pairs["val"]))
    error = frametell.error("sweep", "ablation=reference_interval", "data=ffpp", "data.root=ff", "cache=cache")
    assert "no test video" in error
    assert "data.split=groups" in error
    assert [path.name for path in Path().iterdir()] == ["ff"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "needs ablation=NAME"),
        ("ablation=branch", "Choose from"),
        ("ablation=flow_backbones model.backbone=vgg11", "is swept as part of backbone"),
        ("ablation=flow_backbones grid.backbone=vgg11", "Choose from: vgg16"),
        ("ablation=flow_cross_dataset data=ffpp data.root=.", "Set dfdc.root=DIR celebdf.root=DIR"),
        ("ablation=branches celebdf.root=.", "no celebdf"),
        ("ablation=baselines model.gcb=false", "there is no setting model.gcb for Classifier"),
        ("ablation=branches grid.model.lr=[0.1,-1]", "model.lr must be above 0"),
        ("ablation=branches sweep.trials=3", "is a grid"),
        ("ablation=branches sweep.paralel=2", "Did you mean sweep.parallel"),
        ("ablation=tune seeds=3", "one seed"),
        ("ablation=branches seeds=0", "seeds cannot be 0"),
        ("ablation=branches ablation.retrain=true", "does not apply"),
        ("ablation=branches model.regions=[]", "model.regions"),
    ],
)
def test_mistake_in_any_cell_stops_the_sweep_before_it_starts(words, message, frametell):
    assert message in frametell.error(*SMOKE, *words.split())
    assert not Path("outputs").exists()


def test_setting_that_is_valid_only_with_a_scoring_axis_still_shares_one_training():
    grid = "settings: {evaluation.level: 1}\ngrid: {evaluation.degradation: [blur, noise]}"
    Path("own.yaml").write_text(f"experiment: dianet\n{grid}")
    (job,) = plan({"ablation": "own.yaml"}).jobs
    assert [trial.config.evaluation.degradation for trial in job.trials] == ["blur", "noise"]
