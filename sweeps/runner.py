"""Running a sweep: the parent keeps the study, and workers train and score."""

import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from datamodules.cache import fingerprint, write_text
from datamodules.progress import say
from experiments import resume
from experiments.data import Corpora
from experiments.errors import USER_ERRORS
from experiments.job import Job, JobData, check
from experiments.launch.choose import executor_for
from experiments.launch.executor import Executor
from experiments.launch.launcher import Devices
from experiments.reuse import FinishedTrainings
from experiments.storage.output import OutputFolder
from sweeps import trial_list
from sweeps.ablation import Between
from sweeps.earlier import listed_trials
from sweeps.grid import label
from sweeps.plan import Plan
from sweeps.study import Study


def sweep(plan: Plan, words: Sequence[str] = ()) -> Path:
    """Run the trials that are not yet finished, and return the folder. A failed trial does not stop the others."""
    plan.require_folder_fits()
    with executor_for(plan.configs, plan.options.parallel) as executor:
        corpora = Corpora(executor.workers)
        try:
            return _Runner(plan, executor, corpora, words).sweep()
        except resume.DataChanged:
            if not plan.folder.guessed:
                raise
        return _Runner(replace(plan, may_guess=False), executor, corpora, words).sweep()


class _Runner:
    def __init__(self, plan: Plan, executor: Executor, corpora: Corpora, words: Sequence[str]) -> None:
        self._plan, self._executor, self._corpora, self._words = plan, executor, corpora, words
        self._devices: dict[str, Devices] = {}
        self._total = plan.ablation.trials if plan.ablation.search else len(plan.jobs)
        self._finished = FinishedTrainings(plan.folder.path)

    def sweep(self) -> Path:
        plan, corpora = self._plan, self._corpora
        configs = [plan.folder.adapt(config) for config in plan.configs]
        for config in configs:
            corpora.check(config, plan.leaky)
        self._check(self._unfinished())
        for config in (*configs, *(job.config for job in plan.jobs)):
            corpora.expect(config)
        for config in (*configs, *(job.config for job in plan.jobs)):
            corpora.prepare(config)
        self._executor.workers.stop()
        with plan.folder.claimed() as folder:
            plan.require_folder_fits()  # Another command may have used the folder meanwhile.
            stored = plan.stored_jobs()
            for job in stored:
                resume.require_same_data(job.run, job.config, corpora)
            plan.folder.mark(design=plan.design)
            study = Study(folder, plan.name, self._axes())
            for job in stored:
                with OutputFolder("run", job.run.path).claimed():
                    resume.update(job, corpora)
            trial_list.write(plan, stored if plan.ablation.search else plan.jobs, self._words)
            self._run(study)
        return folder

    def _unfinished(self) -> list[Job]:
        """List the jobs to check. For a search, those are the corners of its space."""
        plan = self._plan
        if not plan.ablation.search:
            return [job for job in plan.jobs if not job.is_done()]
        return [] if sum(job.is_done() for job in plan.stored_jobs()) >= self._total else plan.jobs

    def _check(self, jobs: Sequence[Job]) -> None:
        """Build the parts of some jobs in a worker, so that a mistake shows before any of them starts."""
        configs = [config for job in jobs for config in (job.config, *(trial.config for trial in job.trials))]
        found = self._executor.probe(check, configs, True, True, self._corpora.scattered(configs)) if configs else []
        self._devices |= {fingerprint(config.trainer): one for config, one in zip(configs, found, strict=True)}

    def _devices_of(self, job: Job) -> Devices:
        if fingerprint(job.config.trainer) not in self._devices:
            self._check([job])
        return self._devices[fingerprint(job.config.trainer)]

    def _run(self, study: Study) -> None:
        slots = min((self._executor.slots(self._devices_of(job)) for job in self._unfinished()), default=1)
        self._executor.mention_idle_gpus([self._devices_of(job) for job in self._unfinished()])
        running: dict[Future[None], Job] = {}

        def settle_until(most: int) -> None:
            while len(running) > most:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    self._settle(study, running.pop(future))

        done = 0
        with ThreadPoolExecutor(slots) as threads:
            try:
                for number, job in enumerate(self._suggested(study) if self._plan.ablation.search else self._plan.jobs):
                    if job.is_done():
                        done += 1
                        self._settle(study, job)
                        continue
                    devices, claim = self._devices_of(job), self._start(job, number, study)
                    running[threads.submit(self._attempt, job, devices, job.data(self._corpora), claim)] = job
                    settle_until(slots - 1)
                settle_until(0)
            finally:
                self._executor.stop()
        if done:
            say(f"{done:,} of {self._total:,} trainings were finished in {self._plan.folder.path} already.")

    def _start(self, job: Job, number: int, study: Study) -> ExitStack:
        """Claim a job's folder and get it ready. Return the claim."""
        self._corpora.prepare(job.config)
        with ExitStack() as claim:
            claim.enter_context(OutputFolder("run", job.run.path).claimed())
            resume.require_same_settings(job.run, job.config)
            resume.require_same_data(job.run, job.config, self._corpora)
            resume.update(job, self._corpora)
            job.run.error_file.unlink(missing_ok=True)
            if not self._plan.ablation.timed:  # A time from another machine would not compare.
                self._finished.copy_into(job, self._corpora)
            for trial in job.trials:
                if not job.run.training_file.exists():
                    study.open(trial.name, trial.swept)
            work = "Scoring" if job.run.training_file.exists() else "Training"
            say(f"{work} {number + 1} of {self._total}: {job.run.path.name}")
            return claim.pop_all()

    def _attempt(self, job: Job, devices: Devices, data: JobData, claim: ExitStack) -> None:
        """Run a job. If it fails, its error.txt ends with the reason."""
        with claim:
            try:
                self._executor.run(devices, job, data)
            except Exception as error:
                if self._executor.stopped:
                    raise
                kind = "" if isinstance(error, USER_ERRORS) else f"{type(error).__name__}: "
                reason = kind + str(error).partition("\n")[0]
                write_text(job.run.error_file, "".join(traceback.format_exception(error)) + f"\n{reason}\n")

    def _settle(self, study: Study, job: Job) -> None:
        """Copy a job's outcome from its folder into the study."""
        if reason := job.run.failure():
            say(f"{job.run.path.name} failed: {reason} (see {job.run.error_file})")
        training = job.run.training() if job.run.training_file.exists() else {}
        epochs = training.get("history", ()) if self._plan.ablation.search else ()
        curve = {epoch["epoch"]: epoch["val_video_auc"] for epoch in epochs if "val_video_auc" in epoch}
        for trial in job.trials:
            if trial.metrics_file.exists():
                study.record(trial.name, trial.swept, trial.metrics()["val_video_auc"], curve, training["pruned"])
            else:
                study.fail(trial.name, trial.swept, str(reason))
        self._finished.add(job)

    def _axes(self) -> dict[str, Sequence[object] | Between]:
        plan, search = self._plan, self._plan.ablation.search
        if search:
            axes = zip(plan.columns, search.values(), strict=True)
            return {name: axis if isinstance(axis, Between) else list(map(label, axis)) for name, axis in axes}
        return {name: list(dict.fromkeys(cell.labels[name] for cell in plan.cells)) for name in plan.columns}

    def _suggested(self, study: Study) -> Iterator[Job]:
        """Choose each trial only once there is room to run it. One that was chosen before keeps its values."""
        plan, jobs = self._plan, []
        listed = {trial["name"]: trial["swept"] for trial in listed_trials(plan.folder.path)}
        for number in range(self._total):
            name = f"trial={number}"
            values = listed.get(name) or study.earlier(name)
            values = values or study.suggest(int(fingerprint(plan.config.seed, number)[:8], 16))
            jobs.append(plan.search_job(number, {column: values[column] for column in plan.columns}))
            if name not in listed:
                trial_list.write(plan, jobs, self._words)
            yield replace(jobs[-1], should_prune=study.pruner(name))
