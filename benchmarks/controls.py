"""The demo's controls, and the time of `make sweep`. All are trained anew, from an empty stage cache."""

import csv
import json
import tempfile
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated

import typer

from benchmarks.measure import command, row

# At interval 30, a real clip's colour has moved as far as a shuffled one's does on average.
INTERVALS = {"10": "high", "30": "chance"}
ONE_FRAME = ("ablation=branches", "gcb=true", "lab=true", "samples.interval=0", "sweep.parallel=2")
NEW_PEOPLE = ("test.new=demo", "test.new.cast=1", "test.new.people=40", "test.new.split=all")
TRAININGS = {"experiment=cnn3d": "high", "experiment=flow": "high", "experiment=model_b": "chance"}


def _results(sweep: Path) -> list[dict[str, str]]:
    with (sweep / "results.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def main(words: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 6, epochs: int = 2) -> None:
    """Test video AUCs. DIANet with no other frame to look at gets `seeds` seeds and new people, to show a faint cue."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shared = [*(words or ()), f"cache={folder}/cache", "reuse=false", "wandb.mode=offline"]

        def run(output: str, *own: str) -> float:
            return command(*own, *shared, f"output={folder / output}")[0]

        row("make sweep s", "run again s")
        row(*(run("intervals", "sweep", "ablation=reference_interval") for _ in range(2)))
        row("command", "should be", "is")
        aucs = {one["interval"]: float(one["video_auc"]) for one in _results(folder / "intervals")}
        for interval, expected in INTERVALS.items():
            row(f"sweep ablation=reference_interval, at interval {interval}", expected, aucs[interval])
        for setting, expected in TRAININGS.items():
            run(setting, "train", setting)
            row(f"train {setting}", expected, json.loads((folder / setting / "metrics.json").read_text())["video_auc"])
        run("alone", "sweep", *ONE_FRAME, *NEW_PEOPLE, f"seeds={seeds}", f"trainer.max_epochs={epochs}")
        for test_set in ("demo", "new"):
            alone = [float(one["video_auc"]) for one in _results(folder / "alone") if one["test_set"] == test_set]
            spread = f"standard error {stdev(alone) / seeds**0.5:.3f}, from {min(alone):.2f} to {max(alone):.2f}"
            row(f"samples.interval=0, {seeds} seeds, on {test_set}", "chance", f"{fmean(alone):.3f}, {spread}")


if __name__ == "__main__":
    typer.run(main)
