"""Scoring every trial of a sweep on other data, into one table."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from experiments.config.compose import Settings
from experiments.config.values import flatten
from experiments.errors import ConfigError
from experiments.evaluate import evaluate_all, evaluation_config
from experiments.storage import identity
from experiments.storage.folders import read_config, read_record, write_record
from experiments.storage.output import OutputFolder
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial
from sweeps.earlier import TRIALS_FILE


def evaluate_sweep(path: Path, settings: Settings, words: Sequence[str]) -> Path:
    """Evaluate each finished trial with its own `evaluation.*` settings, and return a folder like a sweep's."""
    sweep = path.absolute()
    about = read_record(sweep / TRIALS_FILE)
    if "evaluated" in about:
        raise ConfigError(f"{sweep} holds no runs, only their scores. Name the sweep itself, {about['evaluated']}.")
    entries = [entry for entry in about["trials"] if (sweep / entry["folder"] / "metrics.json").exists()]
    if not entries:
        raise ConfigError(f"{sweep} has no finished trial. Run its command again to resume it.")
    runs = [RunFolder(sweep / entry["run"]) for entry in entries]
    configs = [
        evaluation_config(run, _cell_settings(sweep / entry["folder"]) | dict(settings))
        for entry, run in zip(entries, runs, strict=True)
    ]
    first, design = configs[0], {"ablation": about["name"], "evaluated": str(sweep)}
    key = {name: str(value) for name, value in settings.items()}, identity.locations(first)
    folder = OutputFolder.choose("sweep", first, sweep / "evaluations" / first.data["name"], key)
    with folder.claimed():
        if folder.marker.exists() and "evaluated" not in read_record(folder.marker)["design"]:
            raise ConfigError(f"{folder.path} holds a sweep of its own. Set another output=.")
        folder.mark(design=design)
        places = [f"cells/{Path(entry['folder']).name}" for entry in entries]
        trials = [
            Trial(config, folder.path / place, Path(place).name) for config, place in zip(configs, places, strict=True)
        ]
        evaluate_all(list(zip(runs, trials, strict=True)))
        # Trials that share a training name the same folder as their run. It has a copy of training.json.
        run_places = dict(zip(reversed(runs), reversed(places), strict=True))
        listed = [
            entry | {"folder": place, "run": run_places[run], "val_video_auc": _validation_auc(sweep / entry["folder"])}
            for entry, place, run in zip(entries, places, runs, strict=True)
        ]
        command = shlex.join(["frametell", "evaluate", str(path), *words])
        about |= {"evaluated": str(sweep), "published": None, "command": command, "config": first.plain()}
        write_record(folder.path / TRIALS_FILE, about | {"trials": listed})
    return folder.path


def _validation_auc(folder: Path) -> float | None:
    return read_record(folder / "metrics.json").get("val_video_auc")


def _cell_settings(folder: Path) -> dict[str, object]:
    if not (folder / "config.yaml").exists():
        raise ConfigError(f"{folder} does not hold its settings yet. Run the sweep's own command once more first.")
    return flatten(read_config(folder / "config.yaml").plain()["evaluation"], "evaluation.")
