"""Does DIANet learn as well with each pair used both ways as with the paper's sampling, in equal training time?

Cross-validation over the groups of all training corpora, whatever their split. The held-out fold selects nothing.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import torch
import typer
from scipy import stats
from scipy.cluster.hierarchy import DisjointSet
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from benchmarks.dianet import configured
from benchmarks.measure import row
from benchmarks.plain import DEVICE, usual_precision
from datamodules.cache import Cache
from datamodules.faces.collection import Collection, leak_keys
from datamodules.faces.prepare import Clip, prepare
from datamodules.samples.sampling import Batch
from experiments.config.build import build_datamodule, build_model
from experiments.config.schema import Config

SIDES = {"paper's sampling": False, "both ways": True}
CHECK_COUNT = 3
# On a CPU, the loader runs in this process, and CPU time does not count other programs.
read_clock = time.process_time if DEVICE == "cpu" else time.perf_counter


def split_folds(clips: Sequence[Clip], fold_count: int) -> Iterator[dict[Any, list[Clip]]]:
    """Clips that share a group or a source video, in any of the corpora, stay in one fold."""
    components = DisjointSet()
    for clip in clips:
        for key in (f"group:{clip.video.group}", *leak_keys(clip)):
            components.add(key)
            components.merge(key, f"group:{clip.video.group}")
    groups = [components[f"group:{clip.video.group}"] for clip in clips]
    labels = [clip.video.label for clip in clips]
    for train, held_out in StratifiedGroupKFold(fold_count).split(clips, labels, groups):
        yield {"train": [clips[index] for index in train], "val": [clips[index] for index in held_out], "test": []}


def move_batch(batch: Batch) -> Batch:
    return {name: tensor.to(DEVICE) for name, tensor in batch.items()}


@torch.no_grad()
def compute_aucs(model: Any, batches: Sequence[Batch]) -> tuple[float, float]:
    """Return the frame AUC, and the video AUC of each video's mean logit."""
    model.eval()
    with usual_precision(), torch.backends.cudnn.flags(enabled=True, benchmark=False):
        logits = torch.cat([model(move_batch(batch)) for batch in batches]).cpu().numpy()
    model.train()
    labels, videos = (torch.cat([batch[name] for batch in batches]).numpy() for name in ("label", "video"))
    _, first_rows, videos = np.unique(videos, return_index=True, return_inverse=True)
    video_logits = np.bincount(videos, logits) / np.bincount(videos)
    return roc_auc_score(labels, logits), roc_auc_score(labels[first_rows], video_logits)


def train_fold(config: Config, collection: Collection, batches: Sequence[Batch], seconds: float) -> list[list[float]]:
    """Return the step count and the two AUCs after each share of `seconds`. The first step only warms up."""
    torch.manual_seed(config.seed)
    model: Any = build_model(config).to(DEVICE)
    optimizer, elapsed = model.build_optimizer(), 0.0
    results: list[list[float]] = []
    start = read_clock()
    for step, batch in enumerate(build_datamodule(config, collection).train_dataloader()):
        with usual_precision():
            loss = model.loss(move_batch(batch))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        elapsed += (read_clock() - start) * (step > 0)
        if elapsed >= seconds * (len(results) + 1) / CHECK_COUNT:
            results.append([step + 1, *compute_aucs(model, batches)])
            if len(results) == CHECK_COUNT:
                return results
        start = read_clock()
    raise RuntimeError(f"the epoch ended before --seconds={seconds}")


def main(
    settings: list[str],
    seconds: Annotated[float, typer.Option(help="The training time of each side on each fold.")] = 30.0,
    folds: int = 5,
    seeds: int = 2,
) -> None:
    torch.backends.cudnn.benchmark = True
    settings = [*settings, "samples.samples_per_video=10000"]
    config = configured(settings)
    cache = Cache(config.cache)
    indexes = [corpus.index(cache) for corpus in config.training_corpora()]
    clips = [clip for index in indexes for clip in prepare(index, config.faces, cache)]
    collection = Collection(indexes, config.faces, cache)
    results = np.empty((folds, seeds, len(SIDES), CHECK_COUNT, 3))
    for fold, collection.clips in enumerate(split_folds(clips, folds)):
        batches = list(build_datamodule(config, collection).val_dataloader())
        for seed in range(seeds):
            for side, both_ways in enumerate(SIDES.values()):
                side_config = configured([*settings, f"seed={seed}", f"samples.both_ways={both_ways}"])
                results[fold, seed, side] = train_fold(side_config, collection, batches, seconds)
        row(f"fold {fold}: {len(collection.clips['val'])} of {len(clips)} clips", *results[fold].mean(0)[:, -1].flat)
    fold_means = results.mean(axis=1)
    row("training s", "sampling", "steps", "frame AUC", "video AUC")
    for check in range(CHECK_COUNT):
        for name, (steps, *aucs) in zip(SIDES, fold_means[:, :, check].mean(axis=0), strict=True):
            row(seconds * (check + 1) / CHECK_COUNT, name, round(steps), *(f"{auc:.3f}" for auc in aucs))
        differences = fold_means[:, 1, check, 1:] - fold_means[:, 0, check, 1:]
        margins = stats.t.ppf(0.975, folds - 1) * stats.sem(differences)
        cells = (f"{mean:+.3f} ± {margin:.3f}" for mean, margin in zip(differences.mean(axis=0), margins, strict=True))
        row("", "difference, with its 95% interval over folds", "", *cells)


if __name__ == "__main__":
    typer.run(main)
