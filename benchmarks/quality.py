"""What the store's JPEG quality costs: bytes, error against a lossless crop, and the AUC of a linear probe.

The probe reads the first two stages of a frozen ResNet-18, where fine texture still shows. Each group of videos is
scored by a probe that was fitted on the other groups.
"""

import tempfile
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import timm
import torch
import typer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.dianet import configured
from benchmarks.measure import row
from datamodules.cache import Cache
from datamodules.faces.prepare import prepare
from datamodules.faces.store import decode, encode
from experiments.data import Corpora


@torch.inference_mode()
def textures(network: Any, crops: list[np.ndarray]) -> np.ndarray:
    """Return the mean and the standard deviation of each channel of each stage."""
    rows = []
    for images in torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2).split(4):
        stages = network((images.float() - 115) / 58)
        rows.append(torch.cat([part for stage in stages for part in torch.std_mean(stage, (2, 3))], dim=1))
    return torch.cat(rows).numpy()


def main(words: list[str], frames: int = 6) -> None:
    config = configured(words)
    clips = list(Corpora().collection(config))
    stored = sum(clip.file.stat().st_size for clip in clips) / sum(clip.summary.frames for clip in clips)
    print(f"The store of {len(clips)} videos takes {stored / 1000:.1f} kB a frame at quality {config.faces.quality}.")
    lossless = replace(config.faces, lossless=True, frames=frames, select="largest")
    with tempfile.TemporaryDirectory() as cache:
        opened = [(clip.video, clip.faces()) for clip in prepare(clips[0].index, lossless, Cache(cache))]
        videos, crops = zip(
            *((one, faces.crop(n)) for one, faces in opened for n in range(len(faces.table))), strict=True
        )
    fake, groups = [video.label == "fake" for video in videos], [video.group for video in videos]
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(1, 2)).eval()
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced"))
    print(f"The probe has {len(crops)} crops of {len(set(groups))} groups, and {sum(fake)} of them are fake.")
    row("faces.quality", "kB a crop", "PSNR dB", "the probe's frame AUC")
    for quality in (None, 95, 92, 50):
        settings = replace(config.faces, quality=quality) if quality else lossless
        encoded = [encode(crop, settings) for crop in crops]
        decoded = list(map(decode, encoded))
        features = textures(network, decoded)
        logits = cross_val_predict(
            probe, features, fake, groups=groups, cv=LeaveOneGroupOut(), method="decision_function"
        )
        psnr = np.mean(list(map(cv2.PSNR, crops, decoded))) if quality else ""
        row(quality or "lossless", np.mean(list(map(len, encoded))) / 1000, psnr, f"{roc_auc_score(fake, logits):.3f}")


if __name__ == "__main__":
    typer.run(main)
