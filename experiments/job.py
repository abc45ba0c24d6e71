"""The work of a rank: one training, and the scoring and logging of each trial that shares it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from datamodules.corpora.index import Index
from datamodules.faces.collection import Collection
from datamodules.faces.prepare import Clip
from experiments.config.schema import Config
from experiments.data import Corpora
from experiments.launch.launcher import Devices, leave_process_group
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial
from experiments.training.wandb_log import Log, tracked

type Pruner = Callable[[dict[int, float]], bool]


@dataclass(frozen=True)
class JobData:
    """The videos of a job, which the parent has checked and prepared. `tests` is by trial folder, then by name."""

    collection: Collection
    tests: dict[Path, dict[str, list[Clip]]]


@dataclass(frozen=True)
class Job:
    """Finished steps leave their files, and are not done again.

    Attributes:
        should_prune: Given the validation video AUC of each epoch so far, says whether to give up.
    """

    config: Config
    run: RunFolder
    trials: list[Trial]
    wandb_folder: Path
    should_prune: Pruner | None = None

    def all_trials(self) -> list[Trial]:
        """List the trials, and the run's own scoring, which gives it its calibration."""
        own = Trial(self.config, self.run.path, self.run.path.name)
        return list({trial.folder: trial for trial in (own, *self.trials)}.values())

    def is_done(self) -> bool:
        scored = all(trial.metrics_file.exists() for trial in self.all_trials())
        return self.run.is_trained() and scored and all(trial.logged_file.exists() for trial in self.trials)

    def data(self, corpora: Corpora) -> JobData:
        tests = {trial.folder: corpora.tests(trial.config, self.run) for trial in self.all_trials()}
        return JobData(corpora.collection(self.config), tests)

    def __call__(self, data: JobData) -> None:
        from lightning.pytorch.utilities import rank_zero_only

        leads = rank_zero_only.rank == 0  # type: ignore[attr-defined]
        unlogged = [trial for trial in self.trials if leads and not trial.logged_file.exists()]
        # The first trial's W&B run follows the training live. The others get its history afterwards.
        with tracked(unlogged[0], self.wandb_folder) if unlogged else nullcontext(Log()) as log:
            self._work(data, log)
            leave_process_group()  # Or a slow upload would time out the ranks that wait for this one.
            if unlogged:
                self._log_results(unlogged[0], log)
        for trial in unlogged[1:]:
            with tracked(trial, self.wandb_folder) as log:
                self._log_results(trial, log)

    def _work(self, data: JobData, log: Log) -> None:
        from experiments.evaluation.scoring import score_trials
        from experiments.training.fit import fit

        unscored = [trial for trial in self.all_trials() if not trial.metrics_file.exists()]
        if not self.run.training_file.exists():
            fit(self.config, self.run, data.collection, log.epoch, self.should_prune)
        if unscored:
            score_trials(self.run, unscored, data.tests, data.collection)

    def _log_results(self, trial: Trial, log: Log) -> None:
        log.results(self.run.training()["history"], trial)
        trial.logged_file.touch()


def check(
    configs: Sequence[Config], training: bool = True, download: bool = True, scattered: Sequence[list[Index]] = ()
) -> list[Devices]:
    """Check configs by building their parts. Calling it through this module keeps torch out of a sweep's parent."""
    from experiments import checks
    from experiments.config.build import build_metrics, check_monitor

    for config in configs:
        build_metrics(config)
        if training:
            check_monitor(config)
    return checks.check(configs, training, download, scattered)
