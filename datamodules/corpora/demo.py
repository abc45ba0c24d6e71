"""The demo corpus: drawn by the program, and the suite's positive control."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from datamodules.cache import Cache, atomic
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index, Split, Video
from datamodules.errors import DataError
from datamodules.progress import with_bar
from datamodules.workers import map_unordered, usable_cores

DRAWING_VERSION = 1
SYNTHETIC = "The demo corpus is synthetic: these figures tell nothing about real deepfakes."
Method = Literal["shuffled", "jittered", "scrambled", "alternating"]
MAX_PEOPLE = 10_000
QUANTISERS = {"high": 18, "low": 36}
SPLIT_CYCLE: tuple[Split, ...] = ("test", "val", "train", "train")


@dataclass
class Demo(Corpus):
    """A real clip of each drawn person, and a fake by each method. Only the order of the frames tells them apart.

    Attributes:
        cast: Chooses another set of people, so that the demo can stand in for a second dataset.
        quality: How hard the same clips are compressed.
    """

    title = "demo"
    layout = "nothing: the demo is drawn into the cache"

    methods: Method | Sequence[Method] = ("shuffled",)
    people: int = 80
    frames: int = 120
    cast: int = 0
    quality: Literal["high", "low"] = "high"

    def read(self, cache: Cache) -> Index:
        if self.root is not None:
            raise DataError("data.root is set, but the corpus is the drawn demo. Name yours too, as in data=ffpp.")
        if not (3 <= self.people <= MAX_PEOPLE and 2 <= self.frames <= 10_000 and 0 <= self.cast <= 10_000):
            raise DataError("the demo takes data.people from 3, frames from 2 and cast from 0, each up to 10,000.")
        root = cache.folder("demo", DRAWING_VERSION, self.frames, QUANTISERS[self.quality])
        methods = [self.methods] if isinstance(self.methods, str) else list(dict.fromkeys(self.methods))
        videos = [
            Video(
                f"fake/{person:04d}_{method}.mp4" if method else f"real/{person:04d}.mp4",
                "fake" if method else "real",
                (f"{person:04d}",),
                method,
                allowed=(SPLIT_CYCLE[person % len(SPLIT_CYCLE)],),
            )
            for person in range(self.cast * MAX_PEOPLE, self.cast * MAX_PEOPLE + self.people)
            for method in ("", *methods)
        ]
        absent = [video.path for video in videos if not (root / video.path).exists()]
        if absent and not cache.dry:
            draw = partial(_draw, frames=self.frames, quantiser=QUANTISERS[self.quality])
            drawn = map_unordered(draw, [root / path for path in absent], usable_cores())
            if not all(done for _, done in with_bar(drawn, len(absent), "drawing the demo")):
                raise RuntimeError("a process crashed while drawing the demo")
        return Index(
            self.title, root, videos, self.title, undrawn=absent if cache.dry else [], notes=[SYNTHETIC], synthetic=True
        )


def _draw(file: Path, frames: int, quantiser: int) -> bool:
    from datamodules.corpora.drawing import draw_clip, write_clip

    with atomic(file) as partial_file:
        person, _, method = file.stem.partition("_")
        write_clip(partial_file, draw_clip(int(person), frames, method), quantiser)
    return True
