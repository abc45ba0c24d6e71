"""Bringing a run's folder up to date before any work, so that whatever it still holds can be trusted.

After `update`, a training is finished if its `training.json` exists, and a trial if its `metrics.json` does.
"""

from collections.abc import Collection, Mapping
from typing import Any

from datamodules.cache import fingerprint
from datamodules.progress import say, some
from experiments.config.schema import Config
from experiments.config.trust import trust_targets
from experiments.data import Corpora
from experiments.errors import ConfigError
from experiments.job import Job
from experiments.storage import identity, migrations
from experiments.storage.folders import read_record, write_record
from experiments.storage.output import OutputFolder
from experiments.storage.run_folder import RunFolder

EPOCHS = "trainer.max_epochs"


class DataChanged(ConfigError):
    """A folder was trained on other videos than its settings now lead to."""


def changes(run: RunFolder, stored: Config, config: Config) -> dict[str, str]:
    """Say, by key, how a config's training differs from the one in a folder. The videos are not compared."""
    files = identity.file_digests(config)
    stored_files = run.stored_files(files)
    before, now = identity.training_settings(stored), identity.training_settings(config)
    found = {key: f"{key} was {before.get(key)}" for key in identity.differences(before, now)}
    for key in files.keys() & stored_files.keys():  # A file counts by its content, wherever it lies.
        if before.get(key) is not None:
            found.pop(key, None)
        if files[key] != stored_files[key]:
            found.setdefault(key, f"{'the file of' if key in now else 'the code of'} {key} has changed")
    return found


def is_continued_by(run: RunFolder, stored: Config, config: Config) -> bool:
    """Say whether a finished training is the start of the config's, which differs only by having more epochs."""
    before, now = stored.trainer.get("max_epochs"), config.trainer.get("max_epochs")
    if not (isinstance(before, int) and isinstance(now, int) and 0 < before < now and run.is_trained()):
        return False
    training = run.training()
    return training["can_continue"] and (training["stopped_early"] or run.last.exists())


def is_same(run: RunFolder, config: Config, ignored: Collection[str] = ()) -> bool:
    """Say whether a folder was made by the same command, but for where its data lay and what it ran on."""
    stored, config = run.stored_config(), OutputFolder("run", run.path).adapt(config)
    scoring = identity.differences(identity.scoring_settings(stored), identity.scoring_settings(config))
    return identity.is_same_place(stored, config) and {*changes(run, stored, config), *scoring} <= set(ignored)


def require_same_settings(run: RunFolder, config: Config, ignored: Collection[str] = (), longer: bool = True) -> None:
    """Refuse a folder that holds other work. More test sets are welcome, and so are more epochs if `longer`."""
    OutputFolder("run", run.path).require_free_or_ours()
    if not run.is_started():
        return
    stored = run.stored_config()
    found = {key: text for key, text in changes(run, stored, config).items() if key not in ignored}
    found |= {name: f"it has the test set {name}" for name in stored.test if name not in config.test}
    hint = "Set another output=."
    if longer and list(found) == [EPOCHS]:
        if is_continued_by(run, stored, config):
            return
        hint = (
            "Only a finished run whose learning rate does not depend on its length can be made longer. Set another "
            f"output=, and add init={run.path} to start from its weights."
        )
    if found:
        raise ConfigError(f"{run.path} holds a run with other settings ({some(found.values())}). {hint}")


def has_same_data(run: RunFolder, stored: Config, config: Config, corpora: Corpora) -> bool:
    tests = [corpora.test_clips(config, config.test[name]) if name in config.test else None for name in stored.test]
    marker, collection = read_record(run.marker), corpora.collection(config)
    return migrations.has_same_data(marker, corpora.training_hash(config), config, collection, tests)


def require_same_data(run: RunFolder, config: Config, corpora: Corpora) -> None:
    if run.is_started() and not has_same_data(run, run.stored_config(), config, corpora):
        raise DataChanged(
            f"the training or validation videos, their labels or the weight file have changed since {run.path} was "
            "made. Set output= to a new folder."
        )


def stamp(config: Config, corpora: Corpora, *more: Any) -> dict[str, Any]:
    """Name a trial's results by its own settings and by each of its test sets."""
    settings = {key: value for key, value in identity.scoring_settings(config).items() if not key.startswith("test.")}
    return {"settings": fingerprint(settings, *more), "test_sets": corpora.test_hashes(config)}


def update(job: Job, corpora: Corpora) -> None:
    """Record what a job's folder is for, and give up whatever in it is out of date. It must be checked and claimed."""
    run, config = job.run, job.config
    if run.is_started():
        _update_training(run, config)
    trust_targets(config.plain())
    OutputFolder("run", run.path).mark(data_hash=corpora.training_hash(config), files=identity.file_digests(config))
    run.write_config(config)
    if not run.training_file.exists():
        write_record(run.seen_file, corpora.seen(config).record())
    stale = False
    for trial in job.all_trials():
        lacks_calibration = trial.folder == run.path and not run.calibration_file.exists()
        if lacks_calibration or not run.training_file.exists():
            trial.forget_results()
        stale |= trial.expect(stamp(trial.config, corpora))
        if trial.folder != run.path:
            trial.write_config()
    if stale:
        say(f"{run.path.name} is scored again, as its test videos or the way of scoring them have changed.")


def _update_training(run: RunFolder, config: Config) -> None:
    if not run.training_file.exists():
        return
    if not run.best.exists():
        say(f"{run.best} is missing, so it is trained again.")
        run.forget_training()
        return
    run.require_own_checkpoint(by_digest=False)
    epochs = run.stored_config().trainer.get("max_epochs")
    if epochs != config.trainer.get("max_epochs"):
        if run.training()["stopped_early"]:
            say(f"{run.path.name} had stopped early, so more epochs change nothing.")
        else:
            say(f"{run.path.name} carries on after its {epochs} epochs.")
            run.training_file.unlink()
            return
    if how := migrations.trained_differently(run.training(), config):
        say(f"{run.path.name} was trained by an earlier Frametell, in which {how}. To train it again, delete it.")
    if changed := _changed_modules(run.training()["code"], identity.our_code(config)):
        say(f"{run.path.name} was trained before {some(changed)} changed. For a new one, set reuse=false output=.")


def _changed_modules(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [module for module, digest in before.items() if now.get(module, digest) != digest]
