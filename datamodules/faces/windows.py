"""Placing the crop window on a face: round its box, or aligned by its five landmarks."""

import cmath

import numpy as np

from datamodules.faces.settings import FaceSettings
from datamodules.video.picture import Box

# Where ArcFace (Deng et al. 2019) puts the eyes, the nose and the mouth's corners in a 112 px crop.
ARCFACE_POINTS = (38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j)
# DeepfakeBench counts from the first pixel's centre, and we from its corner: half a pixel of its 256, at margin 1.3.
HALF_PIXEL = (0.5 + 0.5j) * 1.3 / 256
# The points as x + iy from the window's centre, in sides of the window at margin 1.
TEMPLATE = np.array(ARCFACE_POINTS) / 112 - (0.5 + 0.5j) + HALF_PIXEL


def face_frame(box: Box, landmarks: np.ndarray, align: bool) -> tuple[complex, complex]:
    """Return the centre of a face's window at margin 1, and the vector along its top edge, each as x + iy."""
    if not align:
        x0, y0, x1, y1 = box
        return complex(x0 + x1, y0 + y1) / 2, complex(max(x1 - x0, y1 - y0))
    # With complex numbers, the least-squares turn and scale from the landmarks to the template is one division.
    points = landmarks[:, 0] + 1j * landmarks[:, 1]
    centred = points - points.mean()
    edge = np.vdot(centred, centred) / np.vdot(centred, TEMPLATE)
    return complex(points.mean() - TEMPLATE.mean() * edge), complex(edge)


def placed(centre: complex, edge: complex, settings: FaceSettings) -> tuple[Box, float]:
    """Apply the margin and the shift. Return the square, and the angle by which it is turned about its centre."""
    centre += complex(*settings.shift) * edge
    half = abs(edge) * settings.margin / 2
    return (centre.real - half, centre.imag - half, centre.real + half, centre.imag + half), cmath.phase(edge)


def crop_window(box: Box, landmarks: np.ndarray, settings: FaceSettings) -> tuple[Box, float]:
    return placed(*face_frame(box, landmarks, settings.align), settings)
