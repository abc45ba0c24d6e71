"""`--dry-run`: what a sweep would do, and what that would cost. It checks every cell, and trains and keeps nothing."""

from typing import Any

from experiments import resume
from experiments.data import Corpora
from experiments.errors import USER_ERRORS
from experiments.job import Job, check
from experiments.reuse import FinishedTrainings
from sweeps.plan import Plan


def preview(plan: Plan, with_estimate: bool = True) -> dict[str, Any]:
    plan.require_folder_fits()
    corpora, search = Corpora(dry=True), plan.ablation.search
    configs = [plan.folder.adapt(config) for config in plan.configs]
    for config in configs:
        corpora.check(config, plan.leaky)
    check(configs, download=False, scattered=corpora.scattered(configs))
    needed, prepared = corpora.readiness(configs)

    # Another folder's training is recognised by its videos' digests, which only prepared videos have.
    elsewhere = FinishedTrainings(plan.folder.path) if prepared == needed and not plan.ablation.timed else None
    jobs = plan.stored_jobs() if search else plan.jobs
    trained = [_is_trained(job, corpora, elsewhere) for job in jobs]
    done = [job for job, is_trained in zip(jobs, trained, strict=True) if is_trained]
    found = {
        "output": str(plan.folder.path),
        "cells": [] if search else [cell.labels for cell in plan.cells],
        "search": {key: axis if isinstance(axis, list) else dict(axis) for key, axis in search.items()},
        "seeds": list(plan.seeds),
        "trials": plan.ablation.trials if search else len(plan.trials),
        "trainings": plan.ablation.trials if search else len(jobs),
        "videos": needed,
        "cached": {
            "trials": sum(trial.metrics_file.exists() for job in done for trial in job.trials),
            "trainings": len(done),
            "videos": prepared,
        },
    }
    if not with_estimate:
        return found
    from sweeps.estimate import estimate

    if search:  # The corners of its space stand for the trials that are left.
        repeats = max(0, plan.ablation.trials - len(done)) / len(plan.jobs)
        left = [(job, False) for job in plan.jobs if repeats]
    else:
        repeats = 1
        left = [(job, one) for job, one in zip(jobs, trained, strict=True) if not (one and job.is_done())]
    try:
        return found | {"estimate": estimate(plan, corpora, left, repeats)}
    except USER_ERRORS as error:
        return found | {"estimate": {"problem": str(error)}}


def _is_trained(job: Job, corpora: Corpora, elsewhere: FinishedTrainings | None) -> bool:
    """Say whether a job's own folder has its whole training, or another folder from which it would be copied."""
    run = job.run if job.run.is_trained() else None
    if not run and elsewhere and job.config.reuse:
        run = elsewhere.find(job, corpora)
    return bool(run and (run.training()["stopped_early"] or not resume.changes(run, run.stored_config(), job.config)))
