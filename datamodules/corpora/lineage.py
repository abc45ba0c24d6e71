"""Working out which videos belong together, from their pictures and names, where a corpus does not say."""

import re
from collections import defaultdict
from collections.abc import Container, Hashable, Mapping
from pathlib import Path

from datamodules.cache import Cache
from datamodules.corpora.footage import footage_of
from datamodules.corpora.index import Video
from datamodules.corpora.matching import same_footage
from datamodules.corpora.splits import joined
from datamodules.corpora.tree import folded, parent, stem
from datamodules.video.files import is_image

MARKERS = frozenset({"real", "fake", "original", "deepfake"})

NUMBERED_FRAME = re.compile(r"(.+?)[ _-]+((?:frame|f)[ _-]*)?\d+")
LEAST_VIDEOS = 5

type Words = tuple[str, ...]


def link_related(videos: list[Video], root: Path, cache: Cache) -> None:
    """Give a common source to the videos that show the same footage, and to a fake and the real video in its name."""
    footage = footage_of(root, [video.path for video in videos], cache)
    pairs = [(videos[first], videos[second]) for first, second in same_footage(footage, range(len(videos)))]
    scene_of = joined((first.path, second.path) for first, second in pairs)
    # One video stands for each scene: a real one if there is any.
    by_label = sorted(videos, key=lambda video: (video.label == "real", video.path))
    leaders = {scene_of[video.path]: video for video in by_label if video.path in scene_of}
    leader_of = {path: leaders[scene] for path, scene in scene_of.items()}
    _link_by_name(videos, {path: leader.path for path, leader in leader_of.items() if leader.label == "real"})
    # A scene may have several real clips. A fake's original comes first among the sources that it gains.
    for fake, real in (pair for first, second in pairs for pair in ((first, second), (second, first))):
        if (fake.label, real.label) == ("fake", "real") and len(fake.sources) == 1:
            fake.sources += real.sources[:1]
    for video in videos:
        if (leader := leader_of.get(video.path)) and leader.sources[0] not in video.sources:
            video.sources += leader.sources[:1]
    _link_frames(videos)


def _link_frames(videos: list[Video]) -> None:
    """Join single images that are named as frames of one video, such as `anna_001.png` and `anna_002.png`.

    In `img_001.png` the name is no video's. So a folder needs several such names, or the word `frame`.
    """
    folders: dict[str, dict[str, list[Video]]] = defaultdict(lambda: defaultdict(list))
    says_frame = set()
    for video in videos:
        path = folded(video.path)
        if is_image(path) and (match := NUMBERED_FRAME.fullmatch(stem(path))):
            folders[parent(path)][match[1]].append(video)
            if match[2]:
                says_frame.add(parent(path))
    for folder, named in folders.items():
        if len(named) >= LEAST_VIDEOS or folder in says_frame:
            for first, *others in named.values():
                for video in others:
                    video.sources += first.sources[:1]


def _link_by_name(videos: list[Video], scene_of: Mapping[str, str]) -> None:
    """Add to each fake's sources those of the real videos whose name is part of its own.

    `0000_fake` and `0000_0007` come from `0000`, and SDFVD's `vs1` from `v1`. If several real videos have that name,
    the nearest are meant: those in a folder named like the fake's, or else in its split, or else all of them. Fakes of
    one name stay together even if their original is absent.

    `scene_of` gives the scene of each video whose footage some real video shows. If a fake's name points only to
    other scenes, it is a coincidence, as when both classes are numbered from 1.
    """
    reals: dict[tuple[Words, Hashable], list[Video]] = defaultdict(list)
    named_scenes = set()
    for video in videos:
        if video.label == "real":
            words = _words(video)
            named_scenes.add((words, scene_of.get(video.path)))
            for place in _places(video):
                reals[words, place].append(video)
    names = {name for name, _ in reals}
    lengths = sorted({len(name) for name in names} - {0}, reverse=True)
    for video in videos:
        if video.label == "real":
            continue
        words = _words(video)
        originals = _named_in(words, names, lengths)
        if (scene := scene_of.get(video.path)) and not any((name, scene) in named_scenes for name in originals):
            continue
        if words and not originals:
            video.sources += (" ".join(words),)
        for name in originals:
            namesakes = next(reals[name, place] for place in _places(video) if (name, place) in reals)
            video.sources += namesakes[0].sources[:1]
            while len(namesakes) > 1:  # Once they are joined, the first stands for them all.
                namesakes.pop().sources += namesakes[0].sources[:1]


def _places(video: Video) -> tuple[Hashable, ...]:
    """Name where a video lies, from the narrowest place to the widest."""
    folder = folded(video.path).split("/")[-2:-1]
    return (video.allowed, *folder), video.allowed, None


def _words(video: Video) -> Words:
    name = re.sub(r"^vs(?=\d+$)", "v", folded(stem(video.path)))
    return tuple(word for word in re.findall(r"[^\W_]+", name) if word not in MARKERS)


def _named_in(words: Words, names: Container[Words], lengths: list[int]) -> list[Words]:
    """Read a name from the left, taking the longest real name at each place."""
    found, start = [], 0
    while start < len(words):
        name = next((words[start : start + n] for n in lengths if words[start : start + n] in names), ())
        found += [name] if name else []
        start += len(name) or 1
    return found
