"""Filling the face store for a corpus, on all cores or GPUs. It goes on from where an earlier call stopped."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache as cached
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from datamodules.cache import Cache, remove_abandoned
from datamodules.corpora.index import Index, Video
from datamodules.corpora.splits import frames_of_split
from datamodules.errors import DataError
from datamodules.faces.catalog import SUFFIX, Catalog, Entry, catalog_lines
from datamodules.faces.filling import Filler, Keep, Task, content_digest, failed, frames_to_keep
from datamodules.faces.framing import GivenCrops, framing_file, framing_of, given_crops
from datamodules.faces.older_stores import version_1_folder
from datamodules.faces.settings import FaceSettings
from datamodules.faces.space import estimated_bytes
from datamodules.faces.summary import STORE_VERSION, Summary
from datamodules.faces.weights import weight_digests
from datamodules.progress import say, size_text, with_bar
from datamodules.video.files import is_image, signature
from datamodules.workers import WORKERS_PER_GPU, Workers, usable_cores

if TYPE_CHECKING:
    from datamodules.faces.store import StoredFaces

MOST_THREADS = 8
FEWEST_IMAGES_PER_FILE, MOST_IMAGES_PER_FILE = 32, 512
SETTINGS_FOR_FINDING_FACES = ("detector", "every", "follow_every", "min_face", "margin", "select", "align", "shift")


@dataclass(frozen=True, slots=True, eq=False)
class Clip:
    """An indexed video and its prepared faces.

    Attributes:
        file: The store file that holds the faces. Many images share one file.
        digest: A hash of the video's content.
        note: What was done to bring a given crop to the run's framing, and what could not be.
    """

    index: Index
    video: Video
    file: Path
    digest: str
    summary: Summary
    note: str = field(default="", kw_only=True)

    @property
    def store(self) -> Path:
        """The store's folder, whose name stands for the settings that the faces were cut with."""
        return self.file.parent

    def faces(self) -> "StoredFaces":
        """Open this clip's rows of the store."""
        from datamodules.faces.store import StoredFaces

        return StoredFaces(self.file, self.digest)


@dataclass(frozen=True)
class PrepareOptions:
    """The resources that `prepare` may use.

    Attributes:
        workers: Processes. By default one per core, or at most four per GPU.
        device: `auto` uses GPUs only for RetinaFace or detection on every frame. Tracking is faster on CPU cores.
        check_space: Refuse to start when the estimate is larger than the free disk space.
    """

    workers: int | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    check_space: bool = True

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise DataError(f"prepare.workers must be 1 or more, not {self.workers}.")

    def devices(self, settings: FaceSettings, workers: Workers) -> list[str]:
        heavy = not settings.whole and (settings.detector == "retinaface" or settings.every == 1)
        if self.device == "cpu" or (self.device == "auto" and not heavy):
            return ["cpu"]
        gpus = workers.gpus()
        if self.device == "cuda" and not gpus:
            raise DataError("prepare.device=cuda, but torch finds no GPU. Set prepare.device=cpu.")
        return gpus or ["cpu"]


def store_folder(settings: FaceSettings, cache: Cache, given: GivenCrops | None = None) -> Path:
    if given is None:
        return cache.folder("faces", STORE_VERSION, asdict(settings), weight_digests(settings))
    relevant = {name: value for name, value in asdict(settings).items() if name not in SETTINGS_FOR_FINDING_FACES}
    return cache.folder("faces", STORE_VERSION, relevant, asdict(given))


def framed_like(index: Index, settings: FaceSettings, cache: Cache, workers: Workers | None = None) -> FaceSettings:
    """Return the settings of a run that trains on a corpus. If that holds crops, faces are cut as those were."""
    if not index.cropped or settings.whole:
        return settings
    with nullcontext(workers) if workers else Workers() as pool:
        framing = framing_of(index, cache, pool)
    return framing.settings(settings) if framing else settings


