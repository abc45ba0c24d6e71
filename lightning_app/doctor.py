"""`frametell doctor`: checking that this machine is ready for a run. It uses no network."""

import importlib.util
import os
import shutil
from pathlib import Path

import torch

from datamodules.cache import Cache
from datamodules.faces.weights import mtcnn_files, retinaface_path
from datamodules.flow.estimators import default_file
from datamodules.progress import size_text
from datamodules.workers import usable_cores
from experiments.checks import check
from experiments.config.schema import Config
from experiments.errors import USER_ERRORS
from experiments.extras import EXTRAS
from experiments.launch.hardware import precision_for, require_working
from experiments.storage.output import versions
from experiments.training import wandb_log
from models.backbone import downloaded_file, weights_source

LITTLE_SPACE = 5e9

type Finding = dict[str, str]


def examine(config: Config) -> list[Finding]:
    """Check the set-up for a run. A finding is `ok`, a `note`, or a `problem`."""
    cache = Cache(config.cache)
    found = [finding("versions", "ok", ", ".join(f"{name} {version}" for name, version in versions().items()))]
    found += [_devices(config), _precision(config), *_weights(config, cache), _wandb(config)]
    found += [_folder("cache", cache.root), _folder("output", Path(config.output or "outputs").absolute())]
    used = ", ".join(f"{stage} {size_text(size)}" for stage, size in cache.sizes().items() if size)
    found.append(finding("cache size", "ok", used or "empty"))
    for extra, modules in EXTRAS.items():
        there = all(map(importlib.util.find_spec, modules))
        found.append(finding(f"extra: {extra}", "ok" if there else "note", "installed" if there else "not installed"))
    return found


def finding(name: str, status: str, detail: str) -> Finding:
    return {"check": name, "status": status, "detail": detail}


def _devices(config: Config) -> Finding:
    try:
        (devices,) = check([config], training=False)
        gpus = [torch.device("cuda", number) for number in range(torch.cuda.device_count() if devices.cuda else 0)]
        for gpu in gpus:
            require_working(gpu)
    except USER_ERRORS as error:
        return finding("devices", "problem", str(error))
    cards = map(torch.cuda.get_device_properties, gpus)
    names = ", ".join(f"{card.name} ({size_text(card.total_memory)})" for card in cards)
    names = names or ("Apple MPS" if torch.backends.mps.is_available() else "")
    if not names:
        return finding("devices", "note", f"{usable_cores()} cores, and no GPU is used: set scale=small")
    advice = ". Give a sweep sweep.parallel=auto to use them all" if len(gpus) > devices.count else ""
    return finding("devices", "ok", f"{usable_cores()} cores, {names}{advice}")


def _precision(config: Config) -> Finding:
    precision = precision_for(str(config.trainer["accelerator"]))
    detail = f"trainer.precision=auto trains in {precision}"
    if precision.startswith("bf16"):
        return finding("precision", "ok", detail)
    return finding("precision", "note", f"{detail}, because this device has no native bfloat16")


def _weights(config: Config, cache: Cache) -> list[Finding]:
    estimator = config.samples.get("estimator") if config.samples.get("pretrained") else None
    given = Path(config.samples["weights"]) if config.samples.get("weights") else None
    files = {
        "mtcnn": (mtcnn_files()[0], "problem", "reinstall the mtcnn package"),
        "retinaface": (retinaface_path(), "note", "faces.detector=retinaface will try to download it"),
        "pwcnet": (default_file("pwcnet", cache), "problem" if estimator == "pwcnet" else "note", "see docs/papers.md"),
        "raft": (default_file("raft", cache), "note", "samples.estimator=raft will try to download it"),
    }
    if given:
        files[str(estimator)] = (given, "problem", "samples.weights names it")
    if config.model.get("weights"):
        files["backbone"] = (Path(config.model["weights"]), "problem", "model.weights names it")
    found = [
        finding(f"weights: {name}", *(("ok", str(file)) if file.is_file() else (status, f"no {file}: {remedy}")))
        for name, (file, status, remedy) in files.items()
    ]
    if config.model.get("pretrained") and "backbone" not in files:
        found.append(_backbone(config.model["backbone"]))
    return found


def _backbone(name: str) -> Finding:
    try:
        source, file = weights_source(name), downloaded_file(name)
    except USER_ERRORS as error:
        return finding("weights: backbone", "problem", str(error))
    if file:
        return finding("weights: backbone", "ok", f"{name} is downloaded: {file}")
    return finding("weights: backbone", "note", f"{name} comes from {source} on first use, or by `frametell download`")


def _wandb(config: Config) -> Finding:
    mode, reason = wandb_log.status(config.wandb)
    return finding("W&B", "ok" if mode == "online" else "note", f"logging will be {mode}: {reason}")


def _folder(name: str, folder: Path) -> Finding:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return finding(name, "problem", f"{folder} cannot be written. Set {name}= to another folder")
    free = shutil.disk_usage(existing).free
    return finding(name, "ok" if free > LITTLE_SPACE else "note", f"{folder}, with {size_text(free)} of disk free")
