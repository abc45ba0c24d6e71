"""MTCNN (Zhang et al. 2016), with the weights that the `mtcnn` package ships."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from datamodules.faces.detection import Face, brightened, exposures, is_among, square
from datamodules.faces.networks import load_networks
from datamodules.video.picture import INVERSE_BILINEAR, Box, Picture

PROPOSAL_SIDE, REFINE_SIDE, OUTPUT_SIDE = 12, 24, 48
PYRAMID_STEP = 0.709
PROPOSAL_SCORE, REFINE_SCORE, OUTPUT_SCORE = 0.6, 0.7, 0.9
PROPOSAL_LOGIT = math.log(PROPOSAL_SCORE / (1 - PROPOSAL_SCORE))
MAX_PROPOSALS = 256


class MTCNN:
    """Detects faces with all three networks, and follows known ones with the last alone."""

    def __init__(self, device: str = "cpu") -> None:
        self._proposal, self._refine, self._output = load_networks(device)

    def detect(self, picture: Picture, min_face: float, known: Sequence[Box] = ()) -> list[Face]:
        # R-Net sees the smallest face at its own size, and P-Net at half of that.
        faces: list[Face] = []
        for image in exposures(picture.whole(min(1.0, REFINE_SIDE / min_face))):
            faces += self._detect_in(image, picture, min_face, [*known, *(face.box for face in faces)])
        return faces

    def _detect_in(self, image: np.ndarray, picture: Picture, min_face: float, known: Sequence[Box]) -> list[Face]:
        scale = image.shape[0] / picture.height
        proposals = self._proposals(image, PROPOSAL_SIDE / (min_face * scale))
        proposals = proposals[[not is_among(box, known) for box in (proposals / scale).tolist()]]
        boxes = self._refined(image, proposals) / scale
        faces: list[Face] = []
        for face in sorted(self.follow([(picture, box) for box in boxes.tolist()]), key=lambda face: -face.score):
            if face.score >= OUTPUT_SCORE and not is_among(face.box, [*known, *(kept.box for kept in faces)]):
                faces.append(face)
        return faces

    def follow(self, places: Sequence[tuple[Picture, Box]]) -> list[Face]:
        """Look for one face near each box in its picture. The score is low where there is none."""
        if not places:
            return []
        windows = [square(box) for _, box in places]
        patches = [brightened(picture.crop(square(box), OUTPUT_SIDE, OUTPUT_SIDE)) for picture, box in places]
        outputs = self._output(np.stack(patches))[:, :, 0, 0]
        faces = []
        for (x0, y0, x1, y1), output, score in zip(windows, outputs, _scores(outputs).tolist(), strict=True):
            left, top, right, bottom = (output[:4] * (x1 - x0)).tolist()
            landmarks = output[4:14].reshape(2, 5).T * (x1 - x0) + (x0, y0)
            faces.append(Face((x0 + left, y0 + top, x1 + right, y1 + bottom), landmarks, score))
        return faces

    def _proposals(self, image: np.ndarray, scale: float) -> np.ndarray:
        boxes, scores = [np.empty((0, 4))], [np.empty(0)]
        level = image
        while min(image.shape[:2]) * scale >= PROPOSAL_SIDE:
            level = cv2.resize(level, (round(image.shape[1] * scale), round(image.shape[0] * scale)))
            outputs = self._proposal(level[None])[0].transpose(1, 2, 0)
            scale, level_scale = scale * PYRAMID_STEP, scale
            rows, columns = np.nonzero(outputs[..., -1] - outputs[..., -2] >= PROPOSAL_LOGIT)
            if not len(rows):
                continue
            candidates = outputs[rows, columns]
            candidate_scores = _scores(candidates)
            corners = np.column_stack([columns, rows, columns, rows]) * 2 + [0, 0, PROPOSAL_SIDE, PROPOSAL_SIDE]
            kept = _suppress(corners, candidate_scores, 0.5)
            boxes.append((corners + candidates[:, :4] * PROPOSAL_SIDE)[kept] / level_scale)
            scores.append(candidate_scores[kept])
        joined = np.concatenate(boxes)
        return joined[_suppress(joined, np.concatenate(scores), 0.7)[:MAX_PROPOSALS]]

    def _refined(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        if not len(boxes):
            return boxes
        windows = np.array([square(box) for box in boxes.tolist()])
        outputs = self._refine(np.stack([_patch(image, window) for window in windows.tolist()]))[:, :, 0, 0]
        scores = _scores(outputs)
        moved = (windows + outputs[:, :4] * (windows[:, 2:3] - windows[:, :1]))[scores >= REFINE_SCORE]
        return moved[_suppress(moved, scores[scores >= REFINE_SCORE], 0.6)]


def _scores(outputs: np.ndarray) -> np.ndarray:
    """Take the softmax of the last two channels."""
    return 0.5 + 0.5 * np.tanh((outputs[..., -1] - outputs[..., -2]) / 2)


def _patch(image: np.ndarray, window: Box) -> np.ndarray:
    step = (window[2] - window[0]) / (2 * REFINE_SIDE)
    matrix = np.array([[step, 0, window[0] + step / 2 - 0.5], [0, step, window[1] + step / 2 - 0.5]])
    doubled = cv2.warpAffine(
        image, matrix, (2 * REFINE_SIDE,) * 2, flags=INVERSE_BILINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return cv2.resize(doubled, (REFINE_SIDE, REFINE_SIDE), interpolation=cv2.INTER_AREA)


def _suppress(boxes: np.ndarray, scores: np.ndarray, overlap: float) -> np.ndarray:
    """Return the indices that non-maximum suppression keeps, best first."""
    sized = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return np.asarray(cv2.dnn.NMSBoxes(sized.tolist(), scores.tolist(), 0.0, overlap), dtype=int)
