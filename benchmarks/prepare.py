"""`prepare` beside bare decoding, and beside MTCNN on every frame. CPU seconds on one thread, video by video.

The baselines look for faces as small as we do, in a picture of half the size, and write the same JPEG crops.
"""

import importlib.util
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import av
import cv2
import numpy as np
import torch
import typer

from benchmarks.extraction import classify_resolution, measure_command, measure_extraction, select_videos
from benchmarks.measure import cpu_seconds, decode, row
from datamodules.faces.detection import square
from datamodules.faces.mtcnn import MTCNN
from datamodules.faces.settings import FaceSettings
from datamodules.faces.store import encode
from datamodules.video.picture import Box, Picture
from datamodules.workers import tune_memory

Detect = Callable[[np.ndarray, float], Sequence[Box]]  # given an image and the smallest face's side


def plain_seconds(video: Path, detect: Detect, folder: Path, stride: int) -> float:
    """Time detection at half size and a file for each face on every `stride`th frame, scaled up to all frames."""
    spent: list[float] = []
    frames = 0

    def each(number: int, frame: av.VideoFrame) -> None:
        nonlocal frames
        frames += 1
        if number % stride == 0:
            start = time.process_time()
            image = frame.reformat(format="rgb24", threads=1).to_ndarray()
            half = cv2.resize(image, None, fx=0.5, fy=0.5)
            for box in detect(half, FaceSettings().min_face * min(half.shape[:2])):
                x0, y0, x1, y1 = (max(0, round(2 * value)) for value in square(box, 1.3))
                (folder / "crop.jpg").write_bytes(encode(cv2.resize(image[y0:y1, x0:x1], (256, 256)), FaceSettings()))
            spent.append(time.process_time() - start)

    return cpu_seconds(decode, video, each) + sum(spent) * (frames / len(spent) - 1)


def detectors() -> dict[str, Detect]:
    ours = MTCNN()

    def with_ours(image: np.ndarray, min_face: float) -> list[Box]:
        return [face.box for face in ours.detect(Picture.of(image, 0), min_face)]

    if not importlib.util.find_spec("facenet_pytorch"):
        return {"our MTCNN": with_ours}
    theirs = importlib.import_module("facenet_pytorch").MTCNN()

    def with_theirs(image: np.ndarray, min_face: float) -> list[Box]:
        theirs.min_face_size = min_face
        return [] if (boxes := theirs.detect(image)[0]) is None else boxes.tolist()

    return {"our MTCNN": with_ours, "facenet-pytorch": with_theirs}


def main(root: Path, stride: int = 40, most: int = 20, skip: int = 0, baseline: Path | None = None) -> None:
    """Time MOST videos, other than the SKIP that `--most SKIP` selects. BASELINE is another checkout to time too.

    `--stride 0` leaves out detection on every frame.
    """
    videos = select_videos(root, most, skip)
    totals = measure_extraction(videos, [], baseline)
    measure_command(videos, [], baseline, totals["all"]["decode"])
    if not stride:
        return
    tune_memory()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    plain_detectors = detectors()
    with tempfile.TemporaryDirectory() as directory:
        for video in videos:
            if resolution := classify_resolution(video):
                for name, detect in plain_detectors.items():
                    seconds = plain_seconds(video, detect, Path(directory), stride)
                    totals["all"].update({name: seconds})
                    totals[resolution].update({name: seconds})
    row("size", *(f"x faster than {name}" for name in plain_detectors))
    for resolution, total in totals.items():
        row(resolution, *(total[name] / total["ours"] for name in plain_detectors))


if __name__ == "__main__":
    typer.run(main)
