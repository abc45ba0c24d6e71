"""No real video and its fakes lie on two sides, for every reader, whichever files are missing.

Each layout lists its videos with their true originals, so the check does not rest on the reader's own groups.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.corpora.celebdf import TEST_LIST, CelebDF
from datamodules.corpora.demo import Demo
from datamodules.corpora.dfdc import DFDC
from datamodules.corpora.dfdc_preview import DFDCPreview
from datamodules.corpora.ffpp import FaceForensics
from datamodules.corpora.folder import Folder
from datamodules.corpora.index import SPLITS
from datamodules.corpora.manifest import Manifest
from tests.helpers import ffpp_paths, touch, write_json

PEOPLE = range(10)


def ffpp(root, random):
    ids = random.sample([f"{n:03d}" for n in range(18)], 18)
    pairs = [ids[n : n + 2] for n in range(0, 18, 2)]
    for number, split in enumerate(SPLITS):
        write_json(root / f"splits/{split}.json", pairs[number::3])
    return FaceForensics, {path: Path(path).stem.split("_") for path in ffpp_paths(pairs)}


def celebdf(root, random):
    truth = {f"Celeb-real/id{n}_0000.mp4": [n] for n in PEOPLE}
    truth |= {f"Celeb-synthesis/id{n}_id{face}_0000.mp4": [n] for n in PEOPLE for face in random.sample(PEOPLE, 2)}
    (root / TEST_LIST).write_text("\n".join(f"{int('real' in path)} {path}" for path in random.sample(list(truth), 4)))
    return CelebDF, truth


def dfdc(root, random):
    folders = defaultdict(dict)
    places = random.choice([["train_sample_videos"], [f"dfdc_train_part_{n}" for n in (0, 1, 36, 45)]])
    for n in PEOPLE:
        folders[random.choice(places)][f"r{n}.mp4"] = {"label": "REAL"}
        for copy in "ab":
            folders[random.choice(places)][f"{copy}{n}.mp4"] = {"label": "FAKE", "original": f"r{n}.mp4"}
    for folder, entries in folders.items():
        write_json(root / folder / "metadata.json", entries)
    return DFDC, {f"{folder}/{name}": [name[1:]] for folder, entries in folders.items() for name in entries}


def dfdc_preview(root, random):
    truth = {f"original_videos/{n}/{n}_A_001.mp4": [n] for n in PEOPLE}
    truth |= {f"method_{m}/{n}/{n}_A/{random.choice(PEOPLE)}_{n}_A_001.mp4": [n] for n in PEOPLE for m in "AB"}
    labels = {path: "fake" if "method" in path else "real" for path in truth}
    sets = ["train"] * 5 + ["test"]
    write_json(root / "dataset.json", {path: {"label": labels[path], "set": random.choice(sets)} for path in truth})
    return DFDCPreview, truth


def folder(root, random):
    places = random.choice([[""], ["train/", "train/", "test/"], ["train/", "val/", "test/"]])
    truth = {f"{random.choice(places)}real/{n:04d}.mp4": [n] for n in PEOPLE}
    for n in PEOPLE:
        truth |= {f"{random.choice(places)}fake/{method}/{n:04d}_fake.mp4": [n] for method in "ab"}
    return Folder, truth


def manifest(root, random):
    truth = {f"{name}{n}.mp4": [n] for n in PEOPLE for name in "rfg"}
    splits = random.choice([[""], ["train", "train", "test"], SPLITS])
    rows = [
        f"{path},{'real' if path[0] == 'r' else 'fake'},g{n},{random.choice(splits)}" for path, (n,) in truth.items()
    ]
    (root / "list.csv").write_text("\n".join(["path,label,group,split", *rows]))
    return Manifest, truth


@pytest.mark.parametrize("layout", [ffpp, celebdf, dfdc, dfdc_preview, folder, manifest])
@given(
    random=st.randoms(use_true_random=True),
    mode=st.sampled_from(["official", "groups"]),
    kept=st.sampled_from([0.2, 0.5, 0.8, 1]),
    seed=st.integers(0, 99),
)
def test_no_source_crosses_a_split(layout, random, mode, kept, seed):
    with tempfile.TemporaryDirectory() as name:
        reader, truth = layout(Path(name), random)
        present = random.sample(list(truth), int(kept * len(truth)))
        index = reader(touch(Path(name), *present), split=mode, split_seed=seed).index()
    sides = defaultdict(set)
    for video in index.videos:
        for key in (("group", video.group), *truth[video.path]):
            sides[key].add(video.split)
    assert all(len(splits) == 1 for splits in sides.values())
    assert sorted([video.path for video in index.videos] + list(index.left_out)) == sorted(present)


def test_demo_keeps_each_person_on_one_side():
    videos = Demo(people=8, frames=64).index().videos
    assert len({(Path(video.path).name[:4], video.split) for video in videos}) == 8


@given(pairs=st.integers(0, 4), reals=st.integers(0, 6), fakes=st.integers(0, 6), seed=st.integers(0, 99))
def test_each_side_gets_both_classes_whenever_there_are_three_of_each(pairs, reals, fakes, seed):
    paths = [f"{label}/p{n}.mp4" for n in range(pairs) for label in ("real", "fake")]
    paths += [f"real/r{n}.mp4" for n in range(max(reals, 3 - pairs))] + [
        f"fake/f{n}.mp4" for n in range(max(fakes, 3 - pairs))
    ]
    with tempfile.TemporaryDirectory() as name:
        index = Folder(touch(Path(name), *paths), split_seed=seed).index()
    assert len({(video.split, video.label) for video in index.videos}) == 6


def test_group_split_is_70_15_15_and_follows_its_seed(tmp_path):
    touch(tmp_path, *(f"{label}/{n}.mp4" for n in range(100) for label in ("real", "fake")))
    first, again, other = (Folder(tmp_path, split="groups", split_seed=seed).index() for seed in (0, 0, 1))
    assert [len(first.of(split)) for split in SPLITS] == [140, 30, 30]
    assert first.videos == again.videos != other.videos
    assert len(Folder(tmp_path, split="all").index().of("test")) == 200
