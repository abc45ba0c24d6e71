"""What earlier commands left in a sweep's folder, and whether a new plan can grow from it."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.progress import some
from experiments.storage.folders import read_record
from sweeps.ablation import Values
from sweeps.grid import Cell, title

TRIALS_FILE = "trials.json"


def listed_trials(folder: Path) -> list[Values]:
    return read_record(folder / TRIALS_FILE)["trials"] if (folder / TRIALS_FILE).exists() else []


def finished_trials(folder: Path) -> list[Values]:
    """List the trials of earlier commands that have results, or a finished training to get them from again."""
    return [
        trial
        for trial in listed_trials(folder)
        if (folder / trial["folder"] / "metrics.json").exists() or (folder / trial["run"] / "training.json").exists()
    ]


def misfit(folder: Path, design: Values, cells: Sequence[Cell], seeds: Sequence[int]) -> str | None:
    """Say why a folder holds another sweep, if it does. The settings of its runs are not compared here."""
    before = read_record(folder / "sweep.json")["design"]
    if keys := [key for key in before | design if before.get(key) != design.get(key)]:
        return some(f"{key} was {before.get(key)}" for key in keys)
    earlier = [trial["swept"] for trial in finished_trials(folder)]
    if any(key.startswith("search.") for key in design):
        return next((f"seed was {swept['seed']}" for swept in earlier if swept["seed"] not in seeds), None)
    planned = {title(cell.labels) for cell in cells}
    titles = (title({key: value for key, value in swept.items() if key != "seed"}) for swept in earlier)
    lost = [one for one in dict.fromkeys(titles) if one not in planned]
    return f"the grid had {some(lost)}" if lost else None
