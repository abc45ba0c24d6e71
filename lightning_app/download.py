"""`frametell download`: fetching the weights of a run or a sweep in advance, for compute nodes with no network."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from datamodules.cache import fingerprint
from datamodules.faces.weights import retinaface_file
from experiments.config.build import build_datamodule, build_model
from experiments.config.registry import MODULES
from experiments.config.schema import Config
from experiments.errors import USER_ERRORS
from lightning_app.doctor import Finding, finding
from models.backbone import downloaded_file

type Fetch = Callable[[], Path | None]


def download(configs: Sequence[Config]) -> list[Finding]:
    """Fetch each file once. One that cannot be had is a `problem`, and does not stop the others."""
    needed = {key: (name, fetch) for config in configs for key, name, fetch in _needs(config)}
    found = []
    for name, fetch in needed.values():
        try:
            found.append(finding(name, "ok", str(fetch() or "built, so what it downloads itself is there")))
        except USER_ERRORS as error:
            found.append(finding(name, "problem", str(error)))
    return found or [finding("weights", "ok", "these settings need no download")]


def _needs(config: Config) -> Iterator[tuple[str, str, Fetch]]:
    """List what a config may download: a key that is the same for the same file, a name, and how to fetch it."""
    if config.faces.detector == "retinaface":
        yield "retinaface", "retinaface", retinaface_file
    samples, model = config.samples, config.model
    if samples.get("estimator", "dis") != "dis" and (samples.get("pretrained", True) or samples.get("weights")):
        key = fingerprint(samples["estimator"], samples.get("weights"))
        yield key, samples["estimator"], lambda: build_datamodule(config).weights
    if model["_target_"] not in MODULES:  # Only building a user's model shows what it downloads.
        yield fingerprint(model), model["_target_"], partial(_build, config)
    elif model.get("pretrained") and not model.get("weights"):
        yield model["backbone"], model["backbone"], partial(_build, config)


def _build(config: Config) -> Path | None:
    build_model(config)
    return downloaded_file(config.model["backbone"]) if config.model["_target_"] in MODULES else None
