"""Drawing each face's box, number and heat map into the frames of a video."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import ImageColor

from datamodules.faces.prepare import Clip
from datamodules.video.still import open_pictures
from lightning_app.findings import Result
from models.explain import Explanation

MIN_SIDE, MAX_SIDE = 480, 960  # of a frame's longer side
LABEL_HEIGHT = 0.035  # as a share of the longer side, so that it stays legible when a portrait video is scaled to fit
OPACITY = 0.6
TIME_BASE = Fraction(1, 1000)
FONT = cv2.FONT_HERSHEY_SIMPLEX
# White text can be read on all of these.
COLOURS = ("#1f6fb4", "#d95f02", "#1b8a3c", "#c2258f", "#7048c8", "#008b9a", "#8c564b", "#c62828", "#7d7d00")
NOT_SCORED_COLOUR = "#6e6e6e"


@dataclass(frozen=True)
class Moment:
    """An explained sample. `inputs` are its [H, W, 3] images as the model saw them, where they were kept."""

    frame: int
    score: float
    explanation: Explanation
    inputs: Sequence[np.ndarray] | np.ndarray


def track_colour(track: Result) -> str:
    """Give the one colour of a track's box, its line in the timeline and its row on the web page."""
    return COLOURS[track["track"] % len(COLOURS)] if "score" in track else NOT_SCORED_COLOUR


def with_heat(image: np.ndarray, moment: Moment) -> np.ndarray:
    """Lay a heat map over an image. Even a real face's map has a peak, so the map fades with the score."""
    heat = moment.explanation.heat.numpy()
    heat = cv2.resize(heat / max(heat.max(), 1e-12), image.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    colours = cv2.applyColorMap((128 + heat * 127).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    weight = (heat * OPACITY * moment.score).astype(np.float32)
    return cv2.blendLinear(image, np.ascontiguousarray(colours), 1 - weight, weight)


class Annotator:
    """Draws a file's result into its frames. `moments` has the explained samples of each scored track."""

    def __init__(self, clip: Clip, result: Result, moments: dict[int, list[Moment]]) -> None:
        self._path, self._moments, self._whole = clip.index.root / clip.video.path, moments, result["whole_frames"]
        self._tracks = {track["track"]: track for track in (*result["tracks"], *result["not_scored"])}
        table = clip.faces().table
        self._frames, self._ids = table["frame"].to_numpy(), table["track"].to_numpy()
        self._windows = table["window"].combine_chunks().flatten().to_numpy().reshape(-1, 4)

    def first_frame(self) -> np.ndarray:
        return next(self._annotated())[1]

    def write_video(self, file: Path, keep: int) -> np.ndarray:
        """Write the video without sound, and return frame number `keep` of it."""
        with av.open(str(file), "w", format="mp4") as output:
            stream = output.add_stream("libx264", rate=30, options={"preset": "veryfast", "crf": "23"})
            stream.codec_context.time_base, timestamp = TIME_BASE, -1
            for number, (time, image) in enumerate(self._annotated()):
                if number == 0:
                    stream.codec_context.height, stream.codec_context.width = image.shape[:2]
                if number <= keep:
                    kept = image
                frame = av.VideoFrame.from_ndarray(image, format="rgb24")
                frame.pts = timestamp = max(timestamp + 1, round(time / TIME_BASE))
                frame.time_base = TIME_BASE
                output.mux(stream.encode(frame))
            output.mux(stream.encode(None))
        return kept

    def _annotated(self) -> Iterator[tuple[float, np.ndarray]]:
        with open_pictures(self._path) as reader:
            for frame, picture in enumerate(reader):
                if frame == 0:
                    longer = max(picture.width, picture.height)
                    scale = min(max(longer, MIN_SIDE), MAX_SIDE) / longer
                    width, height = (max(2, round(side * scale / 2) * 2) for side in (picture.width, picture.height))
                image = picture.crop((0, 0, picture.width, picture.height), width, height)
                rows = range(*self._frames.searchsorted([frame, frame + 1]))
                boxes = {int(self._ids[row]): (self._windows[row] * scale).round().astype(int).tolist() for row in rows}
                for track, box in boxes.items():
                    if track in self._moments:
                        _draw_heat(image, box, min(self._moments[track], key=lambda one: abs(one.frame - frame)))
                for track, box in {} if self._whole else boxes.items():
                    _draw_box(image, box, self._tracks[track])
                yield picture.time, image


def _draw_heat(image: np.ndarray, box: list[int], moment: Moment) -> None:
    x0, y0, x1, y1 = box
    left, top, right, bottom = max(x0, 0), max(y0, 0), min(x1, image.shape[1]), min(y1, image.shape[0])
    if left < right and top < bottom:
        # The box may reach past the picture's edge, and the heat map with it.
        borders = (top - y0, y1 - bottom, left - x0, x1 - right)
        padded = cv2.copyMakeBorder(image[top:bottom, left:right], *borders, cv2.BORDER_CONSTANT)
        image[top:bottom, left:right] = with_heat(padded, moment)[top - y0 : bottom - y0, left - x0 : right - x0]


def _draw_box(image: np.ndarray, box: list[int], track: Result) -> None:
    """Draw a box with the track's number, and also its score where that fits above the box."""
    x0, y0, x1, y1 = box
    colour, height = ImageColor.getrgb(track_colour(track)), round(LABEL_HEIGHT * max(image.shape[:2]))
    thickness, padding = max(2, height // 9), height // 4
    scale = cv2.getFontScaleFromHeight(FONT, height, thickness)

    def width(text: str) -> int:
        return cv2.getTextSize(text, FONT, scale, thickness)[0][0] + 2 * padding

    text = f"{track['track']}: {track['score']:.2f}" if "score" in track else f"{track['track']}: not scored"
    if width(text) > x1 - x0:
        text = str(track["track"])
    left, bottom = max(0, min(x0, image.shape[1] - width(text))), max(y0, height + 2 * padding)
    cv2.rectangle(image, (x0, y0), (x1, y1), colour, thickness)
    cv2.rectangle(image, (left, bottom - height - 2 * padding), (left + width(text), bottom), colour, cv2.FILLED)
    cv2.putText(image, text, (left + padding, bottom - padding), FONT, scale, (255, 255, 255), thickness, cv2.LINE_AA)
