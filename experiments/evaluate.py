"""Scoring a trained run on other data, into a folder of its own."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from datamodules.cache import Cache
from datamodules.faces.collection import framing_notes, trouble_notes
from datamodules.faces.prepare import Clip
from datamodules.progress import say, some
from experiments import resume
from experiments.config.compose import Settings
from experiments.config.schema import Config
from experiments.config.stored import for_scoring
from experiments.config.trust import require_trusted_from, trust_targets
from experiments.data import Corpora
from experiments.errors import ConfigError
from experiments.evaluation.leaks import Seen, refuse_leaky
from experiments.job import check
from experiments.launch.choose import executor_for
from experiments.run import train
from experiments.storage import identity
from experiments.storage.folders import read_config, read_record, write_config, write_record
from experiments.storage.output import OutputFolder
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial

FREE = (
    *("data", "test", "evaluation", "metrics", "trainer", "prepare", "executor", "cache", "output"),
    *("samples.workers", "samples.scoring_batch_size", "samples.frame_rate"),
    *("faces.windows", "faces.window_frames", "faces.min_face"),
)


def evaluate(path: Path, settings: Settings) -> Trial:
    """Score a run on the test split of any corpus, with faces cut and scaled as they were in training.

    A checkpoint file has no calibration yet, so it is first made into a run that trains for no epoch.
    """
    if path.is_file():
        return train({**settings, "init": str(path), "trainer.max_epochs": 0})
    run = RunFolder(path.absolute())
    config = evaluation_config(run, settings)
    key = identity.scoring_settings(config), identity.digest(run.best), identity.locations(config)
    folder = OutputFolder.choose("evaluation", config, run.path / "evaluations" / config.data["name"], key)
    trial = Trial(config, folder.path, folder.path.name)
    evaluate_all([(run, trial)])
    return trial


def evaluation_config(run: RunFolder, settings: Settings) -> Config:
    trained = run.read_config()
    config = for_scoring(trained, settings, FREE)
    require_trusted_from(trained.corpora(), config.corpora(), run.path, typed=settings)
    require_trusted_from(trained.metrics, config.metrics, run.path, typed=settings)
    refuse_leaky(config)
    return config


def evaluate_all(evaluations: Sequence[tuple[RunFolder, Trial]]) -> None:
    """Score each run into its trial's folder. All are checked before the first starts, and share the prepared data."""
    configs = [trial.config for _, trial in evaluations]
    seen = {run: Seen.from_record(read_record(run.seen_file)) for run in dict.fromkeys(run for run, _ in evaluations)}
    with executor_for(configs) as executor:
        corpora = Corpora(executor.workers, trains=False)
        for run, trial in evaluations:
            _require_same(run, trial)
            corpora.expect(trial.config, run)
            for name, data in corpora.test_sets(trial.config).items():
                seen[run].refuse_related(name, corpora.index(trial.config, data))
        looks_done = all(trial.metrics_file.exists() for _, trial in evaluations)
        probe = partial(executor.probe, check, configs, False, False, corpora.scattered(configs), here=True)
        devices = [] if looks_done else probe()
        tests = {trial.folder: corpora.tests(trial.config, run) for run, trial in evaluations}
        executor.workers.stop()
        _refuse_leaks(evaluations, tests, seen)
        for run in seen:
            trials = [trial for its_run, trial in evaluations if its_run == run]
            with ExitStack() as claims:
                for trial in trials:
                    claims.enter_context(OutputFolder("evaluation", trial.folder).claimed())
                    _update(run, trial, corpora)
                if unscored := [trial for trial in trials if not trial.metrics_file.exists()]:
                    devices = devices or probe()
                    executor.run_only(
                        devices[0], _score, run, unscored, {one.folder: tests[one.folder] for one in unscored}
                    )
                else:
                    say(f"{trials[0].folder} already holds this evaluation, so nothing is scored.")


def _refuse_leaks(
    evaluations: Sequence[tuple[RunFolder, Trial]],
    tests: dict[Path, dict[str, list[Clip]]],
    seen: dict[RunFolder, Seen],
) -> None:
    checked: set[tuple[Seen, int]] = set()
    notes: list[str] = []
    for run, trial in evaluations:
        for name, clips in tests[trial.folder].items():
            if (seen[run], id(clips)) not in checked:
                checked.add((seen[run], id(clips)))
                seen[run].refuse_seen(name, clips, Cache(trial.config.cache))
                notes += trouble_notes(clips) + framing_notes(clips)
    for note in dict.fromkeys(notes):
        say(note)


def _require_same(run: RunFolder, trial: Trial) -> None:
    """Refuse a folder with the results of another checkpoint or other settings, except more test sets or metrics."""
    folder = OutputFolder("evaluation", trial.folder)
    folder.require_free_or_ours()
    if not (folder.marker.exists() and (folder.path / "config.yaml").exists()):
        return
    marker, stored = read_record(folder.marker), read_config(folder.path / "config.yaml")
    is_same_run = (
        marker["checkpoint"] == identity.digest(run.best) if marker["checkpoint"] else marker["run"] == str(run.path)
    )
    if not is_same_run:
        raise ConfigError(
            f"{folder.path} holds the results of another checkpoint ({marker['run']}). Set another output=."
        )
    before, now = identity.scoring_settings(stored), identity.scoring_settings(trial.config)
    added = tuple(f"test.{name}." for name in trial.config.test if name not in stored.test)
    if keys := [key for key in identity.differences(before, now) if not key.startswith((*added, "metrics."))]:
        found = some(f"{key} was {before.get(key)}" for key in keys)
        raise ConfigError(f"{folder.path} holds an evaluation with other settings ({found}). Set another output=.")
    if not identity.is_same_place(stored, trial.config):
        raise ConfigError(f"{folder.path} holds an evaluation on data in another folder. Set another output=.")


def _update(run: RunFolder, trial: Trial, corpora: Corpora) -> None:
    _require_same(run, trial)
    checkpoint, config = identity.digest(run.best), trial.config
    trust_targets([config.corpora(), config.metrics])
    OutputFolder("evaluation", trial.folder).mark(run=str(run.path), checkpoint=checkpoint)
    trial.write_config()
    # With these two, the folder can say what the model was trained on after the run has moved.
    write_config(trial.folder / "trained.yaml", run.stored_config())
    write_record(trial.folder / run.training_file.name, run.training())
    calibration = identity.digest(run.calibration_file)
    if trial.expect(resume.stamp(config, corpora, checkpoint, calibration, identity.user_code(config))):
        say(f"{trial.folder} is scored again, as the test videos, metrics, code or calibration have changed.")


def _score(run: RunFolder, trials: Sequence[Trial], tests: dict[Path, dict[str, list[Clip]]]) -> None:
    from experiments.evaluation.scoring import score_trials

    score_trials(run, trials, tests)
