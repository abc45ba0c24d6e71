"""`make bench`: every benchmark in turn, on the demo or on a corpus of your own."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.measure import command
from experiments.config.compose import parse, resolve
from experiments.data import Corpora


def main(
    words: Annotated[list[str] | None, typer.Argument(help="The corpus, as in data=folder data.root=DIR.")] = None,
    only: Annotated[str, typer.Option(help="Run only the benchmarks whose names start with this.")] = "",
    videos: Annotated[Path | None, typer.Option(help="Time preparing on these videos, not the corpus's.")] = None,
    stills: Annotated[Path | None, typer.Option(help="A folder of face stills with a manifest, to time too.")] = None,
) -> None:
    corpus = words or ["data.people=16"]
    config, paper, small = resolve(parse(corpus)), [*corpus, "scale=paper"], [*corpus, "scale=small"]
    root = videos or Corpora().index(config, config.data).root
    benchmarks = {
        "controls": [],
        "smoothing": [],
        "commands": [],
        "prepare": [str(root)],
        "stores protocol": [str(root)],
        "stores robustness": [str(root)],
        "quality": corpus,
        "tracker": [str(root)],
        "indexing": [],
        "footage": [],
        "estimators": corpus,
        "loaders plain": paper,
        "loaders samples": paper,
        "recipes": paper,
        "batches": small,
        "dianet passes": [*paper, "evaluation.targets=12"],
        "dianet scoring": small,
        "learning": [*small, "--seconds", "20", "--seeds", "1"],
        "flow training": [*small, "samples.samples_per_video=16"],
        "flow scores": [*small, "samples.pool=8", "evaluation.targets=8"],
        "predict": [],
        "sweeps overhead": [],
        "sweeps regions": ["scale=smoke"],
        "sweeps statistics": [],
    }
    if stills:
        benchmarks["stills"] = ["data=manifest", f"data.root={stills}", "data.cropped=true"]
    command("prepare", *corpus)
    failed = []
    for name, arguments in benchmarks.items():
        if name.startswith(only):
            print(f"\n## {name} (started at {time.strftime('%H:%M')})\n", flush=True)
            if subprocess.call([sys.executable, "-m", *f"benchmarks.{name}".split(), *arguments]):
                failed.append(name)
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    typer.run(main)
