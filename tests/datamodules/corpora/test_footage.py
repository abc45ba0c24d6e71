"""The same footage is recognised by its pictures, and strangers are not."""

import itertools
from pathlib import Path

import cv2
import numpy as np
import pytest

from datamodules.cache import Cache
from datamodules.corpora import footage, matching
from datamodules.corpora.drawing import draw_clip, write_clip
from datamodules.corpora.folder import Folder
from datamodules.corpora.footage import footage_of, read_footage, thumbnail
from datamodules.corpora.matching import same_footage
from datamodules.faces.collection import source_keys
from tests.helpers import write_video

pytestmark = pytest.mark.usefixtures("frametell")  # which starts no worker processes


def frames(person, method="", count=26):
    return list(itertools.islice(draw_clip(person, 120, method), count))


def pairs(*clips):
    """Write each clip as a video, and return the pairs that match."""
    found = [read_footage(write_video(Path(f"{n}.mp4"), clip)) for n, clip in enumerate(clips)]
    return same_footage(found, range(len(found)))


def groups(index):
    return sorted(sorted(v.path for v in index.videos if v.group == name) for name in {v.group for v in index.videos})


@pytest.mark.parametrize(
    "change",
    [
        lambda image: cv2.resize(image, (96, 54), interpolation=cv2.INTER_AREA),
        lambda image: cv2.copyMakeBorder(image, 0, 2, 0, 2, cv2.BORDER_REPLICATE),
        lambda image: cv2.copyMakeBorder(image, 0, 0, 50, 50, cv2.BORDER_CONSTANT),
        lambda image: cv2.convertScaleAbs(image, alpha=0.8, beta=30),
    ],
    ids=["resized", "two pixels larger", "black bars", "other contrast"],
)
def test_a_changed_copy_matches_its_original_and_no_stranger(change):
    assert pairs(frames(1), [change(image) for image in frames(1)], [change(image) for image in frames(2)]) == [(0, 1)]


@pytest.mark.parametrize("opening", ["black", "fade", "title card"])
def test_a_common_opening_joins_no_strangers_and_hides_no_fake(opening):
    def opened(clip):
        if opening == "fade":
            return [cv2.convertScaleAbs(image, alpha=min(1, n / 30)) for n, image in enumerate(clip)]
        return [frames(9, count=1)[0] * (opening != "black")] * 36 + clip[:26]

    clips = [opened(frames(person, method, 62)) for person, method in ((1, ""), (2, ""), (1, "shuffled"))]
    assert pairs(*clips) == [(0, 2)]


def test_blank_videos_match_nothing():
    ramp = np.tile(np.arange(0, 256, 4, dtype=np.uint8)[None, :, None], (64, 1, 3))
    assert pairs([ramp * 0] * 3, [ramp * 0] * 3, [ramp] * 3, [ramp] * 3) == []


def test_look_alike_portraits_stay_apart():
    # Each pair is among the most alike of the first 300 people, in shape or in colour.
    people = (24, 207, 231, 294, 176, 236, 72, 289)
    found = [b"".join(thumbnail(image).tobytes() for image in frames(person)[::12]) for person in people]
    assert same_footage(found, people) == []


def test_every_copy_is_found_among_thousands_with_few_comparisons(monkeypatch):
    random, count, compared = np.random.default_rng(0), 2000, []
    originals = random.integers(20, 235, (count, footage.THUMBNAIL_BYTES))
    found = [
        one.astype(np.uint8).tobytes() for one in (*originals, *originals + random.integers(-9, 9, originals.shape))
    ]
    found += found[:1] * 600
    compare = matching._are_same
    monkeypatch.setattr(matching, "_are_same", lambda *both: compared.append(len(both[0])) or compare(*both))
    matched = same_footage(found, [position >= count for position in range(len(found))])
    assert {(n, n + count) for n in range(1, count)} <= set(matched)
    assert all(first == 0 or second == first + count for first, second in matched)
    assert sum(compared) < len(found)


@pytest.mark.parametrize("names", [("kq", "zt", "mw", "bd", "xr", "fa"), ("1", "2", "3", "2", "3", "1")])
def test_fakes_join_their_originals_whatever_their_names(names):
    paths = [f"{'real' if n < 3 else 'fake'}/{name}.mp4" for n, name in enumerate(names)]
    for n, path in enumerate(paths):
        Path(path).parent.mkdir(exist_ok=True)
        write_clip(Path(path), frames(n % 3, "" if n < 3 else "scrambled"))
    index = Folder(".").index()
    assert groups(index) == sorted([paths[n + 3], paths[n]] for n in range(3))
    # Training in pairs takes a fake's second source as its original.
    sources = {video.path: source_keys(index, video) for video in index.videos}
    assert [sources[path][1] for path in paths[3:]] == [sources[path][0] for path in paths[:3]]


def test_fingerprints_are_read_once_and_again_when_the_file_changes(tmp_path, monkeypatch):
    write_clip(Path("a.mp4"), frames(1))
    assert footage_of(tmp_path, ["a.mp4"], Cache("cache", dry=True)) == [b""]
    first = footage_of(tmp_path, ["a.mp4", "absent.mp4"], Cache("cache"))
    assert [len(one) for one in first] == [3 * footage.THUMBNAIL_BYTES, 0]
    with monkeypatch.context() as patch:
        patch.setattr(footage, "read_footage", None)
        assert footage_of(tmp_path, ["a.mp4"], Cache("cache")) == first[:1]
    write_clip(Path("a.mp4"), frames(2))
    assert footage_of(tmp_path, ["a.mp4"], Cache("cache")) != first[:1]
