"""A whole sweep on W&B: a summary run with the table and the main plot, and a workspace."""

import shlex
import threading
from typing import Any

from datamodules.progress import say
from experiments.config.schema import Wandb
from experiments.errors import ConfigError
from experiments.storage.trial import Trial
from experiments.training import wandb_log
from lightning_app.reports.contents import Report

PUBLISHED = ".logged"


def publish(report: Report) -> None:
    """Log the summary run if the results are new. Online, also make the workspace once; offline, say how to."""
    results = report.results
    folder, settings, marker = results.folder, results.config.wandb, results.folder / PUBLISHED
    if report.cells and (report.fresh or not marker.exists()):
        summary = Trial(results.config, folder, f"{results.about['name']} summary", folder.name)
        with wandb_log.tracked(summary, folder, "summary") as log:
            log.summary(lambda: _summary(report))
            entity = log.entity
        if entity and not marker.exists():
            try:
                say(f"W&B workspace: {save_workspace(report, settings.model_copy(update={'entity': entity}))}")
            except ConfigError as error:
                say(f"The results on disk are complete, but {error}")
        marker.touch()
    if any(folder.glob("wandb/offline-run-*")):
        place = shlex.quote(str(folder))
        say("W&B logged offline. To upload it, and then make the sweep's workspace:")
        say(f"  wandb sync {place}/wandb/offline-run-*\n  frametell report {place} --workspace")


def _summary(report: Report) -> dict[str, Any]:
    import wandb

    return {
        "ablation": wandb_log.table([cell.row() for cell in report.cells]),
        "plot": wandb.Image(str(report.results.folder / "figures" / "main.png")),
    }


def workspace(report: Report, settings: Wandb) -> Any:
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views
    from wandb_workspaces.expr import And

    results = report.results
    swept: list[Any] = [panels.Config(column) for column in results.columns]
    metrics = [panels.SummaryMetric(name) for name in ("val_video_auc", "video_auc")]
    axes = [panels.ParallelCoordinatesPlotColumn(metric) for metric in swept + metrics]
    sections: dict[str, list[Any]] = {
        "The ablation": [
            panels.MediaBrowser(media_keys=["plot"], num_columns=1),
            panels.WeavePanelSummaryTable(table_name="ablation"),
            panels.ParallelCoordinatesPlot(columns=axes),
            *(panels.BarPlot(metrics=["video_auc"], groupby=one, groupby_aggfunc="mean") for one in swept),
        ],
        "Training": [
            panels.LinePlot(x="epoch", y=[name]) for name in ("train_loss", "val_loss", "val_video_auc", "seconds")
        ],
        "Test videos": [
            _chart("roc", "wandb/line/v0", {"x": "fpr", "y": "tpr"}),
            _chart("confusion_matrix", wandb_log.CONFUSION_CHART, {name: name for name in wandb_log.CONFUSION_FIELDS}),
            panels.WeavePanelSummaryTable(table_name="predictions"),
        ],
    }
    return views.Workspace(
        entity=str(settings.entity),
        project=settings.project,
        name=ascii(results.folder.name)[1:-1],  # W&B refuses emoji in this name.
        sections=[views.Section(name=name, panels=own, is_open=True) for name, own in sections.items()],
        runset_settings=views.RunsetSettings(filters=And(views.Metric("Group") == results.folder.name)),
    )


def _chart(key: str, kind: str, fields: dict[str, str]) -> Any:
    from wandb_workspaces.reports.v2 import CustomChart

    return CustomChart(query={"summaryTable": {"tableKey": f"{key}_table"}}, chart_name=kind, chart_fields=fields)


def save_workspace(report: Report, settings: Wandb) -> str:
    """Save the workspace, and return its address."""
    if not report.results.columns:
        raise ConfigError(f"a workspace is for a sweep, and {report.results.folder} holds one model's results.")
    mode, reason = wandb_log.status(settings.model_copy(update={"mode": "online"}))
    if mode != "online":
        raise ConfigError(f"a workspace needs a W&B account: {reason}")
    outcome: list[Any] = []

    def save() -> None:
        import wandb

        try:
            entity = settings.entity or wandb.Api().default_entity
            outcome.append(workspace(report, settings.model_copy(update={"entity": entity})).save().url)
        except Exception as error:
            outcome.append(error)

    # W&B's client retries for minutes, and cannot be stopped.
    thread = threading.Thread(target=save, daemon=True)
    thread.start()
    thread.join(2 * wandb_log.TIMEOUT_SECONDS)
    if not outcome or isinstance(outcome[0], Exception):
        cause = " ".join(str(outcome[0]).split()) if outcome else "the service did not answer"
        raise ConfigError(f"the workspace was not saved ({cause}). Try `frametell report FOLDER --workspace` later.")
    return outcome[0]
