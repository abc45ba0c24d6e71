"""Scoring videos with a trained run, for many evaluations at once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Subset

from datamodules.faces.collection import Collection, framing_notes
from datamodules.faces.prepare import Clip
from datamodules.samples.base import Videos
from datamodules.samples.evaluation import Evaluation
from experiments.config.build import build_blank_model, build_datamodule, build_metrics
from experiments.config.schema import Config
from experiments.config.stored import without_training_parts
from experiments.evaluation.embeddings import EmbeddingCollector
from experiments.evaluation.predictions import Calibrations, Predictions, plain
from experiments.evaluation.tables import EMBEDDINGS_FILE, FRAMES_FILE, VALIDATION_FILE, write_parquet
from experiments.evaluation.validation_cache import compute_cache_key, get_sample_settings, load_cached_scores
from experiments.evaluation.verdict import FLAT, VerdictRule
from experiments.init import load_weights
from experiments.storage.folders import read_record, write_record, write_table
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial
from experiments.training.trainer import build_trainer
from models.detector import Detector
from models.metrics import Calibration
from models.scores import LEVELS, ScoreCollector, Scores

type TestSets = dict[str, list[Clip]]


def load_model(run: RunFolder | Path | str, config: Config | None = None) -> Detector:
    """Rebuild a run's model in eval mode on the CPU, with no download and no pickled code."""
    run = run if isinstance(run, RunFolder) else RunFolder(Path(run))
    model = build_blank_model(config or run.read_config())
    load_weights(model, run.best)
    return model.eval()


class Scorer:
    """A run's model on this rank's device."""

    def __init__(self, run: RunFolder, config: Config, videos: Videos = ()) -> None:
        self._run, self._config = run, config
        self.model, self.datamodule = load_model(run, config), build_datamodule(config, videos)
        self.datamodule.frame_rate = self.datamodule.frame_rate or run.training().get("frame_rate")
        self._collector, self._embedder = ScoreCollector(), EmbeddingCollector()
        self.trainer = self.datamodule.trainer = build_trainer(config, [self._collector, self._embedder])

    def score(self, clips: Sequence[Clip], evaluations: Sequence[Evaluation]) -> dict[Evaluation, Predictions]:
        """Score prepared clips in one pass. Evaluations that need the same samples share them."""
        distinct = list(dict.fromkeys(map(get_sample_settings, evaluations)))
        loader = self.datamodule.scoring_loader(clips, distinct)
        scores = Scores.empty()
        self._embedder.enabled = any(evaluation.embeddings for evaluation in evaluations)
        if len(loader):
            self.trainer.test(self.model, loader, verbose=False)
            scores = self._collector.scores
        predictions = {}
        for evaluation in evaluations:
            number = distinct.index(get_sample_settings(evaluation))
            embeddings = {key[1:]: mean for key, mean in self._embedder.means.items() if key[0] == number}
            own = scores.where(scores.evaluation == number)
            predictions[evaluation] = Predictions(clips, own, evaluation.pooling, embeddings)
        return predictions

    def score_validation(self, evaluations: Sequence[Evaluation]) -> dict[Evaluation, Predictions]:
        """Score the validation clips, or reuse the scores from training if they are identical."""
        clips = self.datamodule.validation_clips()
        first, *others = dict.fromkeys(map(get_sample_settings, evaluations))
        if not others:  # Otherwise a pass is needed in any case, and all evaluations share its frames.
            checkpoint_digest = self._run.training()["checkpoint"]
            cache_key = compute_cache_key(checkpoint_digest, self._config, first, self.datamodule, self.trainer)
            scores = load_cached_scores(self._run, cache_key)
            if scores is not None and self._reproduces_scores(scores, clips, first):
                return {evaluation: Predictions(clips, scores, evaluation.pooling) for evaluation in evaluations}
        return self.score(clips, evaluations)

    def _reproduces_scores(self, cached: Scores, clips: Sequence[Clip], evaluation: Evaluation) -> bool:
        """Return True if each rank's first batch gives bitwise the same logits as in `cached`.

        This detects what the cache key cannot, such as random inference or model state that is not in the checkpoint.
        """
        dataset: Any = self.datamodule.scoring_loader(clips, [evaluation]).dataset
        batch_indices = range(min(len(dataset), self.trainer.world_size))
        self._embedder.enabled = False
        self.trainer.test(self.model, DataLoader(Subset(dataset, batch_indices), batch_size=None), verbose=False)
        scores = self._collector.scores
        tracks = set(zip(scores.video.tolist(), scores.track.tolist(), strict=True))  # A batch holds whole tracks.
        mask = [track in tracks for track in zip(cached.video.tolist(), cached.track.tolist(), strict=True)]
        expected = cached.where(torch.tensor(mask, dtype=torch.bool))
        return torch.equal(scores.frame, expected.frame) and torch.equal(scores.logit, expected.logit)


