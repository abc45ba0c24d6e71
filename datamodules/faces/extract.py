"""Turning one video, folder of frames or image into rows of the store, in one pass over its pictures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.faces.detection import Face, FaceDetector, Sighting, square
from datamodules.faces.framing import GivenCrops
from datamodules.faces.settings import FaceSettings
from datamodules.faces.store import StoreWriter, encode, store_writer
from datamodules.faces.summary import SURE_SCORE, Status, Summary, Track
from datamodules.video.degrade import BY_IMAGE, degraded
from datamodules.video.picture import Picture
from datamodules.video.reader import UnreadableVideo, spread
from datamodules.video.still import ASSUMED_FRAME_RATE, EncodedImage, ImageReader, Reader, open_pictures

LARGEST_UNCHANGED = 2  # times `faces.size`. A larger given crop is scaled down, or every epoch would pay for its size.

type Pictures = Iterable[tuple[int, Picture]]  # each with its frame number
type Row = dict[str, Any]


def _face_finder(settings: FaceSettings, device: str) -> Callable[[Pictures, bool], Iterator[Sighting]]:
    # Whole frames and given crops need none of these.
    from datamodules.faces.largest import largest_in_each, largest_of_tracks
    from datamodules.faces.mtcnn import MTCNN
    from datamodules.faces.tracking import Tracker

    follower = MTCNN(device)
    detector: FaceDetector = follower
    if settings.detector == "retinaface":
        from datamodules.faces.retinaface import RetinaFace  # It imports torch.

        detector = RetinaFace(device)

    def find(pictures: Pictures, scattered: bool) -> Iterator[Sighting]:
        if settings.select == "largest" and scattered:
            return largest_in_each(pictures, settings, detector, follower)
        sightings = Tracker(settings, detector, follower).run(pictures)
        return largest_of_tracks(sightings) if settings.select == "largest" else sightings

    return find


class Extractor:
    """Holds the networks, and writes store files. With `given`, the pictures are face crops already."""

    def __init__(self, settings: FaceSettings, device: str = "cpu", given: GivenCrops | None = None) -> None:
        self.settings, self._given = settings, given
        self._find = None if settings.whole or given else _face_finder(settings, device)

    def extract(self, video: Path, file: Path, threads: int = 1) -> Summary:
        """Write a video's faces to `file`. A bad video gets a status, not an exception."""
        with store_writer(file) as writer:
            summary = self._write(video, writer, threads)
            writer.finish(summary)
        return summary

    def extract_images(self, images: Mapping[str, Path], file: Path) -> dict[str, Summary]:
        """Write the faces of many images, given by digest, to one file."""
        written = {}
        with store_writer(file) as writer:
            for digest, image in images.items():
                start, summary = writer.rows, self._write(image, writer, 1)
                written[digest] = start, writer.rows, summary
            writer.finish_images(written)
        return {digest: summary for digest, (_, _, summary) in written.items()}

    def _write(self, video: Path, writer: StoreWriter, threads: int) -> Summary:
        tally = _Tally()
        try:
            with open_pictures(video, threads) as reader:
                for row in self._rows(reader, tally):
                    writer.add(**row | {"track": tally.add(row)})
                return tally.summary(reader)
        except UnreadableVideo as error:
            return Summary("unreadable", str(error))

    def _rows(self, reader: Reader, tally: "_Tally") -> Iterator[Row]:
        settings, given = self.settings, self._given
        if given and isinstance(reader, ImageReader) and not (given.window or settings.degradation or settings.windows):
            for frame, image in reader.images(settings.frames, LARGEST_UNCHANGED * settings.size):
                tally.searched += 1
                if isinstance(image, EncodedImage):
                    yield self._unchanged_row(frame, image, given)
                else:
                    yield self._row(self._undetected(frame, Picture.of(image, frame / ASSUMED_FRAME_RATE)))
            return
        pictures = tally.counting(self._pictures(reader, tally))
        if self._find:
            yield from map(self._row, self._find(pictures, bool(settings.frames) or reader.has_gaps))
        else:
            yield from (self._row(self._undetected(frame, picture)) for frame, picture in pictures)

    def _pictures(self, reader: Reader, tally: "_Tally") -> Pictures:
        """Yield the pictures that the settings ask for, degraded if they say so."""
        settings = self.settings
        pictures = _degraded(reader, settings, tally) if settings.degradation else reader.numbered(settings.frames)
        count, length = settings.windows, settings.window_frames
        if not count or count * length >= reader.header.frames:
            return pictures
        starts = ((np.arange(count) + 0.5) * reader.header.frames / count - length / 2).astype(int)
        return (one for place, one in enumerate(pictures) if ((starts <= place) & (place < starts + length)).any())

    def _undetected(self, frame: int, picture: Picture) -> Sighting:
        """Take a whole frame, or a given crop, as the face."""
        whole = (0, 0, picture.width, picture.height)
        if not self._given:
            return Sighting(frame, picture, 0, Face(whole, np.zeros((5, 2)), 1.0), whole)
        box, landmarks, window = self._given.in_pixels(square(whole))
        return Sighting(frame, picture, 0, Face(box, landmarks, 1.0), window)

    def _row(self, sighting: Sighting) -> Row:
        picture, face, settings = sighting.picture, sighting.face, self.settings
        if settings.align and self._find:
            crop = picture.turned_crop(sighting.window, sighting.angle, settings.size)
        else:
            crop = picture.crop(sighting.window, *settings.shape[::-1])
        return {
            "frame": sighting.frame,
            "time": picture.time,
            "track": sighting.track,
            "box": face.box,
            "window": sighting.window,
            "angle": sighting.angle,
            "landmarks": face.landmarks,
            "score": face.score,
            "scale": 1.0,
            "crop": encode(crop, settings),
        }

    def _unchanged_row(self, frame: int, image: EncodedImage, given: GivenCrops) -> Row:
        """Store a given crop's own bytes. Coding it again would cost time and add a second compression."""
        box, landmarks, window = given.in_pixels((0, 0, image.side, image.side))
        row = {"frame": frame, "time": frame / ASSUMED_FRAME_RATE, "track": 0, "box": box, "window": window, "angle": 0}
        scale = image.side / self.settings.size
        return row | {"landmarks": landmarks, "score": 1.0, "scale": scale, "crop": bytes(image)}


