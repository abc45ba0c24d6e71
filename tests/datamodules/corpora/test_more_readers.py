"""The datasets that papers mostly test on, each on a tree in its layout."""

import csv
import shutil
from collections import Counter

import pytest

from datamodules.corpora.celebdf import TEST_LIST, CelebDF, CelebDFPlusPlus
from datamodules.corpora.deeperforensics import DeeperForensics
from datamodules.corpora.dfd import DeepFakeDetection
from datamodules.corpora.fakeavceleb import FakeAVCeleb
from datamodules.corpora.ffiw import FFIW
from datamodules.corpora.ffpp import FaceForensics
from datamodules.corpora.wilddeepfake import WildDeepfake
from datamodules.errors import DataError
from tests.helpers import ffpp_paths, touch, write_json


def splits(index):
    return {video.path: video.split for video in index.videos}


def test_celebdf_pp_tells_equal_names_apart_by_method(tmp_path):
    listed, twin = (f"Celeb-synthesis/FaceSwap/{method}/id0_id1_0000.mp4" for method in ("BlendFace", "SimSwap"))
    talking = "Celeb-synthesis/TalkingFace/SadTalker/id12_0002_test_id08701_8NPsTNx-erA.mp4"
    (touch(tmp_path, listed, twin, talking, "Celeb-real/id12_0002.mp4") / TEST_LIST).write_text(f"0 {listed}")
    index = CelebDFPlusPlus(tmp_path).index()
    assert [(video.method, video.group, video.split) for video in index.videos] == [
        ("", "id12_0002", "train"),
        ("BlendFace", "id0_0000", "test"),
        ("SadTalker", "id12_0002", "train"),
    ]
    assert (list(index.left_out), index.namespace) == ([twin], CelebDF.title)
    assert {video.method for video in CelebDFPlusPlus(tmp_path, methods="sadtalker").index().videos} == {
        "",
        "SadTalker",
    }
    with pytest.raises(DataError, match="Choose from: BlendFace, SadTalker, SimSwap"):
        CelebDFPlusPlus(tmp_path, methods="Sad").index()


def test_fakeavceleb_has_21544_files_of_500_people_and_fake_audio_is_real(samples, tmp_path):
    table = shutil.copyfile(samples / "labels/fakeavceleb/meta_data.csv", tmp_path / "meta_data.csv")
    with table.open(newline="") as lines:
        person_of = {
            f"{row['path'].partition('/')[2]}/{row['filename']}": row["source"] for row in csv.DictReader(lines)
        }
    index = FakeAVCeleb(touch(tmp_path, *person_of)).index()
    assert Counter(video.label for video in index.videos) == {"real": 1000, "fake": 20544}
    assert len({(person_of[video.path], video.split) for video in index.videos}) == 500
    assert not (index.missing or index.unlisted or index.left_out)


def test_fakeavceleb_table_whose_last_column_has_no_name(tmp_path):
    folder = "RealVideo-FakeAudio/Asian (East)/men/id1"
    (touch(tmp_path / "v1.2", f"{folder}/1.mp4") / "meta_data.csv").write_text(
        f"source,method,type,race,gender,path,\nid1,rtvc,RealVideo-FakeAudio,Asian (East),men,1.mp4,v1.2/{folder}"
    )
    assert [(v.path, v.label, v.method) for v in FakeAVCeleb(tmp_path).index().videos] == [
        (f"v1.2/{folder}/1.mp4", "real", "")
    ]


def test_deeperforensics_takes_its_real_videos_from_faceforensics(tmp_path):
    ids = {"train": "001", "val": "002", "test": "003"}
    root = touch(tmp_path / "deeper", "source_videos/M101/a.mp4", "manipulated_videos/end_to_end_level_1/001_M101.mp4")
    for split, source in ids.items():
        touch(root, f"manipulated_videos/end_to_end/{source}_M101.mp4", f"lists/splits/{split}.txt")
        (root / f"lists/splits/{split}.txt").write_text(f"{source}_M101.mp4\n")
    with pytest.raises(DataError, match=r"data\.originals="):
        DeeperForensics(root).index()
    originals = touch(tmp_path / "ff", *ffpp_paths([["001", "002"], ["003", "004"]], ["Deepfakes"]))
    index = DeeperForensics(root, originals=originals).index()
    assert [video.path for video in index.of("test")] == [
        "../ff/original_sequences/youtube/c23/videos/003.mp4",
        "manipulated_videos/end_to_end/003_M101.mp4",
    ]
    assert (len(index.videos), len(index.left_out), index.unlisted) == (6, 1, [])
    assert index.namespace == FaceForensics.title
    for split, pairs in {"train": [["003", "004"]], "val": [], "test": [["001", "002"]]}.items():
        write_json(originals / f"splits/{split}.json", pairs)
    index = DeeperForensics(tmp_path, methods="all", lists="ffpp").index()
    assert Counter(video.group for video in index.of("test")) == {"001": 3, "002": 2}


def test_ffiw_tests_on_val_and_keeps_equal_names_together(tmp_path):
    train = [f"{label}/train/videos/{n}.mp4" for label in ("source", "target") for n in range(4)]
    index = FFIW(touch(tmp_path, *train, "source/val/0.mp4", "target/val/0.mp4", "target_mask/val/0.mp4")).index()
    assert [(v.path, v.label) for v in index.of("test")] == [("source/val/0.mp4", "real"), ("target/val/0.mp4", "fake")]
    sides = [splits(index)[path] for path in train]
    assert sides[:4] == sides[4:]
    assert (set(sides), index.unlisted) == ({"train", "val"}, [])


def test_wilddeepfake_has_sequences_of_crops_in_shards_whose_numbers_repeat(tmp_path):
    sequences = [
        f"{label}_{side}/{shard}/{label}/{n}"
        for label in ("real", "fake")
        for side, shard in (("train", 1), ("train", 2), ("test", 1))
        for n in range(2)
    ]
    index = WildDeepfake(touch(tmp_path, *(f"{one}/{frame}.png" for one in sequences for frame in (9, 10)))).index()
    assert sorted(splits(index)) == sorted(sequences)
    assert set(Counter((video.split, video.label, video.group) for video in index.videos).values()) == {2}
    assert all(("_test/" in path) == (split == "test") for path, split in splits(index).items())
    assert (index.cropped, index.has_adjacent_frames, len(index.of("val"))) == (True, True, 4)


def test_deepfakedetection_is_a_test_set(tmp_path):
    acted = [
        "manipulated_sequences/DeepFakeDetection/c23/videos/01_11__talking_against_wall__9229VVZ3.mp4",
        "original_sequences/actors/c23/videos/02__exit_phone_room.mp4",
    ]
    index = DeepFakeDetection(touch(tmp_path, *acted, *ffpp_paths([["001", "002"]]))).index()
    assert (splits(index), index.unlisted) == (dict.fromkeys(acted, "test"), [])


@pytest.mark.parametrize(
    "reader", [CelebDFPlusPlus, FakeAVCeleb, DeeperForensics, FFIW, WildDeepfake, DeepFakeDetection]
)
def test_wrong_root_says_what_was_expected(reader, tmp_path):
    with pytest.raises(DataError, match="found: holiday/") as error:
        reader(touch(tmp_path, "holiday/a.mp4")).index()
    assert reader.layout in str(error.value)
