"""Logging to Weights & Biases. It never prompts or hangs, and a failure of W&B never stops a run."""

import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.cache import write_text
from datamodules.progress import say
from experiments.config.schema import Wandb
from experiments.config.wandb_mode import logged_in, requested_mode
from experiments.evaluation.uncertainty import VideoScores
from experiments.storage.trial import Trial
from models.metrics import roc

TIMEOUT_SECONDS = 20.0
ROC_POINTS = 500
CONFUSION_CHART, CONFUSION_FIELDS = "wandb/confusion_matrix/v1", ("Actual", "Predicted", "nPredictions")

_online_failed = False  # After one failure, this process's later trials do not wait for the server again.


def status(settings: Wandb) -> tuple[str, str]:
    """Return the mode in which a run would log, and the reason. It does not contact the server."""
    mode = requested_mode(settings)
    if mode != "online":
        return mode, "as set by wandb.mode, WANDB_MODE or the `wandb` command"
    import wandb

    try:
        return ("online", "a login is stored") if logged_in() else ("offline", "not logged in (`wandb login`)")
    except wandb.Error as error:
        return "offline", _one_line(error)


class Log:
    """One trial's W&B run. An epoch that was logged during training is not logged again from the history."""

    def __init__(self, run: Any = None) -> None:
        self._run = run
        self._next_epoch = 0

    def epoch(self, metrics: dict[str, float]) -> None:
        if self._run and metrics["epoch"] >= self._next_epoch:
            self._next_epoch = int(metrics["epoch"]) + 1
            with _never_raising():
                self._run.log(metrics, step=int(metrics["epoch"]), commit=True)

    def results(self, history: list[dict[str, float]], trial: Trial) -> None:
        for epoch in history:
            self.epoch(epoch)
        if self._run:
            with _never_raising():
                metrics = trial.metrics()
                self._run.log(_charts(trial.predictions(), metrics))
                if len(metrics["test_sets"]) == 1:
                    del metrics["test_sets"]  # It repeats the top level.
                self._run.summary.update({key: value for key, value in metrics.items() if key != "version"})

    def summary(self, values: Callable[[], dict[str, Any]]) -> None:
        if self._run:
            with _never_raising():
                self._run.log(values())

    @property
    def entity(self) -> str | None:
        """The W&B user or team that owns the run, or None if the run is not online."""
        return self._run.entity if self._run and not self._run.offline else None


def table(rows: Sequence[Mapping[str, Any]]) -> Any:
    import wandb

    columns: list[Any] = list(dict.fromkeys(name for row in rows for name in row))
    return wandb.Table(columns, [[row.get(name) for name in columns] for row in rows], allow_mixed_types=True)


def _charts(rows: list[dict[str, Any]], metrics: dict[str, Any]) -> dict[str, Any]:
    """Build the first test set's predictions table, confusion matrix and ROC curve. No image is included."""
    import wandb

    counts = [
        dict(zip(CONFUSION_FIELDS, (label, predicted, count), strict=True))
        for label, row in metrics["video_confusion"].items()
        for predicted, count in row.items()
    ]
    fields = {name: name for name in CONFUSION_FIELDS}
    confusion = wandb.plot_table(CONFUSION_CHART, table(counts), fields, {"title": "Test videos"})
    charts = {"predictions": table(rows), "confusion_matrix": confusion}
    if metrics["video_auc"] is not None:
        scored = VideoScores.of([rows])
        _, reals, fakes = roc(scored.logits[0], scored.fake)
        kept = np.unique(np.linspace(0, len(reals) - 1, ROC_POINTS).round().astype(int))
        points = [{"fpr": float(reals[n] / reals[-1]), "tpr": float(fakes[n] / fakes[-1])} for n in kept]
        charts["roc"] = wandb.plot.line(table(points), "fpr", "tpr", title="Video ROC")
    return charts


@contextmanager
def tracked(trial: Trial, folder: Path, kind: str = "trial") -> Iterator[Log]:
    """Start a trial's W&B run, with its files under `folder`. The run is finished even if the block fails."""
    run = None
    with _never_raising():
        run = _start(trial, folder, kind)
    exit_code = 1
    try:
        yield Log(run)
        exit_code = 0
    finally:
        if run:
            with _never_raising():
                run.finish(exit_code)


def _start(trial: Trial, folder: Path, kind: str) -> Any:
    global _online_failed
    settings = trial.config.wandb
    mode = requested_mode(settings)
    if mode == "disabled":
        return None
    import wandb

    options: dict[str, Any] = {
        "project": settings.project,
        "entity": settings.entity,
        "id": _run_id(trial, folder),
        "name": trial.name,
        "group": trial.group,
        "job_type": kind,
        "dir": folder,
        "config": trial.config.plain() | trial.swept,
        "settings": wandb.Settings(
            init_timeout=TIMEOUT_SECONDS,
            finish_timeout=3 * TIMEOUT_SECONDS,
            silent=True,
            console="off",
            disable_git=True,
            x_disable_meta=True,
            x_save_requirements=False,
        ),
    }
    try:
        if mode == "online" and not _online_failed and logged_in():
            return wandb.init(mode="online", resume="allow", **options)
    except wandb.Error as error:
        say(f"W&B: {_one_line(error)}\nLogging goes on offline in {folder / 'wandb'}.")
        _online_failed = True
        wandb.teardown()  # wandb's background process still holds the run's id.
    options["settings"].x_disable_stats = True
    return wandb.init(mode="offline", **options)


def _run_id(trial: Trial, folder: Path) -> str:
    """Give a trial the same run id each time. An online run is resumed, and an offline run is replaced."""
    file = trial.folder / ".wandb-id"
    if not file.exists():
        write_text(file, uuid.uuid4().hex[:12])
        return file.read_text()
    for stopped in folder.glob(f"wandb/offline-run-*-{file.read_text()}"):
        shutil.rmtree(stopped)
    return file.read_text()


@contextmanager
def _never_raising() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"W&B logging failed ({_one_line(error)}). The results on disk are not affected.")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
