"""Following each face from frame to frame as a track, and smoothing its crop window over time."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from datamodules.faces.detection import Face, FaceDetector, Sighting, area, iou, is_among
from datamodules.faces.following import follow_through, is_as_expected
from datamodules.faces.mtcnn import MTCNN
from datamodules.faces.settings import FaceSettings
from datamodules.faces.windows import crop_window
from datamodules.video.cuts import CutDetector
from datamodules.video.picture import Box, Picture

KEEP_SCORE = 0.7  # below this the tracker has lost its face
MATCH_IOU = 0.3
LOOK_AHEAD = 8  # frames per batch of the tracker's network, which is three times faster than one by one
SEARCH_EVERY = 8  # frames between detections while someone is missing
REMEMBER_FRAMES = 60  # how long a lost person can come back to their track
FULL_SEARCH_EVERY = 4  # detections; the others skip faces that are much smaller than the tracked ones
COMPARABLE = 0.45  # of the smallest tracked face's height
CLOSER_LOOK = 3  # if nobody is found, look again for faces this many times smaller
SMALLEST_PIXELS = 16
MIN_RUN = 4  # a face that is seen in fewer frames in a row is taken for a false detection
RADIUS = 8  # frames on each side over which the window is smoothed
WEIGHTS = [math.exp(-0.5 * (offset / 3.0) ** 2) for offset in range(RADIUS + 1)]


@dataclass(slots=True)
class _Moment:
    """A recent frame and its faces by track. The picture is dropped once its sightings have been yielded."""

    frame: int
    picture: Picture | None
    faces: dict[int, Face] = field(default_factory=dict)


@dataclass(slots=True)
class _Person:
    """Where a track's face was last seen, in which frame, and how fast it moves."""

    box: Box
    seen: int
    velocity: tuple[float, float] = (0.0, 0.0)

    def expected(self, frame: int) -> Box:
        dx, dy = (speed * min(frame - self.seen, 2 * SEARCH_EVERY) for speed in self.velocity)
        return self.box[0] + dx, self.box[1] + dy, self.box[2] + dx, self.box[3] + dy

    def move(self, box: Box, frame: int) -> None:
        rate = 0.25 / (frame - self.seen)
        dx, dy = ((box[i] + box[i + 2] - self.box[i] - self.box[i + 2]) / 2 for i in (0, 1))
        self.velocity = (0.75 * self.velocity[0] + rate * dx, 0.75 * self.velocity[1] + rate * dy)
        self.box, self.seen = box, frame


