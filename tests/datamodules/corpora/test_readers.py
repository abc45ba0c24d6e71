"""Each reader on a tree in its dataset's layout, with the real label files where they are at hand."""

import hashlib
import json
import shutil
from collections import Counter

import pytest

from datamodules.cache import Cache
from datamodules.corpora import ffpp
from datamodules.corpora.celebdf import TEST_LIST, CelebDF
from datamodules.corpora.dfdc import DFDC
from datamodules.corpora.dfdc_preview import DFDCPreview
from datamodules.corpora.ffpp import FaceForensics
from datamodules.corpora.folder import Folder
from datamodules.corpora.manifest import Manifest
from datamodules.errors import DataError
from tests.helpers import ffpp_paths, touch, write_json

PAIRS = {"train": [["001", "002"], ["003", "004"]], "val": [["005", "006"]], "test": [["007", "008"]]}
ALL_PAIRS = [pair for pairs in PAIRS.values() for pair in pairs]


def by_path(index, field):
    return {video.path: getattr(video, field) for video in index.videos}


def labels(videos):
    return Counter(video.label for video in videos)


@pytest.fixture
def ff(tmp_path):
    for split, pairs in PAIRS.items():
        write_json(tmp_path / "ff/splits" / f"{split}.json", pairs)
    return touch(tmp_path / "ff", *ffpp_paths(ALL_PAIRS))


def test_ffpp_official_splits_have_720_140_and_140_sources(samples, tmp_path):
    shutil.copytree(samples / "labels/ffpp/splits", tmp_path / "splits")
    pairs = [pair for file in (tmp_path / "splits").iterdir() for pair in json.loads(file.read_text())]
    index = FaceForensics(touch(tmp_path, *ffpp_paths(pairs, ffpp.PAPER_METHODS))).index()
    for split, count in {"train": 720, "val": 140, "test": 140}.items():
        assert len({source for video in index.of(split) for source in video.sources}) == count
        assert labels(index.of(split)) == {"real": count, "fake": 4 * count}
        assert hashlib.sha256((tmp_path / f"splits/{split}.json").read_bytes()).hexdigest() == ffpp.SPLITS_SHA256[split]
    assert not (index.missing or index.unlisted or index.left_out)


def test_celebdf_test_list_has_178_real_and_340_fake(samples, tmp_path):
    shutil.copy(samples / "labels/celebdf" / TEST_LIST, tmp_path)
    touch(tmp_path, *(tmp_path / TEST_LIST).read_text().split()[1::2])
    assert labels(CelebDF(tmp_path).index().of("test")) == {"real": 178, "fake": 340}


def test_dfdc_sample_has_77_real_and_323_fake_and_validation_2000_each(samples, tmp_path):
    shutil.copytree(samples / "labels/dfdc", tmp_path, dirs_exist_ok=True)
    sample, validation = tmp_path / "train_sample_videos", tmp_path / "validation"
    touch(sample, *json.loads((sample / "metadata.json").read_text()))
    touch(validation, *(f"{number}.mp4" for number in range(4000, 8000)))
    index = DFDC(sample).index()
    assert labels(index.videos) == {"real": 77, "fake": 323}
    assert all(len(labels(index.of(split))) == 2 for split in ("train", "val", "test"))
    index = DFDC(tmp_path).index()
    assert labels(index.of("val")) == {"real": 2000, "fake": 2000}
    assert by_path(index, "label")["validation/4000.mp4"] == "fake"
    assert {video.path.split("/")[0] for video in index.missing} == {"dfdc_train_part_3"}


def test_fake_stays_in_its_originals_split_and_names_repeat_across_methods(ff):
    index = FaceForensics(ff).index()
    assert len(index.videos) == 24
    assert {(video.path.split("/")[-1], video.group) for video in index.of("test")} == {
        (f"{name}.mp4", "007") for name in ("007", "008", "007_008", "008_007")
    }


