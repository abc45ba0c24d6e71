"""One run, from settings to a folder of results."""

from functools import partial

from datamodules.progress import say
from experiments import resume
from experiments.config.compose import Settings
from experiments.config.schema import Config
from experiments.data import Corpora
from experiments.init import resolve_with_init
from experiments.job import Job, check
from experiments.launch.choose import executor_for
from experiments.launch.executor import Executor
from experiments.reuse import FinishedTrainings
from experiments.storage.identity import command_settings
from experiments.storage.output import OUTPUTS, OutputFolder
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial


def train(settings: Settings) -> Trial:
    """Prepare, train and score one run. Given the same settings again, it resumes or returns what is there."""
    config = resolve_with_init(settings)
    stem, key = OUTPUTS / f"{config.experiment}-{config.data['name']}-{config.scale}", command_settings(config)
    folder = OutputFolder.choose("run", config, stem, key, lambda path: resume.is_same(RunFolder(path), config))
    with executor_for([config]) as executor:
        corpora = Corpora(executor.workers)
        try:
            return _train_in(folder, config, corpora, executor)
        except resume.DataChanged:
            if not folder.guessed:
                raise
        return _train_in(OutputFolder.choose("run", config, stem, key), config, corpora, executor)


def _train_in(folder: OutputFolder, config: Config, corpora: Corpora, executor: Executor) -> Trial:
    config, run = folder.adapt(config), RunFolder(folder.path)
    trial = Trial(config, folder.path, folder.path.name)
    job = Job(config, run, [trial], folder.path)

    # Everything that can be refused quickly comes first.
    resume.require_same_settings(run, config)
    corpora.check(config)
    probe = partial(executor.probe, check, [config], True, True, corpora.scattered([config]), here=True)
    devices = [] if job.is_done() else probe()

    corpora.prepare(config)
    executor.workers.stop()

    with folder.claimed():
        resume.require_same_settings(run, config)  # Another command may have used the folder meanwhile.
        resume.require_same_data(run, config, corpora)
        resume.update(job, corpora)
        if job.is_done():
            say(f"{run.path} already holds this run, so nothing is trained.")
            return trial
        FinishedTrainings(folder.path).copy_into(job, corpora)
        executor.run_only((devices or probe())[0], job, job.data(corpora))
    return trial
