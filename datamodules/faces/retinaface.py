"""RetinaFace (Deng et al. 2020) through the `retina-face` package."""

import os
import pickle
import warnings
from collections.abc import Sequence

import numpy as np
import torch

from datamodules.errors import DataError
from datamodules.faces.detection import Face, exposures, is_among
from datamodules.faces.weights import retinaface_file
from datamodules.video.picture import Box, Picture

SMALLEST_FACE = 22
SCORE = 0.9
# The package names sides as the person would, so its right eye is on the picture's left.
LANDMARKS = ("right_eye", "left_eye", "nose", "mouth_right", "mouth_left")


class RetinaFace:
    """Runs the package's torch model on our device, on a picture scaled down as far as the smallest face allows."""

    def __init__(self, device: str = "cpu") -> None:
        os.environ["DEEPFACE_BACKEND_ENGINE"] = "pytorch"  # It would prefer TensorFlow.
        with warnings.catch_warnings():  # Importing it silences every warning.
            from retinaface import RetinaFace as package
            from retinaface.model import retinaface_pth_model

        self._detect_faces = package.detect_faces
        self._device = device
        self._network = retinaface_pth_model.RetinaFace()
        file = retinaface_file()
        try:
            self._network.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise DataError(f"{file} does not hold RetinaFace's weights. Delete it to download it again.") from error
        self._network.eval().to(device, memory_format=torch.channels_last)

    def detect(self, picture: Picture, min_face: float, known: Sequence[Box] = ()) -> list[Face]:
        faces: list[Face] = []
        for image in exposures(picture.whole(min(1.0, SMALLEST_FACE / min_face))):
            faces += self._detect_in(image, picture.height / len(image), [*known, *(face.box for face in faces)])
        return faces

    def _detect_in(self, image: np.ndarray, scale: float, known: Sequence[Box]) -> list[Face]:
        found = self._detect_faces(image[..., ::-1], threshold=SCORE, model=self._forward, allow_upscaling=False)
        faces = []
        for face in found.values():
            x0, y0, x1, y1 = (float(value) * scale for value in face["facial_area"])
            landmarks = np.array([face["landmarks"][name] for name in LANDMARKS]) * scale
            if x0 < x1 and y0 < y1 and not is_among((x0, y0, x1, y1), known):
                faces.append(Face((x0, y0, x1, y1), landmarks, float(face["score"])))
        return faces

    def _forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        return [output.cpu() for output in self._network(images.to(self._device))]