def score_trials(
    run: RunFolder, trials: Sequence[Trial], tests: dict[Path, TestSets], collection: Collection | None = None
) -> None:
    """Write each trial's metrics and predictions. Each set of videos is read once, for all trials that use it.

    Args:
        tests: The test sets of each trial, by its folder. Those that it has kept results for are not scored again.
        collection: Its validation videos calibrate each trial. Without it, they take the run's calibration.
    """
    scorer = Scorer(run, without_training_parts(trials[0].config), collection or ())
    kept = {trial.folder: read_record(trial.kept_file) for trial in trials if trial.kept_file.exists()}
    tests = {
        folder: {
            name: clips for name, clips in sets.items() if folder not in kept or name not in kept[folder]["test_sets"]
        }
        for folder, sets in tests.items()
    }
    requests: dict[int, tuple[list[Clip], list[Evaluation]]] = {}
    for trial in trials:
        for clips in tests[trial.folder].values():
            requests.setdefault(id(clips), (clips, []))[1].append(trial.config.evaluation)
    scored = {key: scorer.score(*request) for key, request in requests.items()}
    to_validate = [trial.config.evaluation for trial in trials if collection and trial.folder not in kept]
    validation = scorer.score_validation(to_validate) if to_validate else {}
    if not scorer.trainer.is_global_zero:
        return
    for trial in trials:
        evaluation, record = trial.config.evaluation, kept.get(trial.folder, {})
        custom_metrics = build_metrics(trial.config)
        if record:
            calibrations = {level: Calibration(**values) for level, values in record["calibration"].items()}
            is_flat = False  # If it is, the kept notes say so.
        elif collection:
            calibrations = validation[evaluation].calibrate()
            metrics = replace(validation[evaluation], custom_metrics=custom_metrics).metrics(calibrations)
            table = validation[evaluation].frame_table(calibrations)
            names = [f"{level}_{name}" for name in ("auc", *custom_metrics) for level in LEVELS]
            record = {f"val_{name}": metrics[name] for name in names}
            is_flat = VerdictRule(calibrations["video"], table).is_flat
            if trial.folder == run.path:
                write_parquet(run.path / VALIDATION_FILE, table)
                write_record(run.calibration_file, plain(calibrations))
        else:
            calibrations = run.calibrations()
            is_flat = VerdictRule.of_run(run.path, calibrations["video"]).is_flat
        warnings = [FLAT] if is_flat else []
        for name, clips in tests[trial.folder].items():
            warnings += _frame_rate_notes(name, clips, scorer, evaluation)
        predictions = {
            name: replace(scored[id(clips)][evaluation], custom_metrics=custom_metrics)
            for name, clips in tests[trial.folder].items()
        }
        write_results(trial, run, predictions, calibrations, record, warnings)
        trial.kept_file.unlink(missing_ok=True)


def _frame_rate_notes(name: str, clips: Sequence[Clip], scorer: Scorer, evaluation: Evaluation) -> list[str]:
    problems = [problem for clip in clips if (problem := scorer.datamodule.frame_rate_problem(clip, evaluation))]
    if not problems:
        return []
    return [f"{len(problems):,} videos of {name} are scored at another spacing in time. For one, {problems[0]}."]


def write_results(
    trial: Trial,
    run: RunFolder,
    tests: dict[str, Predictions],
    calibrations: Calibrations,
    record: dict[str, Any],
    warnings: Sequence[str] = (),
) -> None:
    """Write each test set's tables, and then metrics.json, which marks the trial as finished. It adds to `record`."""
    training = run.training()
    sets: dict[str, Any] = dict(record.get("test_sets", {}))
    notes = [*training["remarks"], *record.get("notes", ()), *warnings]
    for name, predictions in tests.items():
        file = trial.predictions_file(name if sets else None)
        write_table(file, predictions.predictions(calibrations))
        write_parquet(file.with_name(FRAMES_FILE), predictions.frame_table(calibrations))
        if trial.config.evaluation.embeddings:
            write_parquet(file.with_name(EMBEDDINGS_FILE), predictions.embedding_table())
        index = predictions.clips[0].index
        sets[name] = predictions.record(calibrations) | {"synthetic": index.synthetic}
        notes += index.notes + framing_notes(predictions.clips)
    first = next(iter(sets))
    record = {"test_set": first, **sets[first], **record, "calibration": plain(calibrations)}
    record["protocol"] = trial.config.protocol
    record |= {"notes": list(dict.fromkeys(notes)), "trainable": training["trainable"], "test_sets": sets}
    write_record(trial.metrics_file, record)
