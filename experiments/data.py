"""The corpora of a run: indexed and checked before any work, then prepared."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from datamodules.cache import Cache, fingerprint
from datamodules.corpora.index import SPLITS, Index, Split, labels_needed, require
from datamodules.faces.collection import Collection, framing_notes, trouble_notes
from datamodules.faces.filling import any_crops
from datamodules.faces.framing import framing_file
from datamodules.faces.prepare import Clip, framed_like, prepare, unprepared
from datamodules.faces.settings import FaceSettings
from datamodules.progress import say, some
from datamodules.workers import Workers
from experiments.config.components import Component
from experiments.config.schema import Config, corpus
from experiments.errors import ConfigError
from experiments.evaluation.leaks import Seen, leave_out_related, refuse_leaky
from experiments.init import starting_run
from experiments.scored_frames import Scoring, scored_frames, training_frame_rate
from experiments.storage import identity
from experiments.storage.folders import read_record
from experiments.storage.run_folder import RunFolder


class Corpora:
    """Indexes and prepares each corpus once, however many configs name it.

    Args:
        trains: False if the configs only score finished runs, so that `data` is a test set like any other.
    """

    def __init__(self, workers: Workers | None = None, dry: bool = False, trains: bool = True) -> None:
        self._faces: dict[str, FaceSettings] = {}
        self._frame_rates: dict[str, float | None] = {}
        # By test set: what will score it, and the scorings whose frames are stored, if not all frames are.
        self._expected: dict[str, dict[str, tuple[Config, RunFolder | None]]] = defaultdict(dict)
        self._covered: dict[str, set[str]] = {}
        self._indexes: dict[str, Index] = {}
        self._collections: dict[str, Collection] = {}
        self._tests: dict[str, list[Clip]] = {}
        self._test_sets: dict[str, dict[str, Component]] = {}
        self._seen: dict[str, Seen] = {}
        self._hashes: dict[object, str] = {}
        self._done: set[str] = set()
        self._workers, self._dry, self._trains = workers, dry, trains

    def index(self, config: Config, data: Component, key: str = "data") -> Index:
        unseen = data["split"] == "unseen" and data != config.data and data in config.test.values()
        name = fingerprint(data, unseen and (config.data, config.mix))
        if name not in self._indexes:
            self._indexes[name] = index = corpus(data, key).index(Cache(config.cache, self._dry))
            if unseen:
                leave_out_related(index, self.training_indexes(config), Cache(config.cache, self._dry))
            _say([f"{index.name}: {index.counts_text()}.", *index.notes])
        return self._indexes[name]

    def training_indexes(self, config: Config) -> list[Index]:
        mixed = [self.index(config, data, f"mix.{name}") for name, data in config.mix.items()]
        return [self.index(config, config.data), *mixed]

    def test_sets(self, config: Config) -> dict[str, Component]:
        """Name the test sets, the main corpus's first. That one may be empty only if there are others."""
        key = fingerprint(config.data, config.mix, config.test)
        if key not in self._test_sets:
            self._test_sets[key] = self._find_test_sets(config)
        return self._test_sets[key]

    def _find_test_sets(self, config: Config) -> dict[str, Component]:
        own = next((name for name, data in config.test.items() if data == config.data), config.data["name"])
        if config.test.get(own, config.data) != config.data:
            raise ConfigError(f"test.{own} needs a name of its own, as in test.other={own} test.other.root=DIR.")
        has_own = not config.test or self.index(config, config.data).of("test")
        sets = ({own: config.data} if has_own else {}) | config.test
        for name, data in sets.items():
            require([self.index(config, data, f"test.{name}" if name in config.test else "data")], "test")
        return sets

    def check(self, config: Config, leaky: bool = False) -> None:
        """Refuse a run whose splits are empty or overlap, from the indexes alone."""
        refuse_leaky(config, leaky)
        labels = labels_needed(config.samples["self_blend"])
        corpora = fingerprint(config.data, config.mix, config.test, config.init, labels)
        if corpora in self._done:
            return
        indexes = self.training_indexes(config)
        require(indexes, "train", labels)
        self.test_sets(config)
        require(indexes, "val", labels)
        if config.test:
            seen = Seen.of_names(indexes)
            for name, data in config.test.items():
                seen.refuse_related(name, self.index(config, data))
        if inherited := _inherited(config):
            for name, data in self.test_sets(config).items():
                inherited.refuse_related(name, self.index(config, data))
        self._done.add(corpora)

    def scattered(self, configs: Iterable[Config]) -> list[list[Index]]:
        """List, for each config, its corpora that hold only stills, or frames with gaps between them."""
        indexes = ([self.index(config, data, key) for key, data in config.corpora().items()] for config in configs)
        return [[index for index in some if not index.has_adjacent_frames] for some in indexes]

    def collection(self, config: Config) -> Collection:
        name = fingerprint(config.data, config.mix, config.faces)
        if name not in self._collections:
            indexes = self.training_indexes(config)
            made = Collection(indexes, config.faces, Cache(config.cache), config.prepare, self._workers)
            self._collections[name] = made
            _say(trouble_notes(made) + made.framing_notes)
            if made.leaks:
                paths = some(clip.video.path for clip in made.leaks)
                _say([f"{len(made.leaks):,} videos are left out, as their groups overlap held-out ones: {paths}."])
        return self._collections[name]

    def faces(self, config: Config) -> FaceSettings:
        """Return the settings that a run's videos are prepared with. A corpus of crops gives them its framing."""
        name = fingerprint(config.data, config.faces)
        if name not in self._faces and self._trains:
            self._faces[name] = framed_like(
                self.index(config, config.data), config.faces, Cache(config.cache), self._workers
            )
        return self._faces.get(name, config.faces)

    def expect(self, config: Config, run: RunFolder | None = None) -> None:
        """Say in advance that a config will be scored, so that one pass stores the frames of all such configs."""
        for data in self.test_sets(config).values():
            self._expected[self._test_name(config, data)].setdefault(_scoring_name(config, run), (config, run))

    def test_clips(self, config: Config, data: Component, run: RunFolder | None = None) -> list[Clip]:
        """Prepare a test set. Only the scored frames are stored, unless the videos are stored whole anyway.

        Args:
            run: The run that is about to score the clips. They are then sure to have all the frames that it reads.
        """
        index, faces = self.index(config, data), config.evaluation.faces(self.faces(config))
        name, videos, cache = self._test_name(config, data), index.of("test"), Cache(config.cache)
        if name not in self._tests:
            self.expect(config, run)
            keep = None
            is_own = self._trains and data == config.data and not faces.degradation
            if not is_own and index.has_adjacent_frames and unprepared(index, faces, cache, videos):
                scorings = [self._scoring(*one) for one in self._expected[name].values()]
                keep = scored_frames(scorings)
                if keep:
                    self._covered[name] = {_scoring_name(*one) for one in scorings}
            self._tests[name] = prepare(index, faces, cache, config.prepare, videos, self._workers, keep)
        if run and name in self._covered:
            scoring = self._scoring(config, run)
            if _scoring_name(*scoring) not in self._covered[name]:
                self._covered[name].add(_scoring_name(*scoring))
                if unprepared(index, faces, cache, videos, scored_frames([scoring])):
                    # A search may ask for new frames with every trial, so this time all are stored.
                    self._tests[name][:] = prepare(index, faces, cache, config.prepare, videos, self._workers)
                    del self._covered[name]
        return self._tests[name]

    def tests(self, config: Config, run: RunFolder | None = None) -> dict[str, list[Clip]]:
        return {name: self.test_clips(config, data, run) for name, data in self.test_sets(config).items()}

    def _test_name(self, config: Config, data: Component) -> str:
        return fingerprint(id(self.index(config, data)), config.evaluation.faces(self.faces(config)))

    def _scoring(self, config: Config, run: RunFolder | None) -> Scoring:
        if run and run.training_file.exists():
            return config, run.training().get("frame_rate")
        name = fingerprint(id(self.collection(config)), config.samples)
        if name not in self._frame_rates:
            self._frame_rates[name] = training_frame_rate(config, self.collection(config))
        return config, self._frame_rates[name]

    def seen(self, config: Config) -> Seen:
        """Describe what a run learns from, with what the run that it starts from has learnt from."""
        name = fingerprint(config.data, config.mix, config.init)
        if name not in self._seen:
            seen, inherited = Seen.of(self.collection(config), Cache(config.cache)), _inherited(config)
            self._seen[name] = seen.merge(inherited) if inherited else seen
        return self._seen[name]

    def prepare(self, config: Config) -> None:
        """Fill the store for a run, and refuse any test video that it learns from."""
        name = fingerprint("prepare", config.data, config.mix, config.test, config.test_faces, config.init)
        if name in self._done:
            return
        seen, cache, inherited = self.seen(config), Cache(config.cache), _inherited(config)
        for test_name, clips in self.tests(config).items():
            _say(framing_notes(clips))
            # The main corpus keeps its own test videos apart from its training videos.
            if checker := seen if config.mix or test_name in config.test else inherited:
                checker.refuse_seen(test_name, clips, cache)
        self._done.add(name)

    def training_hash(self, config: Config) -> str:
        key = id(self.collection(config)), bool(config.samples.get("source_paired"))
        if key not in self._hashes:
            self._hashes[key] = identity.training_hash(self.collection(config), source_paired=key[1])
        return self._hashes[key]

    def test_hashes(self, config: Config) -> dict[str, str]:
        tests = self.tests(config)
        for clips in tests.values():
            if id(clips) not in self._hashes:
                self._hashes[id(clips)] = identity.scored_hash(clips)
        return {name: self._hashes[id(clips)] for name, clips in tests.items()}

    def needed(self, config: Config) -> list[tuple[Index, tuple[Split, ...], FaceSettings]]:
        """List the splits of each corpus that a run prepares, with the settings for their faces."""
        first, *mixed = self.training_indexes(config)
        tests = [self.index(config, data) for data in self.test_sets(config).values()]
        is_measured = first.cropped and framing_file(first, Cache(config.cache))[0].exists()
        faces = self.faces(config) if is_measured else config.faces
        return [
            (first, SPLITS, faces),
            *((index, ("train", "val"), faces) for index in mixed),
            *((index, ("test",), config.evaluation.faces(faces)) for index in tests),
        ]

    def readiness(self, configs: Iterable[Config]) -> tuple[int, int]:
        """Count the store files that some runs need, and those of them that are there."""
        needed: set[Any] = set()
        absent: set[Any] = set()
        for config in {fingerprint(one.data, one.mix, one.test, one.test_faces): one for one in configs}.values():
            for index, splits, faces in self.needed(config):
                videos, keep = index.of(*splits), any_crops if splits == ("test",) else None
                needed |= {(index.root / video.path, faces) for video in videos}
                absent |= {(file, faces) for file in unprepared(index, faces, Cache(config.cache), videos, keep)}
        return len(needed), len(needed - absent)


def _scoring_name(config: Config, trained_at: object) -> str:
    return fingerprint(config.data, config.mix, config.samples, config.evaluation, trained_at)


def _inherited(config: Config) -> Seen | None:
    run = starting_run(config)
    return Seen.from_record(read_record(run.seen_file)) if run else None


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        say(line)
