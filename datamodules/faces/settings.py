"""The settings that determine a video's stored faces."""

from dataclasses import dataclass, replace
from typing import Literal

from datamodules.errors import DataError
from datamodules.video.levels import Degradation

MAX_SIZE = 4096
MARGINS = (0.5, 4)

Size = int | tuple[int, int]


@dataclass(frozen=True)
class FaceSettings:
    """How faces are found, cropped and stored.

    Attributes:
        detector: The face detector.
        every: Run the detector on every so many frames, and track the faces in between. 1 uses no tracker.
        min_face: The smallest face to look for, as a fraction of the picture's shorter side.
        margin: The crop's side, as a multiple of the box's longer side.
        size: The stored crop's side in pixels. It is resized to the model's input size as it is read.
        lossless: Store PNG instead of JPEG.
        windows: Keep only this many evenly spread stretches of each video. 0 keeps every frame.
        window_frames: The length of each stretch.
        whole: Look for no faces, and store whole frames resized to this height and width.
        degradation: What is done to the video before faces are looked for.
        frames: Keep only this many evenly spread frames of each video. 0 keeps every frame.
        select: Keep all faces of a frame, or only the largest.
        align: Turn and scale each face so that its five landmarks fit a template. `margin` widens the template.
        shift: Move the crop right and down, by these shares of its side at margin 1.
        follow_every: Run the tracker's network on every so many frames while a face is steady, and interpolate between.
        quality: The JPEG quality. Below 95, colour is stored at half the resolution, as it is in video.
    """

    detector: Literal["mtcnn", "retinaface"] = "mtcnn"
    every: int = 30
    min_face: float = 0.08
    margin: float = 1.3
    size: int = 256
    lossless: bool = False
    windows: int = 0
    window_frames: int = 64
    whole: tuple[int, int] | None = None
    degradation: Degradation | None = None
    frames: int = 0
    select: Literal["all", "largest"] = "all"
    align: bool = False
    shift: tuple[float, float] = (0.0, 0.0)
    follow_every: int = 4
    quality: int = 92

    def __post_init__(self) -> None:
        bounds = {
            "every": (1, 10_000),
            "min_face": (0.01, 1),
            "margin": MARGINS,
            "size": (16, MAX_SIZE),
            "windows": (0, 10_000),
            "window_frames": (2, 100_000),
            "frames": (0, 100_000),
            "follow_every": (1, 8),
            "quality": (1, 100),
        }
        for name, (low, high) in bounds.items():
            if not low <= getattr(self, name) <= high:
                raise DataError(f"faces.{name} must be from {low} to {high}, not {getattr(self, name)}.")
        if not all(-1 <= share <= 1 for share in self.shift):
            raise DataError(f"faces.shift must be two shares from -1 to 1, as in [0,0.1], not {list(self.shift)}.")
        if self.select not in ("all", "largest"):
            raise DataError(f"faces.select must be all or largest, not {self.select}.")
        if self.frames and self.windows:
            raise DataError("faces.frames and faces.windows both choose the frames to keep. Set one of them to 0.")

    @property
    def shape(self) -> tuple[int, int]:
        """The stored images' height and width."""
        return self.whole or (self.size, self.size)

    @property
    def has_full_colour(self) -> bool:
        """Whether a JPEG's colour is stored at the resolution of its brightness."""
        return self.quality >= 95

    def for_input(self, size: Size, whole: bool = False) -> "FaceSettings":
        """Check a model's input size. Whole frames are stored at that size, but one store of crops serves all sizes."""
        shape = (size, size) if isinstance(size, int) else (size[0], size[1])
        if not 8 <= min(shape) <= max(shape) <= MAX_SIZE or not (whole or isinstance(size, int)):
            raise DataError(
                f"samples.size must be from 8 to {MAX_SIZE}, or for whole frames [height,width], not {size}."
            )
        return replace(self, whole=shape) if whole else self
