"""How a corpus of face crops frames its faces, and how that is matched with other corpora.

A model that was trained on tight crops has never seen hair or background, and one that was trained on wide crops
expects them. So the face is located in a sample of the crops, and the typical result stands for the whole corpus.
"""

import cmath
import heapq
import json
import math
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.cache import Cache, write_text
from datamodules.corpora.index import Index
from datamodules.errors import DataError
from datamodules.faces.settings import MARGINS, FaceSettings
from datamodules.video.files import signature
from datamodules.workers import Workers

if TYPE_CHECKING:
    import numpy as np

    from datamodules.video.picture import Box

FRAMING_VERSION = 1
SAMPLED = 200  # crops
SAMPLED_SIDE = 96  # px
# Smaller differences are within the spread between faces, and not worth resampling every crop for.
SAME_ZOOM, SAME_PLACE = 0.1, 0.06
SPREAD = 1.5  # how far one face may lie from its corpus's median, in those limits
ALIGNED_TILT, ALIGNED_SPREAD = math.radians(2.5), 0.015  # the median deviations that aligned crops stay within
FEWEST_TO_CALL_ALIGNED = 8

type Square = tuple[float, float, float]  # its centre's x and y, and its side


@dataclass(frozen=True)
class GivenCrops:
    """How the pictures of a cropped corpus are stored. All values are fractions of the picture, padded to a square.

    Attributes:
        box, landmarks: Those of the corpus's typical face, as none is detected. Landmarks are x and y in turn.
        window: The part to store, if it is not the whole picture.
    """

    box: "Box" = (0.2, 0.12, 0.8, 0.88)
    landmarks: tuple[float, ...] = (0.36, 0.42, 0.64, 0.42, 0.5, 0.56, 0.38, 0.7, 0.62, 0.7)
    window: "Box | None" = None

    def in_pixels(self, picture: "Box") -> tuple["Box", "np.ndarray", "Box"]:
        """Return the box, the [5, 2] landmarks and the window within a square."""
        import numpy as np

        fractions = np.array([*self.box, *(self.window or (0, 0, 1, 1)), *self.landmarks]).reshape(-1, 2)
        points = fractions * (picture[2] - picture[0]) + picture[:2]
        x0, y0, x1, y1, left, top, right, bottom = points[:4].ravel().tolist()
        return (x0, y0, x1, y1), points[4:], (left, top, right, bottom)


@dataclass(frozen=True)
class Framing:
    """Where the typical face lies in a corpus's crops, in fractions of a crop.

    Attributes:
        by_box, by_landmarks: Our own window for that face at margin 1, without and with `faces.align`.
        faces: How many faces it was measured on.
        aligned: Whether the faces are level and in one place, as aligned crops are.
    """

    box: "Box"
    landmarks: tuple[float, ...]
    by_box: Square
    by_landmarks: Square
    faces: int
    aligned: bool

    def settings(self, faces: FaceSettings) -> FaceSettings:
        """Return the settings that cut faces out of videos with this framing."""
        x, y, side = self.by_landmarks if self.aligned else self.by_box
        margin = round(min(max(1 / side, MARGINS[0]), MARGINS[1]), 2)
        across, down = (round(min(max((0.5 - place) / side, -1), 1), 2) for place in (x, y))
        return replace(faces, align=self.aligned, margin=margin, shift=(across, down))

    def window(self, faces: FaceSettings) -> "Box | None":
        """Return the part of a crop that these settings would have cut, or None if that is about the whole crop."""
        x, y, side = self.by_landmarks if faces.align else self.by_box
        x, y, half = x + faces.shift[0] * side, y + faces.shift[1] * side, side * faces.margin / 2
        slack = 1 + SPREAD / math.sqrt(self.faces)
        if abs(math.log(2 * half)) < SAME_ZOOM * slack and math.hypot(x - 0.5, y - 0.5) < SAME_PLACE * slack:
            return None
        return round(x - half, 3), round(y - half, 3), round(x + half, 3), round(y + half, 3)