class Tracker:
    """Follows the people of one video. It holds a few frames at a time, however long the video is."""

    def __init__(self, settings: FaceSettings, detector: FaceDetector, follower: MTCNN) -> None:
        self._settings, self._detector, self._follower = settings, detector, follower
        self._people: dict[int, _Person] = {}
        self._next_track = 0
        self._coming: deque[tuple[int, Picture]] = deque()
        self._ahead: dict[tuple[int, int], tuple[Box, Face]] = {}
        self._recent: deque[_Moment] = deque(maxlen=2 * RADIUS + 1)
        self._searched = self._searched_fully = self._looked_closer = -math.inf
        self._cuts = CutDetector()

    def run(self, pictures: Iterable[tuple[int, Picture]]) -> Iterator[Sighting]:
        """Turn numbered pictures into sightings, in order of frame."""
        for frame, picture in self._read_ahead(iter(pictures)):
            skipped = bool(self._recent) and frame != self._recent[-1].frame + 1
            cut = self._cuts.is_cut(picture) and not skipped
            if skipped or cut:
                yield from self._release(0)
                self._recent.clear()
                self._searched = self._looked_closer = -math.inf
                # Whoever stands in the same place after a cut may be someone else.
                self._people = {} if cut else {key: _Person(one.box, frame - 1) for key, one in self._people.items()}
            self._step(frame, picture)
            yield from self._release(RADIUS)
        yield from self._release(0)

    def _read_ahead(self, pictures: Iterator[tuple[int, Picture]]) -> Iterator[tuple[int, Picture]]:
        while coming := deque(islice(pictures, LOOK_AHEAD)):
            self._coming = coming
            while coming:
                yield coming.popleft()
            self._ahead.clear()

    def _follow(self, track: int, frame: int, picture: Picture) -> tuple[Box, Face]:
        """Return where a track's face was expected in a frame, and what the network found there."""
        if ready := self._ahead.get((track, frame)):
            if is_as_expected(*ready):
                return ready
            frames = [(frame, picture)]
        else:
            frames = [(frame, picture), *self._coming]
        places = [(picture, self._people[track].expected(number)) for number, picture in frames]
        previous, is_unbroken = self._recent[-2], frames[-1][0] - frame == len(frames) - 1
        assert previous.picture
        step = self._settings.follow_every if is_unbroken else 1
        faces = follow_through(self._follower, (previous.picture, previous.faces[track]), places, step)
        for (number, _), (_, box), face in zip(frames, places, faces, strict=True):
            self._ahead[track, number] = box, face
        return self._ahead[track, frame]

    def _step(self, frame: int, picture: Picture) -> None:
        self._people = {key: one for key, one in self._people.items() if frame - one.seen <= REMEMBER_FRAMES}
        followed = list(self._recent[-1].faces) if self._recent and self._settings.every > 1 else []
        moment = _Moment(frame, picture)
        self._recent.append(moment)
        found = [(track, *self._follow(track, frame, picture)) for track in followed]
        # Where two people cross, the face belongs to the track that expected it there.
        for track, _, face in sorted(found, key=lambda item: -iou(item[1], item[2].box)):
            if _is_new_face(face, moment):
                moment.faces[track] = face
        missing = not moment.faces or len(moment.faces) < len(self._people)
        wait = min(self._settings.every, SEARCH_EVERY) if missing else self._settings.every
        if frame - self._searched >= wait:
            self._search(moment, picture)
        for track, face in moment.faces.items():
            if track in self._people:
                self._people[track].move(face.box, frame)
            else:
                self._people[track] = _Person(face.box, frame)

    def _search(self, moment: _Moment, picture: Picture) -> None:
        self._searched = moment.frame
        min_face = self._settings.min_face * min(picture.width, picture.height)
        closest = max(SMALLEST_PIXELS, min_face / CLOSER_LOOK)
        heights = [one.box[3] - one.box[1] for one in self._people.values()]
        followed = moment.faces and len(moment.faces) == len(self._people)
        if followed and moment.frame - self._searched_fully < FULL_SEARCH_EVERY * self._settings.every:
            min_face = max(min_face, COMPARABLE * min(heights))
        else:
            self._searched_fully = moment.frame
        min_face = max(closest, min([min_face, *(0.8 * height for height in heights)]))
        found = self._detector.detect(picture, min_face, [face.box for face in moment.faces.values()])
        due = moment.frame - self._looked_closer >= max(self._settings.every, REMEMBER_FRAMES)
        if not found and not moment.faces and min_face > closest and due:
            self._looked_closer = moment.frame
            found = self._detector.detect(picture, closest)
        for track, face in self._assign(found, moment):
            moment.faces[track] = face
            if self._settings.every > 1:
                self._trace_back(track, face)

    def _assign(self, found: list[Face], moment: _Moment) -> list[tuple[int, Face]]:
        """Give each face to the lost track that was expected nearest to it, or else to a new track."""
        matches = sorted(
            (-max(iou(one.expected(moment.frame), face.box), 0.9 * iou(one.box, face.box)), track, index)
            for track, one in self._people.items()
            if track not in moment.faces
            for index, face in enumerate(found)
        )
        tracks: dict[int, int] = {}
        for closeness, track, index in matches:
            if -closeness >= MATCH_IOU and index not in tracks and track not in tracks.values():
                tracks[index] = track
        for index in sorted(set(range(len(found))) - set(tracks), key=lambda index: -area(found[index].box)):
            tracks[index] = self._next_track
            self._next_track += 1
        return [(track, found[index]) for index, track in tracks.items()]

    def _trace_back(self, track: int, face: Face) -> None:
        """Follow a newly found face backwards through the frames that are still held.

        The keyframe is included, so that every box of a track comes from one network whatever the detector.
        """
        for moment in reversed(self._recent):
            if moment.picture is None or (track in moment.faces and moment is not self._recent[-1]):
                return
            (face,) = self._follower.follow([(moment.picture, face.box)])
            if not _is_new_face(face, moment, track):
                return
            moment.faces[track] = face

    def _release(self, hold: int) -> Iterator[Sighting]:
        """Yield the sightings of all but the newest `hold` frames."""
        moments = list(self._recent)
        for index in range(len(moments) - hold):
            moment = moments[index]
            if moment.picture is None:
                continue
            for track, face in sorted(moment.faces.items()):
                run = _run_around(moments, index, track)
                if len(run) >= min(MIN_RUN, len(moments)):
                    yield Sighting(moment.frame, moment.picture, track, face, *_smoothed_window(run, self._settings))
            moment.picture = None


def _is_new_face(face: Face, moment: _Moment, track: int = -1) -> bool:
    """Say whether the tracker's answer is a face, and not one that another track has already."""
    others = (known.box for key, known in moment.faces.items() if key != track)
    return face.score >= KEEP_SCORE and area(face.box) > 0 and not is_among(face.box, others)


def _run_around(moments: list[_Moment], index: int, track: int) -> list[tuple[float, Face]]:
    """Collect a track's faces in the frames before and after one, up to the first gap, each with its weight."""
    run = [(WEIGHTS[0], moments[index].faces[track])]
    for side in (moments[:index][::-1], moments[index + 1 :]):
        for weight, moment in zip(WEIGHTS[1:], side, strict=False):
            if track not in moment.faces:
                break
            run.append((weight, moment.faces[track]))
    return run


def _smoothed_window(run: list[tuple[float, Face]], settings: FaceSettings) -> tuple[Box, float]:
    weights, faces = zip(*run, strict=True)
    total_weight, coordinates = sum(weights), zip(*[face.box for face in faces], strict=True)
    x0, y0, x1, y1 = (math.sumprod(weights, values) / total_weight for values in coordinates)
    landmarks = faces[0].landmarks
    if settings.align:
        landmarks = np.average([face.landmarks for face in faces], axis=0, weights=weights)
    return crop_window((x0, y0, x1, y1), landmarks, settings)
