"""Folders of frames and single images, wherever a reader takes a video."""

import json

import pytest
from PIL import Image

from datamodules.corpora.celebdf import TEST_LIST, CelebDF
from datamodules.corpora.deepfakebench import DeepfakeBench
from datamodules.corpora.dfdc import DFDC
from datamodules.corpora.dfdc_preview import DFDCPreview
from datamodules.corpora.ffpp import FaceForensics
from datamodules.corpora.folder import Folder
from datamodules.corpora.manifest import Manifest
from datamodules.errors import DataError
from tests.helpers import ffpp_paths, touch, write_json

pytestmark = pytest.mark.usefixtures("frametell")  # which starts no worker processes
SCATTERED = ("000.png", "009.png", "018.png")


def frames(root, *folders, names=SCATTERED, size=(8, 8)):
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name in names:
            Image.new("RGB", size).save(root / folder / name)
    return root


def rows(index, *fields):
    return {video.path: tuple(getattr(video, field) for field in fields) for video in index.videos}


@pytest.fixture
def bench(tmp_path):
    """FaceForensics++ as DeepfakeBench ships it."""
    pairs = {"train": ["001", "002"], "val": ["003", "004"], "test": ["005", "006"]}
    for split, pair in pairs.items():
        write_json(tmp_path / f"FaceForensics++/{split}.json", [pair])
    for path in ffpp_paths(pairs.values(), ["Deepfakes"]):
        folder = "FaceForensics++/" + path.removesuffix(".mp4")
        frames(tmp_path, folder.replace("videos", "frames"), folder.replace("videos", "masks"))
        touch(tmp_path, folder.replace("videos", "landmarks") + "/000.npy")
    return tmp_path


def test_deepfakebench_tree_opens_with_no_further_setting(bench):
    index = FaceForensics(bench).index()
    assert {video.path.removeprefix("FaceForensics++/") for video in index.of("test")} == {
        *(f"original_sequences/youtube/c23/frames/{name}" for name in ("005", "006")),
        *(f"manipulated_sequences/Deepfakes/c23/frames/{name}" for name in ("005_006", "006_005")),
    }
    assert (len(index.videos), index.cropped, index.has_adjacent_frames, index.unlisted) == (12, True, False, [])
    assert not FaceForensics(bench, cropped=False).index().cropped


def test_videos_win_over_their_crops_unless_crops_are_asked_for_and_the_two_never_mix(bench):
    paths = ffpp_paths([["001", "002"]], ["Deepfakes"])
    touch(bench / "FaceForensics++", *paths[:2])
    with pytest.raises(DataError, match="mixes face crops"):
        FaceForensics(bench).index()
    index = FaceForensics(touch(bench / "FaceForensics++", *paths)).index()
    assert (sorted(rows(index)), index.cropped, index.has_adjacent_frames) == (sorted(paths), False, True)
    assert "data.cropped=true" in " ".join(index.notes)
    crops = FaceForensics(bench, cropped=True).index()
    assert [("/frames/" in path) for path in rows(crops)] == [True] * 12


def test_frames_stand_in_for_the_videos_that_label_files_list(tmp_path):
    celeb = frames(tmp_path / "celeb", "Celeb-real/frames/id0_0000", "Celeb-synthesis/frames/id0_id1_0000")
    (celeb / TEST_LIST).write_text("1 Celeb-real/id0_0000.mp4\n0 Celeb-synthesis/id0_id1_0000.mp4")
    dfdc = frames(tmp_path / "dfdc", "test/frames/a", "test/frames/b")
    (dfdc / "test/labels.csv").write_text("filename,label\na.mp4,0\nb.mp4,1")
    preview = frames(tmp_path / "preview", "original_videos/frames/1_A_001", "method_A/frames/2_1_A_001")
    entries = {"original_videos/1/1_A_001.mp4": "real", "method_A/1/1_A/2_1_A_001.mp4": "fake"}
    write_json(preview / "dataset.json", {path: {"label": label, "set": "test"} for path, label in entries.items()})
    for index in (CelebDF(celeb).index(), DFDC(dfdc).index(), DFDCPreview(preview).index()):
        assert sorted(rows(index, "label", "split").values()) == [("fake", "test"), ("real", "test")]
        assert index.cropped
        assert not (index.missing or index.unlisted)