def test_ffpp_takes_only_what_is_asked_for_and_names_the_rest(ff):
    mask = "manipulated_sequences/Deepfakes/masks/videos/001_002.mp4"
    touch(ff, mask, *ffpp_paths(ALL_PAIRS, ["FaceShifter"]), *ffpp_paths(ALL_PAIRS, ["Deepfakes"], "c40"), "stray.mp4")
    index = FaceForensics(ff).index()
    assert set(by_path(index, "method").values()) == {"", "Deepfakes", "Face2Face"}
    assert mask not in by_path(index, "label")
    assert index.unlisted == ["stray.mp4"]
    assert "FaceShifter/c23" in " ".join(index.notes)
    assert {video.method for video in index.missing} == {"FaceSwap", "NeuralTextures"}
    low = FaceForensics(ff, methods="deepfakes", compression="c40").index()
    assert (labels(low.videos), set(by_path(low, "compression").values())) == ({"real": 8, "fake": 8}, {"c40"})
    with pytest.raises(DataError, match=r"compression raw .*found: c23, c40.*Set data.compression=c23"):
        FaceForensics(ff, compression="raw").index()
    with pytest.raises(DataError, match="Choose from: Deepfakes"):
        FaceForensics(ff, methods=["Deepfake"]).index()


def test_ffpp_flat_layout_and_actor_fakes_without_their_reals(tmp_path):
    acted = "FaceForensics++_C23/DeepFakeDetection/01_11__talking_against_wall__9229VVZ3.mp4"
    touch(tmp_path, "FaceForensics++_C23/original/001.mp4", "FaceForensics++_C23/Deepfakes/001_002.mp4", acted)
    assert labels(FaceForensics(tmp_path, split="all").index().videos) == {"real": 1, "fake": 1}
    with pytest.raises(DataError, match="spot the studio"):
        FaceForensics(tmp_path, methods="all", split="all").index()
    touch(tmp_path, "original_sequences/actors/c23/videos/01__talking_against_wall.mp4")
    index = FaceForensics(tmp_path, methods="DeepFakeDetection").index()
    assert list(by_path(index, "group").values()) == ["01__talking_against_wall"] * 2


def test_ffpp_splits_are_downloaded_with_a_checksum_or_else_asked_for(ff, tmp_path, monkeypatch):
    served = (ff / "splits").rename(tmp_path / "served")
    monkeypatch.setattr(ffpp, "SPLITS_URL", served.as_uri())
    with pytest.raises(DataError, match=rf"checksum.*into {ff}/splits"):
        FaceForensics(ff).index(Cache("cache"))
    digests = {split: hashlib.sha256((served / f"{split}.json").read_bytes()).hexdigest() for split in PAIRS}
    monkeypatch.setattr(ffpp, "SPLITS_SHA256", digests)
    assert len(FaceForensics(ff).index(Cache("cache")).of("train")) == 12
    assert not (ff / "splits").exists()


def test_celebdf_keeps_the_test_list_and_leaves_out_what_shares_its_sources(tmp_path):
    (tmp_path / TEST_LIST).write_text(
        " 1 YouTube-real/00170.mp4\n1 Celeb-real/id0_0000.mp4\n0 Celeb-synthesis/id1_id2_0003.mp4"
    )
    leaks = ["Celeb-real/videos/id1_0003.mp4", "Celeb-synthesis/videos/id0_id5_0000.mp4"]
    free = [f"Celeb-real/videos/id7_000{n}.mp4" for n in range(3)] + ["Celeb-synthesis/videos/id7_id0_0001.mp4"]
    index = CelebDF(
        touch(tmp_path, "Youtube-real/videos/00170.mp4", "Celeb-real/videos/id0_0000.mp4", *leaks, *free)
    ).index()
    assert [video.path for video in index.of("test")] == [
        "Celeb-real/videos/id0_0000.mp4",
        "Youtube-real/videos/00170.mp4",
    ]
    assert sorted(index.left_out) == leaks
    assert [video.path for video in index.of("train", "val")] == free
    assert index.of("val")
    assert [video.path for video in index.missing] == ["Celeb-synthesis/id1_id2_0003.mp4"]


def test_celebdf_list_with_flipped_labels_is_refused(tmp_path):
    (tmp_path / TEST_LIST).write_text("0 Celeb-real/id0_0000.mp4")
    with pytest.raises(DataError, match=r"line 1.*1 means real"):
        CelebDF(touch(tmp_path, "Celeb-real/id0_0000.mp4")).index()