def _degraded(reader: Reader, settings: FaceSettings, tally: "_Tally") -> Iterator[tuple[int, Picture]]:
    assert settings.degradation
    kind = settings.degradation[0]
    # Video coding and dropping frames act on the whole stream. The other kinds need only the frames that are kept.
    pictures = reader.numbered(settings.frames if kind in BY_IMAGE else 0)
    chosen = None
    if settings.frames and kind not in BY_IMAGE:
        total = reader.count()
        if kind == "dropped_frames":
            total = sum(1 for _ in degraded([(0, np.empty(0))] * total, settings.degradation))
        chosen = set(spread(total, settings.frames))
    frames = degraded((((frame, one.time), one.whole()) for frame, one in pictures), settings.degradation)
    for place, ((frame, time), image) in enumerate(frames):
        if kind == "dropped_frames":
            # As in a file that was written without them, the frames that are left become neighbours.
            frame, tally.frames_left = frame if reader.has_gaps else place, place + 1
        if chosen is None or place in chosen:
            yield frame, Picture.of(image, time)


class _Tally:
    """Collects a video's summary from its rows."""

    def __init__(self) -> None:
        self.searched = self.frames_left = 0
        self._frames_with_face = 0
        self._last_frame = -1
        self._ids: dict[int, int] = {}
        self._runs: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._sure_runs: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._heights: dict[int, float] = defaultdict(float)

    def counting(self, pictures: Pictures) -> Pictures:
        for picture in pictures:
            self.searched += 1
            yield picture

    def add(self, row: Row) -> int:
        """Count a row, and return its track's stored id. Unlike the tracker's ids, these leave no number out."""
        frame, track = row["frame"], self._ids.setdefault(row["track"], len(self._ids))
        self._frames_with_face += frame != self._last_frame
        self._last_frame = frame
        _extend(self._runs[track], frame)
        if row["score"] >= SURE_SCORE:
            _extend(self._sure_runs[track], frame)
        self._heights[track] += row["box"][3] - row["box"][1]
        return track

    def summary(self, reader: Reader) -> Summary:
        tracks = tuple(
            Track(
                track,
                tuple(runs),
                round(self._heights[track] / sum(stop - start for start, stop in runs), 1),
                tuple(self._sure_runs[track]),
            )
            for track, runs in self._runs.items()
        )
        frames = self.frames_left or reader.frames
        status: Status = "ok"
        reason = reader.damage
        if reason:
            status = "truncated"
        elif not tracks:
            status, reason = "no_face", "no face was found"
        elif frames < 2 and not isinstance(reader, ImageReader):
            status, reason = "too_short", "it has only one frame"
        return Summary(status, reason, frames, self._frames_with_face, tracks, reader.frame_rate, self.searched)


def _extend(runs: list[tuple[int, int]], frame: int) -> None:
    start = runs.pop()[0] if runs and runs[-1][1] == frame else frame
    runs.append((start, frame + 1))