def prepare(
    index: Index,
    settings: FaceSettings,
    cache: Cache,
    machine: PrepareOptions | None = None,
    videos: Sequence[Video] | None = None,
    workers: Workers | None = None,
    keep: Keep | None = None,
) -> list[Clip]:
    """Return a clip for each video (by default all of the index's), extracting the faces that are not yet stored.

    Args:
        keep: For videos that are only scored: gives the frames whose crops will be read. No others are stored.
    """
    videos = index.videos if videos is None else videos
    with nullcontext(workers) if workers else Workers() as pool:
        given, note = _given_crops(index, settings, cache, pool)
        store = store_folder(settings, cache, given)
        catalog = Catalog(store, index.root)
        entries, pending = _look_up(catalog, index.root, videos, keep)
        if pending:
            machine = machine or PrepareOptions()
            devices = ("cpu",) if given else tuple(machine.devices(settings, pool))
            older = None if given else version_1_folder(settings, cache)
            # Spreading videos over the cores is cheaper than threads within one, so threads get only the idle cores.
            threads = 1 if machine.workers else min(MOST_THREADS, max(1, usable_cores() // len(pending)))
            filler = Filler(index.root, store, older, settings, given, keep, devices, threads)
            entries |= _fill(filler, pending, len(entries), catalog, machine, pool)
    file = cached(lambda name: store.parent / name if name else store / f"none{SUFFIX}")
    found = ((video, entries[video.path]) for video in videos)
    clips = [Clip(index, video, file(one.file), one.digest, one.summary, note=note) for video, one in found]
    return [_own_frames(clip) for clip in clips] if index.mode == "frames" else clips


def unprepared(
    index: Index, settings: FaceSettings, cache: Cache, videos: Sequence[Video], keep: Keep | None = None
) -> list[Path]:
    """List the videos that `prepare` would have to read."""
    pending = [video.path for video in videos]
    if not index.cropped or settings.whole or framing_file(index, cache)[0].exists():
        store = store_folder(settings, cache, _given_crops(index, settings, cache, Workers())[0])
        pending = list(_look_up(Catalog(store, index.root), index.root, videos, keep)[1])
    return [index.root / path for path in dict.fromkeys([*pending, *index.undrawn])]


def _given_crops(index: Index, settings: FaceSettings, cache: Cache, pool: Workers) -> tuple[GivenCrops | None, str]:
    if not index.cropped:
        return None, ""
    if settings.whole:
        return None, f"This model reads whole frames, but {index.name} holds only face crops."
    return given_crops(index, framing_of(index, cache, pool), settings)


def _look_up(
    catalog: Catalog, root: Path, videos: Sequence[Video], keep: Keep | None
) -> tuple[dict[str, Entry], dict[str, str]]:
    """Return the entries of the videos that are stored, and the signatures of the others."""
    entries, pending = {}, {}
    for video in videos:
        try:
            state = signature(os.path.join(root, video.path))  # noqa: PTH118
        except OSError as error:
            entries[video.path] = failed(error.strerror)
            continue
        if entry := next((one for one in catalog.get(video.path, state) if _has_the_crops(one, keep)), None):
            entries[video.path] = entry
        else:
            pending[video.path] = state
    return entries, pending


def _has_the_crops(entry: Entry, keep: Keep | None) -> bool:
    if entry.kept is None or keep is None:
        return entry.kept is None
    wanted = frames_to_keep(keep, entry.summary)
    return all(set(frames).issubset(entry.kept.get(track, ())) for track, frames in wanted.items())


def _fill(
    filler: Filler, pending: dict[str, str], done: int, catalog: Catalog, machine: PrepareOptions, pool: Workers
) -> dict[str, Entry]:
    """Prepare the videos that are given with their signatures, and record each in the catalog as it is done."""
    filler.store.mkdir(parents=True, exist_ok=True)
    remove_abandoned(filler.store)
    on_gpus = filler.devices != ("cpu",)
    workers = machine.workers or min(pool.cores(), WORKERS_PER_GPU * len(filler.devices) if on_gpus else pool.cores())
    tasks = _tasks(filler, pending, workers)
    new = [path for task in tasks if not task.digest for path in task.paths]
    _check_space(new, len(pending), done, filler, machine.check_space)

    def results(tasks: list[Task]) -> Iterator[tuple[str, Entry]]:
        halves = []
        for task, entries in pool.map(filler, tasks, workers, on_gpus):
            if entries is not None:
                catalog.add((path, pending[path], entry) for path, entry in entries.items() if entry.file)
                yield from entries.items()
            elif middle := len(task.paths) // 2:  # One of these images crashed the worker.
                halves += [Task(task.paths[:middle]), Task(task.paths[middle:])]
            else:
                yield task.paths[0], _crashed(filler.root / task.paths[0])
        if halves:
            yield from results(halves)

    return dict(with_bar(results(tasks), len(pending), "faces"))


def _tasks(filler: Filler, pending: dict[str, str], workers: int) -> list[Task]:
    # The older store knows the digests of its videos, which saves reading each of them whole.
    lines = catalog_lines(filler.older, filler.root) if filler.older else ()
    digests = {path: digest for path, state, digest, _ in lines if pending.get(path) == state}
    stills = [path for path in pending if is_image(path)]
    step = min(max(math.ceil(len(stills) / workers), FEWEST_IMAGES_PER_FILE), MOST_IMAGES_PER_FILE)
    batches = [Task(paths) for paths in batched(stills, step)]
    return [Task((path,), digests.get(path, "")) for path in pending if not is_image(path)] + batches


def _crashed(video: Path) -> Entry:
    """The video keeps its digest, so that the data's hash is the same once a later run has read it."""
    digest = ""
    with suppress(OSError):
        digest = content_digest(video)
    return failed("it crashed the process that read it", digest)


def _own_frames(clip: Clip) -> Clip:
    """Under the split by frame, a video is in every split, each time with that split's frames."""
    last = max((track.runs[-1][1] for track in clip.summary.tracks), default=0)
    frames = frames_of_split(clip.video, max(last, clip.summary.frames))
    tracks = [
        replace(track, runs=tuple((n, n + 1) for run in track.runs for n in range(*run) if n in frames))
        for track in clip.summary.tracks
    ]
    return replace(clip, summary=replace(clip.summary, tracks=tuple(track for track in tracks if track.runs)))


def _check_space(new: list[str], pending: int, done: int, filler: Filler, refuse: bool) -> None:
    needed, free = estimated_bytes(new, filler), shutil.disk_usage(filler.store).free
    estimate = f"about {size_text(needed)} of the {size_text(free)} free in {filler.store.parent}"
    kind = "images" if new and all(map(is_image, new)) else "videos"
    if refuse and needed > free:
        raise DataError(
            f"the faces of {len(new):,} {kind} need {estimate}. Set cache= to a larger disk, keep part of each video "
            "with faces.frames=32 or faces.windows=2, or start anyway with prepare.check_space=false."
        )
    say(f"Preparing {pending:,} {kind} ({done:,} done before), which takes {estimate}.")
