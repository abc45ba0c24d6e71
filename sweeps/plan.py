"""From a sweep's settings to its trials and the trainings that they share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from datamodules.cache import fingerprint
from experiments import resume
from experiments.config.compose import Settings, resolve
from experiments.config.conditions import facts
from experiments.config.schema import Config, Section
from experiments.config.values import unknown_setting, validated
from experiments.errors import USER_ERRORS, ConfigError
from experiments.job import Job
from experiments.storage.folders import read_record
from experiments.storage.identity import command_settings
from experiments.storage.output import OUTPUTS, OutputFolder
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial
from sweeps import datasets, grid
from sweeps.ablation import Ablation, Between, Values, load
from sweeps.earlier import TRIALS_FILE, finished_trials, listed_trials, misfit
from sweeps.grid import Cell

# Cells that differ only in these sections share a training.
SCORING_SECTIONS = ("evaluation", "test")
LEAKY_ABLATION = "split_leakage"


class Options(Section):
    ablation: str | None = None
    retrain: bool = Field(False, alias="ablation.retrain")
    seeds: int | None = Field(None, ge=1, le=1000)
    parallel: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] | None = Field(None, alias="sweep.parallel")
    trials: int | None = Field(None, ge=1, le=grid.MAX_CELLS, alias="sweep.trials")


@dataclass(frozen=True)
class Plan:
    """A sweep, resolved. A search's `cells` are the corners of its space, which serve only to check it.

    Attributes:
        given: The user's settings that hold for every cell.
        may_guess: Without `output=`, take up an earlier folder of the same sweep that has another name.
    """

    name: str
    options: Options
    ablation: Ablation
    given: Values
    cells: list[Cell]
    may_guess: bool = True

    @cached_property
    def configs(self) -> list[Config]:
        return [self._config(cell) for cell in self.cells]

    @property
    def config(self) -> Config:
        return self.configs[0]

    @property
    def columns(self) -> list[str]:
        return list(self.cells[0].labels)

    @property
    def leaky(self) -> bool:
        return self.options.ablation == LEAKY_ABLATION

    @property
    def design(self) -> Values:
        """What may never change in a sweep's folder."""
        return {"ablation": self.name} | {f"search.{key}": str(axis) for key, axis in self.ablation.search.items()}

    @cached_property
    def folder(self) -> OutputFolder:
        # The numbers of seeds and of a search's trials are no part of the name, so that more can be added.
        cells = [(cell.labels, command_settings(one)) for cell, one in zip(self.cells, self.configs, strict=True)]
        stem = OUTPUTS / f"{self.name}-{self.config.data['name']}-{self.config.scale}"
        is_same = self._is_same if self.may_guess else None
        return OutputFolder.choose("sweep", self.config, stem, (self.design, cells), is_same)

    @property
    def seeds(self) -> range:
        one = self.ablation.search or all(config.data["name"] == "demo" for config in self.configs)
        return range(self.config.seed, self.config.seed + (self.options.seeds or (1 if one else 3)))

    @cached_property
    def jobs(self) -> list[Job]:
        """The trainings that were asked for, and those of other seeds that the folder holds already."""
        earlier = {trial["swept"]["seed"] for trial in finished_trials(self.folder.path)}
        jobs = self._jobs_in(self.folder, self.cells, self.configs, sorted({*self.seeds, *earlier}))
        return [job for job in jobs if job.config.seed in self.seeds or job.run.training_file.exists()]

    @property
    def trials(self) -> list[Trial]:
        return [trial for job in self.jobs for trial in job.trials]

    def search_job(self, number: int, values: Values) -> Job:
        """Return the job of a search's trial, from its value in each column."""
        settings = {}
        for (key, axis), column in zip(self.ablation.search.items(), self.columns, strict=True):
            choices = [one for one in axis if grid.label(one) == values[column]] if isinstance(axis, list) else []
            settings[key] = choices[0] if choices else values[column]
        cell = Cell({"trial": number}, {"trial": settings})  # The number alone names the run's folder.
        (job,) = self._jobs_in(self.folder, [cell], [self._config(cell)], self.seeds)
        swept = {"trial": number, **values, "seed": job.config.seed}
        return replace(job, trials=[replace(trial, name=f"trial={number}", swept=swept) for trial in job.trials])

    def stored_jobs(self) -> list[Job]:
        """List the jobs that have been started in the folder."""
        jobs = self.jobs
        if self.ablation.search:
            earlier = [trial["swept"] for trial in listed_trials(self.folder.path)]
            jobs = [self.search_job(one["trial"], {column: one[column] for column in self.columns}) for one in earlier]
        return [job for job in jobs if job.run.is_started()]

    def require_folder_fits(self) -> None:
        """Refuse a folder that holds other work. A sweep can grow by cells, seeds, test sets and epochs."""
        self.folder.require_free_or_ours()
        if not self.folder.marker.exists():
            return
        if problem := misfit(self.folder.path, self.design, self.cells, self.seeds):
            raise ConfigError(
                f"{self.folder.path} holds another sweep ({problem}). Set another output=. Finished trainings beside "
                "it, or under outputs/, are reused there."
            )
        for job in self.stored_jobs():
            # A search chose its later trials by the results of the earlier ones, so those cannot be made longer.
            resume.require_same_settings(job.run, job.config, longer=not self.ablation.search)

    def _is_same(self, path: Path) -> bool:
        """Say whether a folder was made by this command, but for the number of seeds and where the data lay."""
        folder, record = OutputFolder("sweep", path), read_record(path / TRIALS_FILE)
        if misfit(path, self.design, self.cells, self.seeds) or record["config"]["seed"] != self.config.seed:
            return False
        if self.ablation.search:
            first = RunFolder(path / "runs" / f"trial-0_seed-{self.config.seed}")
            return first.is_started() and resume.is_same(first, folder.adapt(self.config), ignored=self.ablation.search)
        started = [
            job for job in self._jobs_in(folder, self.cells, self.configs, self.seeds[:1]) if job.run.is_started()
        ]
        same_cells = record["cells"] == [cell.labels for cell in self.cells]
        return same_cells and bool(started) and all(resume.is_same(job.run, job.config) for job in started)

    def _jobs_in(
        self, folder: OutputFolder, cells: Sequence[Cell], configs: Sequence[Config], seeds: Sequence[int]
    ) -> list[Job]:
        """Return the trainings seed by seed, so that a sweep that is cut short has every cell at least once."""
        jobs: dict[tuple[int, str], Job] = {}
        trainings: dict[str, Config] = {}
        sweep = folder.path
        for cell, config in zip(cells, map(folder.adapt, configs), strict=True):
            # An axis whose every setting concerns scoring does not tell trainings apart.
            own = {name: choice for name, choice in cell.choices.items() if not _scores_only(choice)}
            trained = Cell({name: cell.labels[name] for name in own}, own)
            if (stem := _folder_stem(trained.labels)) not in trainings:
                trainings[stem] = config if trained == cell else self._shared(trained, config, folder)
            if any(value != getattr(trainings[stem], name) for name, value in config if name not in SCORING_SECTIONS):
                trained, stem = cell, _folder_stem(cell.labels)  # An `adjust` rule has changed its training after all.
                trainings[stem] = config
            for seed in seeds:
                run = RunFolder(sweep / "runs" / f"{stem}seed-{seed}")
                place = run.path if trained == cell else sweep / "cells" / f"{_folder_stem(cell.labels)}seed-{seed}"
                swept = cell.labels | {"seed": seed}
                trial = Trial(_placed(config, seed, place), place, grid.title(swept), sweep.name, swept)
                job = Job(_placed(trainings[stem], seed, run.path), run, [], sweep)
                jobs.setdefault((seed, stem), job).trials.append(trial)
        return [jobs[key] for key in sorted(jobs, key=lambda key: key[0])]

    def _shared(self, trained: Cell, first: Config, folder: OutputFolder) -> Config:
        """Give the config of a training that cells share. If it is valid only with a scoring axis, take the first's."""
        try:
            return folder.adapt(self._config(trained))
        except USER_ERRORS:
            return first

    def _config(self, cell: Cell) -> Config:
        settings = {"experiment": self.ablation.experiment, **self.ablation.settings}
        for rule in self.ablation.adjust:
            if all(cell.labels.get(column) in values for column, values in rule.where.items()):
                settings |= rule.set
        try:
            return resolve(datasets.spelled_out(settings | self.given | cell.settings))
        except USER_ERRORS as error:
            if cell == self.cells[0]:
                raise
            raise ConfigError(f"in the cell {grid.title(cell.labels)}, {error}") from error


