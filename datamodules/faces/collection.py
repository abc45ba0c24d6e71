"""The prepared videos that one run trains and tests on, with no video in two splits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from datamodules.cache import Cache, fingerprint
from datamodules.corpora.index import SPLITS, Index, Split, Video
from datamodules.faces.prepare import Clip, PrepareOptions, framed_like, prepare
from datamodules.faces.settings import FaceSettings
from datamodules.progress import some
from datamodules.workers import Workers


def source_keys(index: Index, video: Video) -> list[str]:
    """Name a video's sources so that the names can be compared between corpora."""
    return [f"{index.namespace}:{source}" for source in video.sources]


def leak_keys(clip: Clip) -> list[str]:
    """Return the keys that two clips of different splits must not share: their sources, and their content's hash."""
    return source_keys(clip.index, clip.video) + [clip.digest] * (clip.summary.status != "unreadable")


def data_hash(clips: Iterable[Clip]) -> str:
    return fingerprint([(clip.video.path, clip.video.label, clip.video.split, clip.digest) for clip in clips])


class Collection:
    """The clips of one or more corpora by split. Only the first corpus gives test videos.

    A copy of a file, or a video that two corpora share, can lie in two splits. Then test keeps it before validation,
    and validation before training. The other split loses the video's whole group.

    Attributes:
        faces: The settings that the clips were prepared with, which test clips need too. They differ from those given
            if the first corpus holds face crops, because other faces are then cut with the same framing.
        leaks: The clips that were left out.
    """

    def __init__(
        self,
        indexes: Sequence[Index],
        faces: FaceSettings,
        cache: Cache,
        machine: PrepareOptions | None = None,
        workers: Workers | None = None,
    ) -> None:
        given = faces
        self.faces = faces = framed_like(indexes[0], given, cache, workers)
        clips = prepare(indexes[0], faces, cache, machine, workers=workers)
        self.leaky = indexes[0].mode == "frames"
        for index in indexes[1:]:
            clips += prepare(index, faces, cache, machine, index.of("train", "val"), workers)
        self.framing_notes = framing_notes(clips)
        if faces != given:
            self.framing_notes.append(
                f"This run takes its framing from the crops of {indexes[0].name}, so faces in videos are cut with "
                f"faces.margin={faces.margin}, faces.shift={list(faces.shift)} and "
                f"faces.align={str(faces.align).lower()}."
            )
        self.clips: dict[Split, list[Clip]] = {}
        self.leaks: list[Clip] = []
        held_out = {
            index: {key for video in index.of("test") for key in source_keys(index, video)} if number else set()
            for number, index in enumerate(indexes)
        }
        for split in reversed(SPLITS):
            own = [clip for clip in clips if clip.video.split == split]
            tainted = {_group(clip) for clip in own if split != "test" and _overlaps(clip, held_out)}
            self.clips[split] = [clip for clip in own if _group(clip) not in tainted]
            self.leaks += [clip for clip in own if _group(clip) in tainted]
            for clip in () if self.leaky else self.clips[split]:
                held_out[clip.index].update(leak_keys(clip))

    def __iter__(self) -> Iterator[Clip]:
        return (clip for split in SPLITS for clip in self.clips[split])


def _overlaps(clip: Clip, held_out: dict[Index, set[str]]) -> bool:
    """Whole lists may share sources between their own splits, but never a file."""
    keys = leak_keys(clip)
    return any(
        clip.digest in held if index is clip.index and index.whole_lists else not held.isdisjoint(keys)
        for index, held in held_out.items()
    )


def _group(clip: Clip) -> tuple[str, str]:
    return clip.index.namespace, clip.video.group


def trouble_notes(clips: Iterable[Clip]) -> list[str]:
    """Count and name the videos whose status is not ok."""
    paths = defaultdict(list)
    for clip in clips:
        if clip.summary.status != "ok":
            paths[clip.summary.status].append(clip.video.path)
    return [f"{len(named):,} videos are {status}: {some(named)}." for status, named in paths.items()]


def framing_notes(clips: Iterable[Clip]) -> list[str]:
    """Say which corpora of face crops were framed unlike the run, and what was done about it."""
    return [note for note in dict.fromkeys(clip.note for clip in clips) if note]