def test_dfdc_holds_out_whole_parts_unless_the_official_sets_are_there(tmp_path):
    for folder in ("dfdc_train_part_34", "dfdc_train_part_35", "dfdc_train_part_40", "train_sample_videos"):
        n = folder[-2:].replace("os", "40")
        entries = {f"r{n}.mp4": {"label": "REAL"}, f"f{n}.mp4": {"label": "FAKE", "original": f"r{n}.mp4"}}
        write_json(tmp_path / folder / "metadata.json", entries)
        touch(tmp_path / folder, *entries)
    index = DFDC(touch(tmp_path, "test_videos/x.mp4")).index()
    assert {(video.group, video.split) for video in index.videos} == {("r34", "train"), ("r35", "val"), ("r40", "test")}
    assert (len(index.videos), len(index.left_out), index.unlisted) == (6, 2, ["test_videos/x.mp4"])
    (touch(tmp_path, "test/a.mp4") / "test/labels.csv").write_text("filename,label\na.mp4,1\n")
    index = DFDC(tmp_path).index()
    assert [(video.path, video.label) for video in index.of("test")] == [("test/a.mp4", "fake")]
    assert len(index.of("train")) == 4


def test_dfdc_preview_groups_a_fake_with_its_target_who_is_named_second(tmp_path):
    entries = {
        "original_videos/11/11_A_001.mp4": {"label": "real", "set": "test"},
        "method_A/11/11_A/22_11_A_002.mp4": {"label": "fake", "set": "test"},
        "original_videos/22/22_A_001.mp4": {"label": "real", "set": "train"},
    }
    write_json(tmp_path / "dataset.json", entries)
    index = DFDCPreview(touch(tmp_path, *entries)).index()
    assert [(video.method, video.group, video.split) for video in index.videos] == [
        ("method_A", "11_a", "test"),
        ("", "11_a", "test"),
        ("", "22_a", "train"),
    ]


@pytest.mark.parametrize(
    ("real", "fake"),
    [
        ("real/0007.mp4", "fake/0007_fake.mp4"),
        ("Real/0007.MP4", "FAKE/swap/0003_0007.mov"),
        ("videos_real/v7.mp4", "videos_fake/vs7.mp4"),
        ("train/real/my clip.mkv", "train/fake/My Clip (fake).webm"),
    ],
)
def test_folder_links_a_fake_to_the_real_video_in_its_name(real, fake, tmp_path):
    other = real.replace("7", "70").replace("my", "your")
    index = Folder(touch(tmp_path, real, fake, other, "notes/x.mp4", "real/._0007.mp4")).index()
    assert by_path(index, "label") == {real: "real", other: "real", fake: "fake"}
    groups = by_path(index, "group")
    assert groups[real] == groups[fake] != groups[other]
    assert index.unlisted == ["notes/x.mp4"]


def test_real_videos_of_one_name_are_told_apart_by_their_folders_or_else_joined(tmp_path):
    touch(tmp_path, *(f"{label}/{person}/video.mp4" for label in ("real", "fake") for person in "abc"))
    assert (
        list(by_path(Folder(tmp_path).index(), "group").values())
        == [f"fake/{person}/video.mp4" for person in "abc"] * 2
    )
    touch(tmp_path, "fake/unknown/video.mp4")
    assert len(set(by_path(Folder(tmp_path).index(), "group").values())) == 1


def test_folder_keeps_the_users_splits_adds_validation_and_drops_a_leak(tmp_path):
    paths = [f"{split}/{label}/{n}.mp4" for split in ("train", "test") for label in ("real", "fake") for n in range(4)]
    index = Folder(touch(tmp_path, *paths, "train/real/x.mp4", "test/fake/x_fake.mp4")).index()
    assert {video.path for video in index.of("test")} == {*paths[8:], "test/fake/x_fake.mp4"}
    assert labels(index.of("val")) == {"real": 1, "fake": 1}
    assert list(index.left_out) == ["train/real/x.mp4"]


def test_symbolic_links_are_followed_and_a_loop_ends(tmp_path):
    touch(tmp_path, "elsewhere/a.mp4", "data/fake/b.mp4")
    (tmp_path / "data/real").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/fake/loop").symlink_to(tmp_path / "data")
    assert by_path(Folder(tmp_path / "data").index(), "label") == {"fake/b.mp4": "fake", "real/a.mp4": "real"}


@pytest.mark.parametrize("reader", [FaceForensics, CelebDF, DFDC, DFDCPreview, Folder])
def test_wrong_root_says_what_was_expected_and_what_was_found(reader, tmp_path):
    with pytest.raises(DataError, match="found: holiday/") as error:
        reader(touch(tmp_path, "holiday/a.mp4")).index()
    assert reader.layout in str(error.value)
    with pytest.raises(DataError, match="is not a folder"):
        reader(tmp_path / "absent").index()