def given_crops(index: Index, framing: Framing | None, faces: FaceSettings) -> tuple[GivenCrops, str]:
    """Decide how a cropped corpus is stored under some settings, and say what a reader of the results should know."""
    if framing is None:
        return GivenCrops(), f"No face was found in a sample of {index.name}'s crops, so they are used as they are."
    notes = []
    if window := framing.window(faces):
        side = window[2] - window[0]
        change = f"padded to {side:.2f} of their size by repeating their edges" if side > 1 else f"cut to {side:.0%}"
        notes.append(f"The crops of {index.name} are framed unlike this run's, so they are {change}.")
    if faces.align != framing.aligned:
        theirs, ours = ("not aligned", "are") if faces.align else ("aligned", "are not")
        notes.append(f"The crops of {index.name} are {theirs}, and this run's {ours}. That cannot be undone.")
    return GivenCrops(framing.box, framing.landmarks, window), " ".join(notes)


def framing_file(index: Index, cache: Cache) -> tuple[Path, list[Path]]:
    """Return the file that holds a corpus's framing once it is measured, and the sample that it is measured on."""
    # A choice by the hash of the path depends on no split, and seldom changes when files are added.
    paths = {video.path for video in index.videos}
    sample, states = [], []
    for path in heapq.nsmallest(SAMPLED, paths, lambda path: (zlib.crc32(ascii(path).encode()), path)):
        with suppress(OSError):
            states.append(signature(index.root / path))
            sample.append(index.root / path)
    return cache.folder("faces", FRAMING_VERSION, "framing", states) / "framing.json", sample


def framing_of(index: Index, cache: Cache, workers: Workers) -> Framing | None:
    """Return the framing of a corpus of crops, or None if no face is found in its sample."""
    file, sample = framing_file(index, cache)
    with suppress(OSError, ValueError):
        return _from_json(json.loads(file.read_bytes()))
    ((_, measured),) = workers.map(_measure_as_json, [sample], 1)
    if measured is None:
        raise DataError(f"a crop of {index.name} crashed the process that measured their framing. Run again.")
    write_text(file, measured)
    return _from_json(json.loads(measured))


def _from_json(fields: dict[str, Any] | None) -> Framing | None:
    if fields is None:
        return None
    *places, faces, aligned = fields.values()
    box, landmarks, by_box, by_landmarks = map(tuple, places)
    return Framing(box, landmarks, by_box, by_landmarks, faces, aligned)


def _measure_as_json(sample: Sequence[Path]) -> str:
    framing = measure(sample)
    return json.dumps(framing and asdict(framing))


def measure(sample: Sequence[Path]) -> Framing | None:
    """Find the largest face in some images, videos or folders of frames, and take the median of where it lies."""
    import numpy as np

    from datamodules.faces.detection import area, square
    from datamodules.faces.mtcnn import MTCNN
    from datamodules.faces.windows import face_frame
    from datamodules.video.picture import Picture
    from datamodules.video.reader import UnreadableVideo
    from datamodules.video.still import open_pictures

    network, faces = MTCNN(), []
    for path in sample:
        with suppress(UnreadableVideo), open_pictures(path) as reader:
            for _, picture in reader.numbered(max(1, SAMPLED // 4 // len(sample))):
                # The detector needs room round a tight crop, so the crop becomes the middle half of the picture.
                padded = square((0, 0, picture.width, picture.height), 2)
                small = Picture.of(picture.crop(padded, 2 * SAMPLED_SIDE, 2 * SAMPLED_SIDE), 0)
                if found := network.detect(small, SAMPLED_SIDE / 4):
                    faces += network.follow([(small, max(found, key=lambda face: area(face.box)).box)])
    if not faces:
        return None
    boxes = np.array([face.box for face in faces]) / SAMPLED_SIDE - 0.5
    landmarks = np.array([face.landmarks for face in faces]) / SAMPLED_SIDE - 0.5

    def windows(align: bool) -> np.ndarray:
        frames = (face_frame(box, points, align) for box, points in zip(boxes, landmarks, strict=True))
        return np.array([(centre.real, centre.imag, *cmath.polar(edge)) for centre, edge in frames])

    def typical(values: np.ndarray) -> Any:
        return tuple(np.median(values, axis=0).round(3).ravel().tolist())

    by_box, by_landmarks = windows(False), windows(True)
    deviations = np.median(np.abs(by_landmarks - np.median(by_landmarks, axis=0)), axis=0)
    steady = deviations[3] < ALIGNED_TILT and max(deviations[:2]) < ALIGNED_SPREAD
    aligned = bool(steady and len(faces) >= FEWEST_TO_CALL_ALIGNED)
    return Framing(
        typical(boxes), typical(landmarks), typical(by_box[:, :3]), typical(by_landmarks[:, :3]), len(faces), aligned
    )
