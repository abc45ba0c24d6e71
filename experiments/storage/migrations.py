"""All that we know of earlier formats. The rest of the code sees only the current one.

Version 1 named classes by their module paths, had one hash for the training data, the test data and the weight files,
kept no digest of the user's code or of the checkpoint, stored faces at least as large as the model's input and with
other defaults, and scored each pair of frames one way.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.cache import file_digest, fingerprint
from datamodules.faces.older_stores import CHANGED_DEFAULTS
from datamodules.faces.prepare import Clip
from datamodules.faces.settings import FaceSettings
from experiments.config.registry import MODULES
from experiments.config.schema import Config
from experiments.config.sources import module_files

type Record = dict[str, Any]

V1_PACKAGES = ("models.", "datamodules.")


def upgraded_config(tree: Record, version: int) -> Record:
    if version > 1:
        return tree
    tree = _with_short_names(tree)
    tree["faces"] = tree.get("faces", {}) | CHANGED_DEFAULTS
    if _may_score_pairs(tree.get("samples", {})):
        tree["evaluation"] = tree.get("evaluation", {}) | {"both_ways": False}
    return tree | {"face_size_key": "crop" if "crop" in tree.get("samples", ()) else "size"}


def _may_score_pairs(samples: Mapping[str, Any]) -> bool:
    target = str(samples.get("_target_"))
    return target == "PairedFrameDataModule" or target not in MODULES


def _with_short_names(tree: Record) -> Record:
    tree = {key: _with_short_names(value) if isinstance(value, dict) else value for key, value in tree.items()}
    target = str(tree.get("_target_"))
    if target.startswith(V1_PACKAGES) and target.rpartition(".")[2] in MODULES:
        tree["_target_"] = target.rpartition(".")[2]
    return tree


def upgraded_record(file: Path, record: Record) -> Record:
    if record["version"] > 1:
        return record
    if file.name == "trials.json":
        return record | {"config": upgraded_config(record["config"], 1)}
    if file.name == "training.json":
        return record | {"can_continue": False, "stopped_early": False, "checkpoint": None, "code": {}}
    if file.name == "sweep.json":
        design = {key: value for key, value in record["settings"].items() if key.startswith(("ablation", "search."))}
        record = record | {"design": design}
    if file.name in ("run.json", "sweep.json", "evaluation.json"):
        return record | {"first_version": 1, "checkpoint": None}
    return record


def as_stored_in(marker: Record, config: Config) -> Config:
    """Give a new config what its folder's format implied, so that it matches the runs that are there."""
    if marker["first_version"] > 1:
        return config
    if _may_score_pairs(config.samples):
        config = config.model_copy(update={"evaluation": replace(config.evaluation, both_ways=False)})
    faces = config.faces
    older = {name: old for name, old in CHANGED_DEFAULTS.items() if getattr(faces, name) == getattr(FaceSettings, name)}
    size = max(faces.size, 0 if faces.whole else config.samples[config.face_size_key])
    return config.model_copy(update={"faces": replace(faces, size=size, **older)})


def trained_differently(training: Record, config: Config) -> str | None:
    """Say how a stored training differs from what its settings would give today, if it does."""
    if training["version"] > 1:
        return None
    if config.samples.get("source_paired"):
        return "fakes were paired with their originals by the share of the clip, and not by frame number"
    if config.monitor == "val_frame_f1_real":
        return "the F1 that chose the checkpoint was taken at a logit of 0, and not at the fitted threshold"
    return None


def stored_files(marker: Record, written: float, files: Mapping[str, str]) -> Mapping[str, str]:
    """Return the digests of a run's files. Version 1 has none, so its modules are judged by when they were saved."""
    if marker["version"] > 1:
        return marker["files"]
    paths = {name: module_files(name).get(name) for name in files}
    return {name: "" if path and path.stat().st_mtime > written else files[name] for name, path in paths.items()}


def has_same_data(
    marker: Record, data_hash: str, config: Config, clips: Iterable[Clip], tests: Sequence[Sequence[Clip] | None]
) -> bool:
    """Compare a run's data hash. Version 1 needs all of the corpus's clips, and those of the run's own test sets."""
    if marker["version"] > 1:
        return marker["data_hash"] == data_hash
    files = [Path(str(part.get("weights"))) for part in (config.model, config.samples)]
    weights = [file_digest(file) for file in files if file.is_file()]
    return marker["data_hash"] == fingerprint(_v1_hash(clips), [_v1_hash(some or ()) for some in tests], weights)


def _v1_hash(clips: Iterable[Clip]) -> str:
    return fingerprint([(clip.video.path, clip.video.label, clip.video.split, clip.digest) for clip in clips])
