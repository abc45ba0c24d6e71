"""The Optuna study of a sweep. Only the parent process talks to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from experiments.errors import ConfigError
from sweeps.ablation import Between, Values
from sweeps.pruning import STARTUP_TRIALS, Curve, MedianRule

JOURNAL = "study.journal"
SETTLED = (TrialState.COMPLETE, TrialState.PRUNED)


class _HeldLock:
    """The sweep folder's lock keeps other writers out. Optuna's own would outlive a kill, and stall resuming."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Study:
    """A copy of the trials' results, for Optuna's sampler and dashboard. The trials' folders decide what is done.

    A trial's value is its validation video AUC. Test results never reach the study. A trial that failed, or whose
    result has changed, stays as a record, and gets a new entry of the same name.
    """

    def __init__(self, folder: Path, name: str, axes: dict[str, Sequence[Any] | Between]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal = folder / JOURNAL
        if journal.exists() and not (content := journal.read_bytes()).endswith(b"\n"):
            with journal.open("rb+") as file:  # A kill cut the last line short.
                file.truncate(content.rfind(b"\n") + 1)
        try:
            self._storage = JournalStorage(JournalFileBackend(str(journal), _HeldLock()))  # type: ignore[arg-type]
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=name,
                direction="maximize",
                sampler=optuna.samplers.RandomSampler(0),  # A grid draws nothing: each parameter is given.
                pruner=optuna.pruners.NopPruner(),
                load_if_exists=True,
            )
            self._latest = {trial.user_attrs["name"]: trial for trial in self._study.get_trials(deepcopy=False)}
        except (ValueError, KeyError, TypeError, AssertionError, IndexError) as error:
            raise ConfigError(
                f"{journal} is damaged. Delete it and run the command again: it is rebuilt with no new training."
            ) from error
        self._space: dict[str, BaseDistribution] = {
            key: FloatDistribution(**dict(axis)) if isinstance(axis, Between) else CategoricalDistribution(axis)
            for key, axis in axes.items()
        }

    def open(self, name: str, values: Values) -> None:
        """Add a running trial in one write, unless it is there."""
        if name in self._latest and self._latest[name].state == TrialState.RUNNING:
            return
        space = self._space | {"seed": IntDistribution(0, 2**31)}
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params={key: value for key, value in values.items() if key in space},
            distributions={key: space[key] for key in values if key in space},
            user_attrs={"name": name},
        )
        self._study.add_trial(trial)
        self._refresh(name, -1)

    def earlier(self, name: str) -> Values | None:
        """Return the values that a trial had when it was last opened."""
        trial = self._latest.get(name)
        return {key: trial.params[key] for key in self._space} if trial else None

    def suggest(self, seed: int) -> Values:
        """Let TPE choose from what is settled. It works on a copy, so a kill cannot leave half a trial behind."""
        copy = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS)
        )
        copy.add_trials([trial for trial in self._latest.values() if trial.state in SETTLED])
        return copy.ask(self._space).params

    def pruner(self, name: str) -> MedianRule:
        """Give the pruner for a trial. It compares with the complete trials that came before it."""
        names = list(self._latest)
        before = [self._latest[other] for other in names[: names.index(name) if name in names else None]]
        return MedianRule([trial.intermediate_values for trial in before if trial.state == TrialState.COMPLETE])

    def record(self, name: str, values: Values, value: float | None, curve: Curve, pruned: bool) -> None:
        """Record a finished trial, unless the study has that result already."""
        if value is None:
            self.fail(name, values, "validation scored only one class")
            return
        state, latest = TrialState.PRUNED if pruned else TrialState.COMPLETE, self._latest.get(name)
        if latest and latest.state == state and (pruned or latest.value == value):
            return
        self.open(name, values)
        trial = self._latest[name]
        for epoch, auc in curve.items():
            self._storage.set_trial_intermediate_value(trial._trial_id, epoch, auc)
        self._study.tell(trial.number, None if pruned else value, state)
        self._refresh(name, trial.number)

    def fail(self, name: str, values: Values, reason: str) -> None:
        self.open(name, values)
        trial = self._latest[name]
        self._storage.set_trial_user_attr(trial._trial_id, "reason", reason)
        self._study.tell(trial.number, state=TrialState.FAIL)
        self._refresh(name, trial.number)

    def _refresh(self, name: str, number: int) -> None:
        self._latest[name] = self._study.get_trials(deepcopy=False)[number]
