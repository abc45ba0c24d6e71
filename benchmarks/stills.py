"""Making a corpus of single images ready to train on, from an empty cache and then from a full one."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.measure import children_cpu_seconds, row
from experiments.config.compose import parse, resolve
from experiments.config.schema import Config
from experiments.data import Corpora


def cpu_time() -> float:
    return time.process_time() + children_cpu_seconds()


def main(words: list[str]) -> None:
    row("cache", "step", "wall s", "CPU s")
    with tempfile.TemporaryDirectory() as cache:
        config = resolve(parse(["experiment=xception", *words, f"cache={cache}"]))
        for state in ("empty", "full"):
            corpora = Corpora()
            steps: dict[str, Callable[[Config], object]] = {
                "index": corpora.training_indexes,
                "store": corpora.collection,
                "fingerprints": corpora.prepare,
            }
            for name, step in steps.items():
                wall, cpu = time.perf_counter(), cpu_time()
                step(config)
                row(state, name, time.perf_counter() - wall, cpu_time() - cpu)
        row("files in the cache", f"{sum(file.is_file() for file in Path(cache).rglob('*')):,}")


if __name__ == "__main__":
    main(sys.argv[1:])
