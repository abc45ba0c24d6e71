"""`trials.json`: what a sweep's folder holds, so that its table and report can be made from the folder alone."""

import shlex
from collections.abc import Sequence
from typing import Any

import yaml

from experiments.config.schema import HARMLESS, Config
from experiments.config.values import flatten
from experiments.job import Job
from experiments.storage.folders import write_record
from sweeps.ablation import ABLATIONS, Published
from sweeps.earlier import TRIALS_FILE, finished_trials
from sweeps.grid import label
from sweeps.plan import Plan

# Settings that say where the data is or what it runs on, and are no departure from a paper.
NO_DEPARTURE = ("data", "scale", "seed", "trainer.devices", "trainer.accelerator")


def write(plan: Plan, jobs: Sequence[Job], words: Sequence[str]) -> None:
    folder, ablation = plan.folder.path, plan.ablation
    trials = {one["name"]: one for one in finished_trials(folder)}  # An earlier search may have had more trials.
    for job in jobs:
        for trial in job.trials:
            places = {"folder": trial.folder, "run": job.run.path}
            trials[trial.name] = {"name": trial.name, "swept": trial.swept} | {
                name: path.relative_to(folder).as_posix() for name, path in places.items()
            }
    wanted = ablation.reference.items()
    reference = next((cell for cell in plan.cells if wanted <= cell.labels.items()), plan.cells[0])
    record = {
        "name": plan.name,
        "question": ablation.question or f"How does the result depend on {', '.join(plan.columns)}?",
        "columns": ["trial"] * bool(ablation.search) + plan.columns,
        "cells": [] if ablation.search else [cell.labels for cell in plan.cells],
        "reference": None if ablation.search else reference.labels,
        "timed": ablation.timed,
        "published": _published(plan, ablation.published) if ablation.published else None,
        "command": shlex.join(["frametell", "sweep", *words]),
        "config": plan.config.plain(),
        "trials": list(trials.values()),
    }
    write_record(folder / TRIALS_FILE, record)


def _published(plan: Plan, published: Published) -> dict[str, Any] | None:
    """Give the paper's figures, if every cell is on its data and at its scale."""
    if not all(_as_in_the_paper(config, published) for config in plan.configs):
        return None
    paper = yaml.safe_load((ABLATIONS / "_papers.yaml").read_text(encoding="utf-8"))[published.paper]
    changed = {
        key: value
        for key, value in plan.given.items()
        if key not in NO_DEPARTURE and not key.startswith((*HARMLESS, "metrics")) and not key.endswith(".root")
    }
    return {
        "source": f"{paper['name']}, {published.source}",
        "departures": paper["departures"] + [f"This sweep sets {key}={value}." for key, value in changed.items()],
        "rows": [
            {name: value for name, value in zip(published.columns, row, strict=True) if value is not None}
            for row in published.rows
        ],
    }


def _as_in_the_paper(config: Config, published: Published) -> bool:
    settings = flatten(config.plain())
    corpora = (config.data, *config.test.values())
    own_splits = all(data["name"] != "demo" and data["split"] not in ("groups", "all") for data in corpora)
    needs = all(label(settings.get(key)) == label(value) for key, value in published.needs.items())
    return config.scale == "paper" and own_splits and needs and not config.mix
