"""Label files as Windows and spreadsheets save them give the clean file's result, or a message that says why not."""

from functools import partial

import pytest

from datamodules.corpora.celebdf import TEST_LIST, CelebDF, CelebDFPlusPlus
from datamodules.corpora.deeperforensics import DeeperForensics
from datamodules.corpora.dfdc import DFDC
from datamodules.corpora.fakeavceleb import FakeAVCeleb
from datamodules.corpora.manifest import Manifest
from datamodules.errors import DataError
from tests.helpers import touch

FILES = {
    "manifest": (
        Manifest,
        "list.csv",
        "path,label,split\nclips/é.mp4,real,test\nclips/b.mp4,fake,test\n",
        ["clips/é.mp4", "clips/b.mp4"],
    ),
    "dfdc": (DFDC, "test/labels.csv", "filename,label\na.mp4,0\nb.mp4,1\n", ["test/a.mp4", "test/b.mp4"]),
    "fakeavceleb": (
        partial(FakeAVCeleb, split="all"),
        "meta_data.csv",
        "source,method,type,race,gender,filename,path\n"
        "id1,real,RealVideo-RealAudio,African,men,1.mp4,v1.2/x\nid1,fsgan,FakeVideo-RealAudio,African,men,1.mp4,v1.2/x\n",
        [f"{video}Video-RealAudio/African/men/id1/1.mp4" for video in ("Real", "Fake")],
    ),
    "celebdf_pp": (
        CelebDFPlusPlus,
        TEST_LIST,
        "1 Celeb-real/id0_0000.mp4\n0 Celeb-synthesis/FaceSwap/SimSwap/id1_id2_0000.mp4\n",
        ["Celeb-real/id0_0000.mp4", "Celeb-synthesis/FaceSwap/SimSwap/id1_id2_0000.mp4"],
    ),
    "celebdf": (
        CelebDF,
        TEST_LIST,
        "1 Celeb-real/id0_0000.mp4\n0 Celeb-synthesis/id1_id2_0000.mp4\n",
        ["Celeb-real/id0_0000.mp4", "Celeb-synthesis/id1_id2_0000.mp4"],
    ),
}
CHANGES = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";").replace(" ", ";"),
    "tabs": lambda text: text.replace(",", "\t").replace(" ", "\t"),
    "upper case": str.upper,
    "stray spaces": lambda text: "  " + text.replace(",", " , ").replace("\n", " \n "),
    "backslashes": lambda text: text.replace("/", "\\"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,\n\n"),
    "title": lambda text: "Labels, as of 1/2/2027\n\n" + text,
    "quotes": lambda text: "".join(
        '"' + line.replace(",", '","').replace(" ", '" "') + '"\n' for line in text.splitlines()
    ),
    "repeated rows": lambda text: text + text,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", FILES)
def test_saved_form_gives_the_clean_result(kind, change, tmp_path):
    reader, name, text, (real, fake) = FILES[kind]
    (touch(tmp_path, real, fake) / name).write_bytes(CHANGES[change](text).encode())
    index = reader(tmp_path).index()
    assert {video.path: (video.label, video.split) for video in index.videos} == {
        real: ("real", "test"),
        fake: ("fake", "test"),
    }
    assert not index.missing


@pytest.mark.parametrize("change", CHANGES)
def test_saved_form_of_a_list_of_names_gives_the_clean_result(change, tmp_path):
    for number, split in enumerate(("train", "val", "test")):
        touch(tmp_path, f"end_to_end/00{number}_W101.mp4", f"original/00{number}.mp4")
        (tmp_path / f"{split}.txt").write_bytes(CHANGES[change](f"00{number}_W101.mp4\n").encode())
    assert [video.split for video in DeeperForensics(tmp_path).index().videos] == ["train", "val", "test"] * 2


def test_json_with_a_bom_and_other_letter_case_gives_the_clean_result(tmp_path):
    text = '\ufeff{"A.MP4": {"Label": "real "},\r\n"b.mp4": {"LABEL": "Fake", "Original": "a.mp4"}}'
    (touch(tmp_path, "a.mp4", "b.mp4") / "Metadata.JSON").write_bytes(text.encode())
    assert [(video.label, video.group) for video in DFDC(tmp_path).index().videos] == [("real", "a"), ("fake", "a")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\na.mp4,real\n".encode("utf-16"), "not UTF-8"),
        (b"path,label\na.mp4,real\nb.mp4,\n", "line 3: label is ''"),
        (b"path,label\na.mp4,real\nb.mp4,unknown\n", "line 3: label is 'unknown'"),
        (b"path,label\na.mp4,real\nA.mp4,fake\n", "line 3: a.mp4 is listed before"),
        (b"path,label\n,real\n", "line 2: path is empty"),
        (b"path,label\na,b.mp4,real\n", "line 2: it has more cells"),
        (b'path,label\n"a.mp4,real\nb.mp4,fake\n', "quotation mark"),
        (b"path,label,label\na.mp4,real,fake\n", "more than one column named label"),
        (b"path,label,split\na.mp4,real,test\nb.mp4,fake,\n", "line 3: split is ''"),
        (b"a.mp4,real\n", "no header"),
        (b"", "no header"),
    ],
)
def test_unclear_table_is_refused_with_its_cause(content, message, tmp_path):
    (touch(tmp_path, "a.mp4", "b.mp4") / "list.csv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        Manifest(tmp_path).index()