def test_single_images_stand_in_for_videos(tmp_path):
    touch(tmp_path, "ff/original/001.jpg", "ff/original/002.jpg", "ff/Deepfakes/001_002.jpg", "dfdc/a.jpg")
    index = FaceForensics(tmp_path / "ff", split="all").index()
    assert (list(rows(index, "group").values()), index.has_adjacent_frames) == ([("001",)] * 3, False)
    write_json(tmp_path / "dfdc/metadata.json", {"a.mp4": {"label": "REAL"}})
    assert rows(DFDC(tmp_path / "dfdc").index(), "label") == {"a.jpg": ("real",)}


def test_folder_takes_videos_frames_and_images_but_no_videos_own_pictures(tmp_path):
    touch(tmp_path, "real/a.mp4", "real/a.jpg", "real/cover.jpg", "real/a/1.png", "real/b.JPG")
    frames(tmp_path, "fake/swap/my.clip", names=("frame_9.png", "frame_10.png"))
    assert rows(Folder(tmp_path).index(), "label", "method") == {
        "real/a.mp4": ("real", ""),
        "real/b.JPG": ("real", ""),
        "fake/swap/my.clip": ("fake", "swap"),
    }


def test_whole_frames_are_not_taken_for_crops_and_adjacent_ones_are_noticed(tmp_path):
    frames(tmp_path, "real/frames/0000", "fake/frames/0000_fake", names=("8.png", "9.png", "10.png"), size=(16, 9))
    index = Folder(tmp_path).index()
    assert (index.cropped, index.has_adjacent_frames) == (False, True)
    assert sorted(rows(index, "method", "group").values()) == [(m, "fake/frames/0000_fake") for m in ("", "fake")]


def test_numbered_images_of_a_method_are_stills_if_the_real_ones_are_or_if_asked(tmp_path):
    touch(tmp_path, "a/real/1.png", "a/real/2.png", "a/fake/gan/7.png", "a/fake/gan/8.png")
    assert list(rows(Folder(tmp_path / "a").index(), "method").values()) == [("gan",), ("gan",), ("",), ("",)]
    touch(tmp_path, "b/real/web/1.png", "b/real/web/2.png", "b/fake/gan/7.png", "b/fake/gan/8.png")
    index = Folder(tmp_path / "b").index()
    assert (list(rows(index)), "data.stills=true" in " ".join(index.notes)) == (["fake/gan", "real/web"], True)
    assert len(Folder(tmp_path / "b", stills=True).index().videos) == 4


def test_loose_frames_of_one_video_stay_together(tmp_path):
    touch(tmp_path, *(f"real/{name}_frame{n}.jpg" for name in ("anna", "ben") for n in range(3)))
    touch(tmp_path, *(f"fake/img_{n}.jpg" for n in range(10, 16)))
    assert len({video.group for video in Folder(tmp_path).index().videos}) == 2 + 6


def test_manifest_lists_folders_and_images_by_path_or_bare_name(tmp_path):
    root = touch(frames(tmp_path / "data", "clips/a", "clips/b", "../outside/c"), "faces/D.jpg", "faces/e.jpg")
    listed = ["clips\\a\\", "b", tmp_path / "outside/c", "faces/d.JPG", "e.jpg", "faces/absent.jpg"]
    (root / "list.csv").write_text("path,label\n" + "".join(f"{path},real\n" for path in listed))
    index = Manifest(root).index()
    assert list(rows(index)) == ["../outside/c", "clips/a", "clips/b", "faces/D.jpg", "faces/e.jpg"]
    assert [video.path for video in index.missing] == ["faces/absent.jpg"]


def entries(label, *folders, names=SCATTERED):
    return {
        folder.replace("\\", "/").rpartition("/")[2]: {"label": label, "frames": [f"{folder}/{name}" for name in names]}
        for folder in folders
    }