def plan(settings: Settings) -> Plan:
    """Resolve every cell. Nothing is written."""
    own = {key: value for key, value in settings.items() if key.partition(".")[0] in ("ablation", "seeds", "sweep")}
    known = [field.alias or name for name, field in Options.model_fields.items()]
    for key in own.keys() - set(known):
        raise unknown_setting(key, known)
    options = validated(Options, own)
    given = {key: value for key, value in settings.items() if key not in own}
    name = Path(str(options.ablation)).stem
    ablation = load(options.ablation)
    if options.retrain and "retrain" not in ablation.when:
        raise ConfigError(f"ablation.retrain=true does not apply to {name}, which has no `retrain` design.")
    ablation = ablation.under(_facts(ablation.settings | given) | ({"retrain"} if options.retrain else set()))
    if ablation.test_on_roots:
        settings = ablation.settings | datasets.as_test_sets(ablation.settings | given)
        ablation = ablation.model_copy(update={"settings": settings})
    named = [choice for axis in ablation.grid.values() if isinstance(axis, dict) for choice in axis.values()]
    if any("data" in choice for choice in named):
        given = datasets.by_dataset(given)
    if ablation.search:
        ablation, cells = _search(ablation, options, given)
    elif options.trials:
        raise ConfigError(f"sweep.trials is for a search, and {name} is a grid. Narrow it with grid.KEY=[a,b].")
    else:
        cells, given = grid.cells(ablation, given)
    planned = Plan(name, options, ablation, given, cells)
    datasets.check(name, given, planned.configs)
    return planned


