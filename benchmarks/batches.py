"""Scoring with several tracks in a batch, beside one track at a time. CPU time on a CPU, and wall time on a GPU."""

import typer

from benchmarks.dianet import configured
from benchmarks.measure import cpu_seconds, row, seconds
from experiments.config.build import build_blank_model, build_datamodule
from experiments.training.trainer import build_trainer
from models.scores import ScoreCollector

# With one target, a video costs what a still does.
CASES = ("experiment=cnn3d", "experiment=resnet evaluation.targets=1", "experiment=dianet")


def compare(words: list[str], samples: int) -> tuple[float, float]:
    """Return the samples a second of one track a batch, and of the default batches."""
    config = configured(words)
    model, data = build_blank_model(config), build_datamodule(config, config.training_corpora())
    data.trainer = trainer = build_trainer(config, [collector := ScoreCollector()])
    clock = cpu_seconds if trainer.strategy.root_device.type == "cpu" else seconds
    clips = data.collection.clips["test"]
    count = samples // data.sampling.most_eval_samples(clips[0].summary.tracks[0], config.evaluation)
    clips = [clips[number % len(clips)] for number in range(count)]

    def score(batch_size: int | None) -> None:
        trainer.test(model, data.scoring_loader(clips, [config.evaluation], batch_size), verbose=False)

    alone, packed = (min(clock(score, batch_size) for _ in range(2)) for batch_size in (1, None))
    return len(collector.scores.logit) / alone, len(collector.scores.logit) / packed


def main(words: list[str], samples: int = 128) -> None:
    row("settings", "one track a batch, samples/s", "ours, samples/s", "x faster")
    for case in CASES:
        alone, packed = compare([*words, *case.split()], samples)
        row(case, alone, packed, packed / alone)


if __name__ == "__main__":
    typer.run(main)
