"""Training one model into a run folder, or carrying on where that stopped."""

import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lightning import Trainer, seed_everything

from datamodules.cache import PARTIAL
from datamodules.corpora.index import LABELS, Index
from datamodules.errors import DataError
from datamodules.faces.collection import Collection
from datamodules.faces.prepare import Clip
from datamodules.progress import say
from datamodules.samples.base import FaceDataModule
from experiments.config.build import build_datamodule, build_metrics
from experiments.config.components import targets
from experiments.config.schema import Config
from experiments.evaluation.validation_cache import ValidationCacheWriter
from experiments.init import starting_model, starting_run
from experiments.storage.folders import write_record, write_table
from experiments.storage.identity import digest, our_code, validation_hash
from experiments.storage.run_folder import RunFolder
from experiments.training.callbacks import Epoch, History, KeepBest, KeepLast, Prune, monitor_mode
from experiments.training.trainer import build_trainer
from models.detector import Detector
from models.scores import ScoreCollector


def fit(
    config: Config,
    run: RunFolder,
    collection: Collection,
    log: Callable[[Epoch], None],
    should_prune: Callable[[dict[int, float]], bool] | None = None,
) -> None:
    """Train on this rank. Test videos take no part: they are not even loaded."""
    seed_everything(config.seed, verbose=False)
    model, datamodule = starting_model(config), build_datamodule(config, collection)
    datamodule.frame_rate = datamodule.training_frame_rate()
    datamodule.cache_features(getattr(model, "frozen_prefix", None))
    _require_validation(datamodule)

    can_continue = not model.schedule_depends_on_length and not _averages_by_length(config)
    collector = ScoreCollector(config.evaluation.pooling, config.monitor, build_metrics(config))
    cache_writer = ValidationCacheWriter(config, run, datamodule, collector)
    mode = config.monitor_mode or monitor_mode(config.monitor)
    best = KeepBest(run.best, config.monitor, mode, config.patience, on_save=cache_writer.save_scores)
    history = History(config.seed, log)
    prune = Prune(history, should_prune)
    callbacks = [collector, cache_writer, best, history, prune, KeepLast(run.last, can_continue)]
    trainer = build_trainer(config, callbacks, training=True, logs=run.logs)

    reasons = {clip: datamodule.reason_to_leave_out(clip) for clip in collection.clips["train"]}
    left_out = Counter(f"{clip.video.label} {reason}" for clip, reason in reasons.items() if reason)
    remarks = model.remarks + datamodule.remarks()
    if left_out:
        remarks.append(f"Left out of training: {', '.join(f'{count} {why}' for why, count in left_out.items())}.")
    for line in remarks if trainer.is_global_zero else ():
        say(line)

    trainer.fit(model, datamodule=datamodule, ckpt_path=run.last if run.last.exists() else None, weights_only=True)
    if best.best is None:
        trainer.save_checkpoint(run.best, weights_only=True)
        if trainer.global_step:
            remarks.append("Training ended before any validation, so these are its last weights.")
        else:
            remarks.append("Nothing was trained here: the starting weights were only calibrated and scored.")

    if trainer.is_global_zero:
        stopped_early = trainer.should_stop or len(history.epochs) != trainer.max_epochs
        record: dict[str, Any] = {"best_epoch": best.epoch, "pruned": prune.pruned, "stopped_early": stopped_early}
        record |= {"can_continue": can_continue, "code": our_code(config), **_about_model(trainer, model, run)}
        record |= _about_data(config, datamodule, trainer.global_step > 0, remarks)
        _write_videos(run, collection, reasons)
        if datamodule.weights:
            shutil.copyfile(datamodule.weights, run.sample_weights)
        write_record(run.training_file, record | {"left_out": left_out, "history": history.epochs})
        for file in run.last.parent.glob(f".*{PARTIAL}"):
            file.unlink()
        if stopped_early or not can_continue:
            run.last.unlink(missing_ok=True)
    trainer.strategy.barrier()


def _averages_by_length(config: Config) -> bool:
    """Stochastic weight averaging starts at a share of the epochs, and changes the learning rate from there."""
    return any(name.endswith("StochasticWeightAveraging") for name in targets(config.trainer.get("callbacks")))


def _about_model(trainer: Trainer, model: Detector, run: RunFolder) -> dict[str, Any]:
    return {
        "checkpoint": digest(run.best),
        "checkpoint_bytes": run.best.stat().st_size,
        "precision": trainer.precision,
        "device": trainer.strategy.root_device.type,
        "devices": trainer.world_size,
        "trainable": sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad),
    }


def _about_data(config: Config, datamodule: FaceDataModule, trained: bool, remarks: list[str]) -> dict[str, Any]:
    indexes = dict.fromkeys(clip.index for clip in datamodule.collection)
    trained_on = [_describe(index, datamodule.training_clips()) for index in indexes if trained]
    if start := starting_run(config):
        trained_on = [one for one in start.training()["trained_on"] if one not in trained_on] + trained_on
        remarks = remarks if trained else [*start.training()["remarks"], *remarks]
    return {
        "remarks": remarks + [note for index in indexes for note in index.notes] + datamodule.collection.framing_notes,
        "framing": {name: getattr(datamodule.collection.faces, name) for name in ("margin", "shift", "align")},
        "trained_on": trained_on,
        "validated_on": len(datamodule.validation_clips()),
        "frame_rate": datamodule.frame_rate,
        "validation_hash": validation_hash(datamodule.collection),
    }


def _write_videos(run: RunFolder, collection: Collection, reasons: Mapping[Clip, str | None]) -> None:
    reasons = {**reasons, **dict.fromkeys(collection.leaks, "leak")}
    rows = [
        {"path": clip.video.path, "corpus": clip.index.name, "label": clip.video.label, "split": clip.video.split}
        | {"group": clip.video.group, "status": clip.summary.status, "left_out": reasons.get(clip)}
        for clip in (*collection, *collection.leaks)
    ]
    write_table(run.path / "videos.csv", rows)


def _describe(index: Index, clips: Sequence[Clip]) -> dict[str, Any]:
    videos = [clip.video for clip in clips if clip.index is index]
    counts: dict[str, int] = {label: sum(video.label == label for video in videos) for label in LABELS}
    methods = sorted({video.method for video in videos} - {""})
    return {"corpus": index.name, "synthetic": index.synthetic, **counts, "methods": methods}


def _require_validation(datamodule: FaceDataModule) -> None:
    scorable = {clip.video.label for clip in datamodule.validation_clips() if datamodule.tracks_to_score(clip)}
    if len(scorable) < 2:
        raise DataError(
            "validation needs a real and a fake video with a face for long enough, and has "
            f"{'only ' + min(scorable) + ' ones' if scorable else 'none'}. `frametell prepare` gives each one's status."
        )