def test_json_index_is_found_under_the_root_and_its_leak_is_reported(tmp_path, frametell):
    reals = [f"Celeb-real/frames/id{n}_0000" for n in range(6)]
    fakes = [f"Celeb-synthesis/frames/id{n}_id9_0000" for n in range(6)]
    root = frames(tmp_path / "data", *(f"celeb/{folder}" for folder in reals + fakes[:-1]))
    content = {}
    for label, folders, tests in (("CelebDFv1_real", reals, reals[:1]), ("CelebDFv1_fake", fakes, fakes[:2])):
        far = {"train": folders, "val": tests, "test": tests}
        content[label] = {
            split: entries(label, *(f"D:/sets/Celeb-DF-v1/{one}".replace("/", "\\") for one in listed))
            for split, listed in far.items()
        }
    (root / "dataset_json").mkdir()
    (root / "dataset_json/Celeb-DF-v1.json").write_text("\ufeff" + json.dumps({"Celeb-DF-v1": content}))
    found = frametell.json("audit", "data=deepfakebench", f"data.root={root}")
    tests = [f"celeb/{folder}" for folder in (reals[0], *fakes[:2])]
    assert [row["path"] for row in found["videos"] if row["split"] == "test"] == tests
    assert [row["path"] for row in found["listed_in_several_splits"]] == tests
    assert [row["path"] for row in found["left_out"]] == [f"celeb/{reals[1]}"]
    assert (len(found["missing"]), {row["split"] for row in found["videos"]}) == (1, {"train", "val", "test"})
    assert "leaks: 3 of its test videos are in its train list too" in " ".join(found["notes"])
    whole = DeepfakeBench(root, whole_lists=True).index()
    assert (len(whole.videos), len(whole.of("test")), whole.namespace) == (11, 3, CelebDF.title)


def test_json_index_never_takes_another_methods_or_compressions_frames(bench):
    def listed(label, folder, *names):
        return {"test": {c: entries(label, *(f"/x/FF/{folder}/{c}/frames/{n}" for n in names)) for c in ("c23", "c40")}}

    content = {
        "FF-real": listed("FF-real", "original_sequences/youtube", "005"),
        "FF-DF": listed("FF-DF", "manipulated_sequences/Deepfakes", "005_006"),
        "FF-F2F": listed("FF-F2F", "manipulated_sequences/Face2Face", "006_005"),
    }
    content["FF-DF"]["val"] = {"label": "FF-DF", "frames": ["stray.png"]}
    write_json(bench / "dataset_json/FF.json", {"FF": content})
    write_json(bench / "dataset_json/Other.json", {})
    with pytest.raises(DataError, match=r"FF\.json, dataset_json/Other\.json.*data\.file="):
        DeepfakeBench(bench).index()
    index = DeepfakeBench(bench, file="ff").index()
    assert list(rows(index, "method", "group").values()) == [("Deepfakes", "005"), ("", "005")]
    assert ([video.method for video in index.missing], index.namespace) == (["Face2Face"], FaceForensics.title)
    with pytest.raises(DataError, match="none of its 3 listed videos is there"):
        DeepfakeBench(bench, file="FF", compression="c40").index()
    with pytest.raises(DataError, match="lists no frames"):
        DeepfakeBench(bench, file="Other").index()


def test_df40_paths_match_by_their_method_and_end(tmp_path):
    local = {
        "DF40/DiT/cdf/Celeb-real/id0_0000": "test/DiT/cdf/Fake_from_Celeb-real/id0_0000",
        "DF40/sd2.1/cdf/Celeb-real/id0_0000": "test/sd2.1/cdf/Celeb-real/id0_0000",
        "Celeb-DF-v2/Celeb-real/frames/id0_0000": "reals/Celeb-real/frames/id0_0000",
    }
    frames(tmp_path, *local.values(), "test/e4e/cdf/inversions")
    content = {
        label: {"test": entries(label, f"datasets/{folder}")}
        for label, folder in zip(("DiT_Fake", "sd2.1_Fake", "DiT_Real"), local, strict=True)
    }
    single = {name: {"label": "e4e_Fake", "frames": [f"datasets/DF40/e4e/cdf/inversions/{name}"]} for name in SCATTERED}
    write_json(tmp_path / "all.json", {"all": content | {"e4e_Fake": {"test": single}}})
    assert rows(DeepfakeBench(tmp_path / "all.json").index(), "method") == {
        **dict(zip(local.values(), [("DiT",), ("sd2.1",), ("",)], strict=True)),
        **{f"test/e4e/cdf/inversions/{name}": ("e4e",) for name in SCATTERED},
    }