def test_manifest_takes_other_column_names_and_bare_file_names(tmp_path):
    touch(tmp_path, "video/a.mp4", "video/b.mp4")
    (tmp_path / "meta.csv").write_text(
        "Filename,Video Ground Truth,Finetuning Set\na.mp4,Real,Train\nb.mp4,Fake,Test\nc.mp4,Fake,Test"
    )
    with pytest.raises(DataError, match=r"found: Filename.*data\.columns\.path="):
        Manifest(tmp_path).index()
    columns = {"path": "Filename", "label": "Video Ground Truth", "split": "Finetuning Set"}
    index = Manifest(tmp_path / "meta.csv", columns=columns).index()
    assert [(video.path, video.label, video.split) for video in index.videos] == [
        ("video/a.mp4", "real", "train"),
        ("video/b.mp4", "fake", "test"),
    ]
    assert [video.path for video in index.missing] == ["c.mp4"]


def test_manifest_asks_which_number_is_fake(tmp_path):
    (touch(tmp_path, "a.mp4", "b.mp4") / "list.csv").write_text("path,label\na.mp4,0\nb.mp4,1.0\n")
    with pytest.raises(DataError, match=r"data\.fake_label="):
        Manifest(tmp_path).index()
    assert by_path(Manifest(tmp_path, fake_label=0).index(), "label") == {"a.mp4": "fake", "b.mp4": "real"}
    assert by_path(Manifest(tmp_path, fake_label=1).index(), "label") == {"a.mp4": "real", "b.mp4": "fake"}
    with pytest.raises(DataError, match="one other value"):
        Manifest(tmp_path, fake_label=2).index()


@pytest.mark.parametrize(
    ("real", "fake", "setting"), [("False", "True", "True"), ("TRUE", "FALSE", "false"), ("no", "yes", "yes")]
)
def test_manifest_takes_truth_values_as_labels(real, fake, setting, tmp_path, frametell):
    (touch(tmp_path, "a.mp4", "b.mp4") / "list.csv").write_text(f"path,label\na.mp4,{real}\nb.mp4,{fake}\n")
    found = frametell.json("audit", "data=manifest", "data.root=.", f"data.fake_label={setting}")
    assert [row["label"] for row in found["videos"]] == ["real", "fake"]


def manifest_with(root, column, values):
    rows = [f"{n}.mp4,real,{value}" for n, value in enumerate(values)]
    (root / "list.csv").write_text("\n".join([f"path,label,{column}", *rows]))
    return touch(root, *(f"{n}.mp4" for n in range(len(values))))


@pytest.mark.parametrize("column", ["subset", "Partition", "used for", ""])
def test_manifest_finds_its_split_column_under_any_name(column, tmp_path):
    index = Manifest(manifest_with(tmp_path, column, ["Test"] * 5 + ["validation", "train"])).index()
    assert [video.split for video in index.videos] == ["test"] * 5 + ["val", "train"]


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("is_test", ["0", "1"], "is test may give one"),
        ("subset", ["A", "B"], "subset may give one"),
        ("one,two", ["train,test", "test,train"], "one or two may give one"),
        ("subset", ["train", "test", "holdout"], "line 4: subset is 'holdout'"),
    ],
)
def test_manifest_never_ignores_what_may_be_a_split_column(column, values, message, tmp_path):
    with pytest.raises(DataError, match=message):
        Manifest(manifest_with(tmp_path, column, values)).index()
    assert len(Manifest(tmp_path, split="groups").index().videos) == len(values)


def test_too_few_groups_are_told_to_add_videos_and_a_partial_download_to_draw_a_split(ff, tmp_path, frametell):
    touch(tmp_path / "few", *(f"{label}/{n}.mp4" for label in ("real", "fake") for n in range(2)))
    message = frametell.error("train", "data=folder", "data.root=few", "scale=smoke")
    assert "real videos form 2 groups and its fakes 2" in message
    assert "data.split=groups" not in message
    for file in ff.glob("**/00[78]*.mp4"):
        file.unlink()
    assert "data.split=groups" in frametell.error("train", "data=ffpp", f"data.root={ff}", "scale=smoke")
