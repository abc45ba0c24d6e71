"""What is known of a video's faces without opening its store file."""

from dataclasses import dataclass
from typing import Any, Literal, Self

# Raise this whenever the same video and settings would give other rows. See `older_stores` for what is then reused.
STORE_VERSION = 2
MINOR_LENGTH = 0.25
MINOR_SIZE = 0.5
SURE_SCORE = 0.95

Runs = tuple[tuple[int, int], ...]
Status = Literal["ok", "no_face", "too_short", "truncated", "unreadable"]


@dataclass(frozen=True, slots=True)
class Track:
    """One face, followed through one shot.

    Attributes:
        runs: The stretches of consecutive frames that it is in, each as (first, past the last).
        size: Its box's mean height in pixels.
        sure_runs: The runs in which the detector's confidence is `SURE_SCORE` or more.
    """

    id: int
    runs: Runs
    size: float
    sure_runs: Runs = ()

    @property
    def length(self) -> int:
        return sum(stop - start for start, stop in self.runs)

    @property
    def longest_run(self) -> int:
        return max(stop - start for start, stop in self.runs)

    def frames_shared_with(self, other: "Track") -> int:
        return sum(max(0, min(b, d) - max(a, c)) for a, b in self.runs for c, d in other.runs)


@dataclass(frozen=True, slots=True)
class Summary:
    """A video's status and tracks.

    Attributes:
        frames: How many frames the video has, or how many images the folder has.
        frames_searched: How many of them faces were looked for in. `faces.frames` and `faces.windows` make it fewer.
        frame_rate: Frames per second. It is 0 where that is not known, as for images and folders of frames.
    """

    status: Status
    reason: str = ""
    frames: int = 0
    frames_with_face: int = 0
    tracks: tuple[Track, ...] = ()
    frame_rate: float = 0.0
    frames_searched: int = 0

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        tracks = tuple(
            Track(one["id"], tuple(map(tuple, one["runs"])), one["size"], tuple(map(tuple, one["sure_runs"])))
            for one in fields["tracks"]
        )
        return cls(**dict[str, Any](fields, tracks=tracks))

    def as_dict(self) -> dict[str, Any]:
        """Return the fields for JSON. `dataclasses.asdict` copies every number, which is ten times slower."""
        return _fields(self) | {"tracks": [_fields(track) for track in self.tracks]}

    def major_tracks(self) -> list[Track]:
        """Return the main track, then those that are neither far shorter nor far smaller than it."""
        tracks = sorted(self.tracks, key=lambda track: -track.length * track.size)
        return [
            track
            for track in tracks
            if track.length >= MINOR_LENGTH * tracks[0].length and track.size >= MINOR_SIZE * tracks[0].size
        ]

    def shows_several_people(self) -> bool:
        """Say whether a second major track shares frames with the main one. Later shots may show the same person."""
        tracks = self.major_tracks()
        return any(other.frames_shared_with(tracks[0]) >= MINOR_LENGTH * other.length for other in tracks[1:])


def _fields(record: Track | Summary) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}
