import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from sklearn.metrics import auc

from experiments.config.schema import Wandb
from experiments.evaluation import scoring
from experiments.launch.launcher import leave_process_group
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial
from experiments.training import wandb_log
from lightning_app.reports import dashboard, report
from tests.helpers import invented_sweep, read_csv, run_command, study_trials, wandb_runs

AUTO = Wandb(mode="auto", project="p", entity=None)
KEY = "a" * 40


def table(run, key):
    content = json.loads((run["files"] / run["history"][-1][f"{key}.path"]).read_text())
    return [dict(zip(content["columns"], row, strict=True)) for row in content["data"]]


@pytest.mark.slow
def test_four_ranks_log_one_offline_run_a_cell_and_seed_with_tables_and_the_sweep_a_summary(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    words = ("sweep", "ablation=reference_interval", "grid.interval=[1,2]", "scale=smoke", "seeds=2", "output=out")
    done = run_command(*words, "trainer.max_epochs=2", "trainer.accelerator=cpu", "trainer.devices=4", "--json")
    rows = {(row["interval"], row["seed"]): row for row in json.loads(done.stdout)["results"]}
    runs = list(wandb_runs("out", "trial"))
    assert sorted((run["config"]["interval"], run["config"]["seed"]) for run in runs) == sorted(rows)
    assert sorted((trial.params["interval"], trial.params["seed"]) for trial in study_trials("out")) == sorted(rows)
    assert len(rows) == 4
    for run in runs:
        row = rows[run["config"]["interval"], run["config"]["seed"]]
        assert (run["group"], run["exits"], run["summary"]["frame_auc"]) == ("out", [0], row["frame_auc"])
        assert [step["epoch"] for step in run["history"][:-1]] == [0, 1]
        stored = read_csv(Path(run["config"]["output"], "predictions.csv"))
        assert [one["score"] for one in table(run, "predictions")] == [float(one["score"]) for one in stored]
        curve = table(run, "roc_table")
        assert auc([point["fpr"] for point in curve], [point["tpr"] for point in curve]) == row["video_auc"]
        right = sum(
            one["nPredictions"] for one in table(run, "confusion_matrix_table") if one["Actual"] == one["Predicted"]
        )
        assert right / 4 == row["video_accuracy"]
    (summary,) = wandb_runs("out", "summary")
    assert [cell["interval"] for cell in table(summary, "ablation")] == [1, 2]
    (image,) = (file for file in Path("out/wandb").rglob("*") if file.suffix in (".png", ".jpg", ".mp4"))
    assert image.read_bytes() == Path("out/figures/main.png").read_bytes()  # and so no face
    assert all(command in done.stderr for command in ("wandb sync", "--workspace"))


def test_workspace_passes_its_librarys_validation_and_shows_this_sweep_alone(frametell):
    from wandb_workspaces.workspaces import Workspace

    made = report.write(invented_sweep("ablation=branches"))
    model = dashboard.workspace(made, Wandb(mode="auto", project="p", entity="team"))._to_model()
    again = Workspace._from_model(type(model).model_validate_json(model.model_dump_json(by_alias=True)))
    assert [section.name for section in again.sections if section.panels] == ["The ablation", "Training", "Test videos"]
    assert all(word in again.runset_settings.filters for word in ("Group", "out"))
    assert [column.metric.name for column in again.sections[0].panels[2].columns][:2] == ["gcb", "lab"]
    assert "wandb login" in frametell.error("report", "out", "--workspace")


@pytest.fixture
def netrc(monkeypatch):
    """A user who has set no mode. Call it with a host to store a login."""
    import wandb

    def store(host, key=KEY):
        Path("netrc").write_text(f"machine {host}\nlogin user\npassword {key}\n")

    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("NETRC", str(Path("netrc").absolute()))
    monkeypatch.setattr(wandb_log, "_online_failed", False)
    wandb.teardown()
    yield store
    wandb.teardown()


@pytest.fixture
def server(netrc, monkeypatch):
    """A W&B host of our own, for which the user has a login. It refuses every key, unless `silent` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests += 1
            self.rfile.read(int(self.headers["Content-Length"]))
            if server.silent:
                closed.wait()
                return
            body = b'{"errors": [{"message": "this key was revoked"}]}'
            self.send_response(401)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    closed = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.silent, server.host = 0, False, f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("WANDB_BASE_URL", f"http://{server.host}")
        netrc(server.host)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        closed.set()
        server.shutdown()


def log_results(trained):
    """Log a finished run, and return the W&B runs that were written offline."""
    run = RunFolder(trained)
    trial = Trial(run.read_config(), shutil.copytree(trained, Path("run")), "run")
    with wandb_log.tracked(trial, Path.cwd()) as log:
        log.results(run.training()["history"], trial)
    return list(wandb_runs(".", "trial"))


@pytest.mark.parametrize(("mode", "offline_runs"), [("offline", 1), ("disabled", 0)])
def test_nothing_is_sent_after_the_commands_wandb_offline_and_wandb_disabled(server, trained, mode, offline_runs):
    Path("wandb").mkdir()
    Path("wandb/settings").write_text(f"[default]\nmode = {mode}\n")  # as that command writes it
    assert wandb_log.status(AUTO.model_copy(update={"mode": "online"}))[0] == "online"
    assert wandb_log.status(AUTO)[0] == mode
    assert (len(log_results(trained)), server.requests) == (offline_runs, 0)


def test_login_stored_for_wandbs_earlier_host_name_counts(server, netrc, monkeypatch):
    monkeypatch.delenv("WANDB_BASE_URL")
    Path("netrc").unlink()
    for name in ("HTTPS_PROXY", "https_proxy"):  # No request is made. If one were, it would go to our own server.
        monkeypatch.setenv(name, f"http://{server.host}")
    assert wandb_log.status(AUTO)[0] == "offline"
    netrc("api.wandb.ai")
    assert wandb_log.status(AUTO)[0] == "online"


@pytest.mark.parametrize(("key", "text"), [(KEY, "this key was revoked"), ("short", "must have 40+ characters")])
def test_bad_key_gets_wandbs_own_message_and_the_run_is_logged_offline(server, netrc, trained, capfd, key, text):
    netrc(server.host, key)
    assert len(log_results(trained)) == 1
    assert text in capfd.readouterr().err


def test_outage_costs_no_result(server, trained, monkeypatch, capfd):
    server.silent = True
    assert (wandb_log.status(AUTO)[0], server.requests) == ("online", 0)
    monkeypatch.setattr(wandb_log, "TIMEOUT_SECONDS", 2.0)
    (run,) = log_results(trained)
    assert run["summary"]["video_auc"] == json.loads((trained / "metrics.json").read_text())["video_auc"]
    assert "goes on offline" in capfd.readouterr().err


@pytest.mark.parametrize("words", [[], ["wandb.mode=disabled"]])
def test_wandb_is_not_imported_when_it_is_disabled(frametell, monkeypatch, words):
    monkeypatch.setitem(sys.modules, "wandb", None)
    monkeypatch.setenv("WANDB_MODE", "online" if words else "disabled")
    frametell("train", "scale=smoke", "output=run", *words)
    assert "W&B" not in frametell.err
    assert "logging will be disabled" in str(frametell.json("doctor", "scale=smoke", *words))


def test_ranks_part_before_the_upload_so_none_waits_for_it(frametell, monkeypatch):
    from torch import distributed

    in_group = []
    score = scoring.score_trials

    def score_in_a_group(*arguments, **options):
        score(*arguments, **options)
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)

    monkeypatch.setattr(scoring, "score_trials", score_in_a_group)
    monkeypatch.setattr(wandb_log.Log, "results", lambda *_: in_group.append(distributed.is_initialized()))
    try:
        frametell("train", "scale=smoke", "output=run")
    finally:
        leave_process_group()
    assert in_group == [False]
