"""The flow model's whole training, with its features computed once, beside the plain way. Wall time."""

import tempfile
from functools import partial
from typing import Any

import torch
import typer

from benchmarks.dianet import configured
from benchmarks.measure import row, seconds
from benchmarks.plain import make_plain
from datamodules.cache import Cache
from experiments.config.build import build_datamodule, build_model
from experiments.training.callbacks import History
from experiments.training.trainer import build_trainer
from models.scores import ScoreCollector

app = typer.Typer()


def fit(words: list[str], epochs: int, plain: bool = False) -> tuple[float, Any]:
    """Return the seconds of some epochs with their validation, from no cached features, and the trainer."""
    config = configured([*words, "experiment=flow", f"trainer.max_epochs={epochs}"])
    torch.manual_seed(0)
    model, data = build_model(config), build_datamodule(config, config.training_corpora())
    data.training_sampling()  # Both sides find the flow images there.
    if plain:
        make_plain(model)
    trainer: Any = build_trainer(config, [ScoreCollector(), History(0, lambda _: None)], training=True)
    with tempfile.TemporaryDirectory() as folder:
        data.cache = Cache(folder)
        data.cache_features(getattr(model, "frozen_prefix", None))
        return seconds(partial(trainer.fit, model, datamodule=data)), trainer


@app.command()
def training(words: list[str], epochs: int = 25, plain_epochs: int = 3) -> None:
    """All epochs of ours. Of the plain ones a few are run, and the others count as the fastest of those."""
    plain, trainer = fit([*words, "samples.feature_budget=0"], plain_epochs, plain=True)
    history = next(one for one in trainer.callbacks if isinstance(one, History))
    plain += (epochs - plain_epochs) * min(epoch["seconds"] for epoch in history.epochs)
    ours = fit(words, epochs)[0]
    row(f"{epochs} plain epochs s", "ours s", "x faster")
    row(plain, ours, plain / ours)


@app.command()
def scores(words: list[str]) -> None:
    """Validation logits after a float32 epoch: from cached features, and from the plain network on the images."""
    trainer = fit([*words, "trainer.precision=32"], 1)[1]
    collector = next(one for one in trainer.callbacks if isinstance(one, ScoreCollector))
    cached = collector.scores.logit
    make_plain(trainer.lightning_module)
    trainer.validate(trainer.lightning_module, datamodule=trainer.datamodule, verbose=False)
    largest = (collector.scores.logit - cached).abs().max()
    print(f"{len(cached)} logits from {cached.min():.2f} to {cached.max():.2f} differ by {largest:.1e} at most.")


if __name__ == "__main__":
    app()
