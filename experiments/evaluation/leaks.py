"""Refusing test videos that a run has trained or validated on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from datamodules.cache import Cache
from datamodules.corpora.footage import FOOTAGE_VERSION, Footage, footage_of, from_text, to_text
from datamodules.corpora.index import Index, Video
from datamodules.corpora.matching import same_footage
from datamodules.errors import DataError
from datamodules.faces.collection import Collection, leak_keys, source_keys
from datamodules.faces.prepare import Clip
from datamodules.progress import some
from experiments.config.schema import Config
from experiments.errors import ConfigError


@dataclass(frozen=True)
class Seen:
    """What a run has learnt from. Validation videos count, because they choose the checkpoint.

    Attributes:
        keys: The source ids and content digests of those videos.
        footage: Their fingerprints, which find a copy whatever its name, size or coding.
        held_out: The source ids of the run's own test splits. The corpus has already kept these apart, so they are
            not checked by their pictures. That keeps an official test list as it is.
        others: The same for each further dataset of the run, and for each run that it started from.
    """

    keys: frozenset[str] = frozenset()
    footage: tuple[Footage, ...] = ()
    held_out: frozenset[str] = frozenset()
    others: tuple["Seen", ...] = ()

    @classmethod
    def of(cls, collection: Collection, cache: Cache) -> Self:
        """Describe the training and validation videos. The first call decodes about a second of each."""
        indexes = list(dict.fromkeys(clip.index for clip in collection))
        learnt = [clip for clip in collection if clip.video.split != "test"]
        parts = []
        # A dataset keeps its own test split apart, but knows nothing of the datasets that are mixed with it.
        for namespace in dict.fromkeys(index.namespace for index in indexes):
            own = [index for index in indexes if index.namespace == namespace]
            keys = frozenset(key for clip in learnt if clip.index in own for key in leak_keys(clip))
            footage: set[Footage] = set()
            for index in own:
                paths = [clip.video.path for clip in learnt if clip.index is index]
                footage.update(footage_of(index.root, paths, cache))
            parts.append(cls(keys, tuple(sorted(footage - {b""})), _held_out(own)))
        return replace(parts[0], others=tuple(parts[1:]))

    @classmethod
    def of_names(cls, indexes: Sequence[Index]) -> Self:
        """Describe them by their source ids alone, which reads no video."""
        keys = (key for index in indexes for video in index.of("train", "val") for key in source_keys(index, video))
        return cls(frozenset(keys), (), _held_out(indexes))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Read what `record` gave. A run from before fingerprints has only `marks`."""
        try:
            if record.get("footage_version", FOOTAGE_VERSION) != FOOTAGE_VERSION:
                raise ConfigError("the run's seen.json is from a newer Frametell. Upgrade Frametell to use this run.")
            footage = tuple(map(from_text, record.get("footage", ())))
            others = tuple(map(cls.from_record, record.get("others", ())))
            return cls(frozenset(record["marks"]), footage, frozenset(record.get("held_out", ())), others)
        except ConfigError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ConfigError("the run's seen.json is damaged. Copy the run again, or train it again.") from error

    def record(self) -> dict[str, Any]:
        """Return the content of seen.json."""
        return {
            "marks": sorted(self.keys),
            "held_out": sorted(self.held_out),
            "footage_version": FOOTAGE_VERSION,
            "footage": [to_text(one) for one in self.footage],
            "others": [one.record() for one in self.others],
        }

    def merge(self, other: "Seen") -> Self:
        """Add what another run has seen. A test video must then be new to both."""
        return replace(self, others=(*self.others, other))

    def refuse_related(self, name: str, index: Index) -> None:
        """Refuse test videos that share a source with a seen one. This reads no video."""
        _refuse(name, [video.path for video in index.of("test") if self._knows_source(index, video)])

    def refuse_seen(self, name: str, clips: Sequence[Clip], cache: Cache) -> None:
        """Refuse prepared test videos of one corpus that share a source, their content or their footage."""
        paths = {clip.video.path for clip in clips if self._knows_source(clip.index, clip.video) or self._knows(clip)}
        if clips:
            paths |= self._shown(clips[0].index, [clip.video for clip in clips], cache)
        _refuse(name, sorted(paths))

    def _knows_source(self, index: Index, video: Video) -> bool:
        keys = source_keys(index, video)
        # Whole lists may share sources between their splits, and the run says so.
        allowed = index.whole_lists and self.held_out.issuperset(keys)
        if not allowed and not self.keys.isdisjoint(keys):
            return True
        return any(one._knows_source(index, video) for one in self.others)

    def _knows(self, clip: Clip) -> bool:
        return clip.digest in self.keys or any(one._knows(clip) for one in self.others)

    def _shown(self, index: Index, videos: Sequence[Video], cache: Cache) -> set[str]:
        """Return the paths of the videos whose footage was seen."""
        found = {path for one in self.others for path in one._shown(index, videos, cache)}
        # The demo's names are enough, and its people look alike on purpose.
        if self.footage and not index.synthetic:
            paths = [video.path for video in videos if not self.held_out.issuperset(source_keys(index, video))]
            footage = [*footage_of(index.root, paths, cache), *self.footage]
            pairs = same_footage(footage, [position < len(paths) for position in range(len(footage))])
            found |= {paths[first] for first, _ in pairs}
        return found


def leave_out_related(index: Index, others: Sequence[Index], cache: Cache) -> None:
    """Remove from an index the videos that other corpora hold, or that share a source or footage with theirs."""
    keys: set[str] = set()
    footage: list[Footage] = []
    for other in others:
        videos = [*other.videos, *other.set_aside]
        keys.update(key for video in videos for key in source_keys(other, video))
        footage += footage_of(other.root, [video.path for video in videos], cache)
    seen = Seen(frozenset(keys), tuple(footage))
    kept = [video for video in index.videos if not seen._knows_source(index, video)]
    shown = seen._shown(index, kept, cache)
    kept = [video for video in kept if video.path not in shown]
    related = len(index.videos) - len(kept)
    index.notes.append(f"{related:,} test videos are left out: the training corpus holds them or their source.")
    index.videos = kept


def refuse_leaky(config: Config, allowed: bool = False) -> None:
    if any(data["split"] == "frames" for data in config.corpora().values()):
        if not allowed:
            raise ConfigError("split=frames leaks, so only ablation=split_leakage may use it. Set split=groups.")
        if config.mix or config.test:
            raise ConfigError("split=frames takes only one corpus.")


def _held_out(indexes: Iterable[Index]) -> frozenset[str]:
    keys: set[str] = set()
    for index in indexes:
        # A test video that is downloaded later is held out too.
        absent = [video for video in index.missing if video.allowed == ("test",) and index.mode == "official"]
        keys.update(key for video in (*index.of("test"), *absent) for key in source_keys(index, video))
    return frozenset(keys)


def _refuse(name: str, paths: list[str]) -> None:
    if paths:
        raise DataError(
            f"{len(paths):,} test videos of {name} are, or share a source with, videos that the run trains or "
            f"validates on: {some(paths, 3)}. Test on the split that the run held out, or on another corpus."
        )
