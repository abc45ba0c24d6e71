"""The subprocess of `benchmarks.loaders samples`. It measures whichever checkout is on PYTHONPATH.

The arguments are config overrides. For each recipe name on stdin, it prints the CPU milliseconds per training sample.
"""

import sys
import time
from functools import cache
from typing import Any

import cv2
import torch

from datamodules.workers import tune_memory
from experiments.config.build import build_datamodule
from experiments.config.compose import parse, resolve

SAMPLES_PER_ROUND = 256


@cache
def build_loader(recipe: str) -> Any:
    config = resolve(parse([*sys.argv[1:], f"experiment={recipe}", "samples.workers=0"]))
    loader = build_datamodule(config, config.training_corpora()).train_dataloader()
    measure_sample_milliseconds(loader)  # Warm up the imports, the page cache and the cache of crop offsets.
    return loader


def measure_sample_milliseconds(loader: Any) -> float:
    """Load at least `SAMPLES_PER_ROUND` samples, from epochs that have not been loaded before."""
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    sample_count, start = 0, time.process_time()
    while True:
        loader.sampler.set_epoch(loader.sampler.epoch + 1)
        for batch in loader:
            sample_count += len(batch["label"])
            if sample_count >= SAMPLES_PER_ROUND:
                return 1000 * (time.process_time() - start) / sample_count


if __name__ == "__main__":
    tune_memory()
    results, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(measure_sample_milliseconds(build_loader(line.strip())), file=results, flush=True)