def _facts(settings: Settings) -> set[str]:
    """Give the words that an ablation's `when` can ask for."""
    dataset = str(settings.get("data", "demo"))
    real = dataset != "demo" or any(datasets.is_for_a_dataset(key) and key.endswith(".root") for key in settings)
    scale = str(settings.get("scale") or ("paper" if real else "small"))
    return facts(settings, scale, real)


def _search(ablation: Ablation, options: Options, given: Values) -> tuple[Ablation, list[Cell]]:
    """Take what the user fixes out of the space, and list cells that hold each choice and each bound once."""
    if ablation.grid or any(key.startswith(grid.PREFIX) for key in given) or (options.seeds or 1) > 1:
        raise ConfigError("a search has no grid and one seed. Set sweep.trials= for more trials, or fix a setting.")
    space = {key: axis for key, axis in ablation.search.items() if key not in given}
    ends = {key: [axis.low, axis.high] if isinstance(axis, Between) else axis for key, axis in space.items()}
    if not ends or not all(ends.values()):
        raise ConfigError("the search has nothing left to choose from. For one run, use `frametell train`.")
    columns = grid.column_names(space)
    corners = [
        Cell.of({key: values[number % len(values)] for key, values in ends.items()}, columns)
        for number in range(max(map(len, ends.values())))
    ]
    return ablation.model_copy(update={"search": space, "trials": options.trials or ablation.trials}), corners


def _scores_only(choice: Values) -> bool:
    return bool(choice) and all(key.partition(".")[0] in SCORING_SECTIONS for key in choice)


def _placed(config: Config, seed: int, folder: Path) -> Config:
    return config.model_copy(update={"seed": seed, "output": str(folder)})


def _folder_stem(labels: Values) -> str:
    name = "".join(f"{column}-{value}_" for column, value in labels.items())
    safe = re.sub(r"[^\w.+-]", "", name)[:100]
    return safe if safe == name else f"{safe}{fingerprint(labels)[:8]}_"
