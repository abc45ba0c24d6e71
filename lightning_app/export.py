"""Exporting a run as an ONNX file, with metadata that describes its inputs and outputs."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from datamodules.cache import atomic
from datamodules.faces.networks import import_onnxruntime
from experiments.config.build import build_datamodule
from experiments.errors import ConfigError
from experiments.evaluation.predictions import plain
from experiments.evaluation.scoring import load_model
from experiments.evaluation.verdict import NOT_PROOF
from experiments.storage.output import versions
from experiments.storage.run_folder import RunFolder
from models.backbone import Normalise
from models.detector import Batch, Detector
from models.metrics import Calibration
from models.pooling import HALF_TRUSTED_FRAMES

EXPORT_VERSION = 1
TOLERANCE = 1e-3
MEANINGS = {
    "images": "RGB bytes from 0 to 255, channels before height and width. The graph normalises them.",
    "landmarks": "For each image, x and y of the eyes, the nose and the mouth's corners, as fractions of the crop.",
    "target": "For each sample, the position in `images` of its frame.",
    "reference": "For each sample, the positions in `images` of its references.",
}
SCORING = (
    "`logit` and `score` are for each sample, and `score` uses the frame calibration. {pooling} The video's "
    "probability of fake is sigmoid(slope * logit + offset) with the video calibration. Its threshold is that of the "
    "run's metrics. It is not enough for a verdict, which `frametell predict` gives."
)
POOLING = {
    "tracks": (
        "A video with one face track has the mean logit of its samples. With several, let m be a track's mean logit, "
        "n its frames, w = n / sum(n) and M = sum(w * m): the video's logit is "
        f"log(sum(w * exp(M + (m - M) * n / (n + {HALF_TRUSTED_FRAMES}))))."
    ),
    "mean_probability": "With p the mean of sigmoid(logit) over a video's samples, its logit is log(p / (1 - p)).",
}


class _Exported(nn.Module):
    def __init__(self, model: Detector, calibration: Calibration) -> None:
        super().__init__()
        self.model, self._calibration = model, calibration

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logit = self.model(batch)
        return logit, (self._calibration.slope * logit + self._calibration.offset).sigmoid()


def export(path: Path, file: Path) -> dict[str, Any]:
    """Write the file and return its metadata. Nothing is written unless ONNX Runtime gives the model's logits."""
    run = RunFolder(path.absolute())
    config = run.read_config()
    if file.exists():
        raise ConfigError(f"{file} is there already. Delete it, or set another output=.")
    model, sampling = load_model(run, config), build_datamodule(config).sampling
    exported = _Exported(model, run.calibrations()["frame"]).eval()
    example = sampling.example(2)
    sizes = {name: torch.export.Dim(name) for name in ("samples", "frames")}
    first_axes = {
        name: "frames" if "target" in example and name in ("images", "landmarks") else "samples" for name in example
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            exported,
            (example, {}),
            input_names=list(example),
            output_names=["logit", "score"],
            dynamic_shapes=[{name: {0: sizes[axis]} for name, axis in first_axes.items()}],
            verbose=False,
        )
    graph = program.model_proto
    for part in (*graph.graph.node, *graph.graph.input, *graph.graph.output, *graph.graph.value_info, graph.graph):
        del part.metadata_props[:]  # They hold stack traces, with this machine's paths.
    metadata = {
        "frametell_export_version": EXPORT_VERSION,
        "inputs": {
            name: {
                "shape": [first_axes[name], *tensor.shape[1:]],
                "type": str(tensor.numpy().dtype),
                "meaning": MEANINGS[name],
            }
            for name, tensor in example.items()
        },
        "normalisation": _normalisation(model),
        "calibration": plain(run.calibrations()),
        "scoring": SCORING.format(pooling=POOLING[config.evaluation.pooling]),
        "preprocessing": {name: config.plain()[name] for name in ("faces", "samples", "evaluation")},
        "trained_on": run.trained_on(),
        "note": NOT_PROOF,
        "versions": versions(),
    }
    metadata["preprocessing"]["samples"].pop("weights", None)  # type: ignore[index]
    onnx.helper.set_model_props(graph, {name: json.dumps(value) for name, value in metadata.items()})
    with atomic(file.absolute()) as partial:
        onnx.save(graph, partial, format="protobuf")
        _verify(partial, exported, [sampling.example(count) for count in (1, 3)])
    return metadata


def _normalisation(model: Detector) -> dict[str, Any]:
    """Give the mean and deviation that the graph normalises with, for pixels from 0 to 1."""
    layer = next((module for module in model.modules() if isinstance(module, Normalise)), Normalise())
    mean, deviation = (
        values.flatten().double().round(decimals=6).tolist() for values in (layer.mean / 255, 1 / (255 * layer.scale))
    )
    return {"in_graph": True, "mean": mean, "std": deviation}


def _verify(file: Path, exported: nn.Module, batches: list[Batch]) -> None:
    session = import_onnxruntime().InferenceSession(file, providers=["CPUExecutionProvider"])
    for batch in batches:
        with torch.no_grad():
            expected = exported(batch)[0]
        found = session.run(["logit"], {one.name: batch[one.name].numpy() for one in session.get_inputs()})[0]
        if not torch.allclose(torch.from_numpy(found), expected, rtol=TOLERANCE, atol=TOLERANCE):
            raise ConfigError(f"ONNX Runtime gives {found} where the model gives {expected}, so no file was written.")
