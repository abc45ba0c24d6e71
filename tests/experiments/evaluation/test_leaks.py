"""A run refuses the test videos that it has seen, in whatever form they come."""

import json
import shutil
from pathlib import Path

import av
import cv2
import pytest

from datamodules.cache import Cache
from datamodules.corpora.celebdf import TEST_LIST, CelebDF
from datamodules.corpora.demo import Demo
from datamodules.corpora.drawing import draw_clip, write_clip
from datamodules.corpora.folder import Folder
from datamodules.corpora.manifest import Manifest
from datamodules.errors import DataError
from datamodules.faces.collection import Collection
from datamodules.faces.settings import FaceSettings
from experiments.errors import ConfigError
from experiments.evaluation.leaks import Seen, leave_out_related
from tests.helpers import write_video

pytestmark = pytest.mark.usefixtures("frametell")  # which starts no worker processes
WHOLE = FaceSettings().for_input(16, whole=True)


def draw(path, person, method="", quantiser=18):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_clip(Path(path), draw_clip(person, 26, method), quantiser)


def prepared(*corpora):
    return Collection([corpus.index() for corpus in corpora], WHOLE, Cache())


def stored(collection):
    return Seen.from_record(json.loads(json.dumps(Seen.of(collection, Cache()).record())))


def test_evaluate_refuses_remuxed_and_recoded_training_videos(frametell, trained):
    demo = Demo(people=8, frames=64).index()
    real, fake = (demo.root / next(v.path for v in demo.of("train") if v.label == label) for label in ("real", "fake"))
    draw("copies/real/stranger.mp4", 500)
    with av.open(str(real)) as source, av.open("copies/real/remuxed.mkv", "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    with av.open(str(fake)) as source:
        images = [cv2.resize(frame.to_ndarray(format="rgb24"), (160, 160)) for frame in source.decode(video=0)]
    write_video(Path("copies/fake/recoded.avi"), images, "mpeg4")
    message = frametell.error("evaluate", trained, "data=folder", "data.root=copies", "data.split=all", "output=out")
    assert "2 test videos" in message
    assert "fake/recoded.avi, real/remuxed.mkv." in message


def test_a_run_inherits_what_another_has_seen_and_an_old_record_still_refuses():
    draw("first/train/real/0.mp4", 0)
    draw("second/test/real/x.mp4", 0, quantiser=30)
    draw("second/train/real/y.mp4", 7)
    first, second = prepared(Folder("first")), prepared(Folder("second"))
    stored(second).refuse_seen("own", second.clips["test"], Cache())
    merged = Seen.from_record(stored(second).merge(stored(first)).record())
    with pytest.raises(DataError, match=r"test/real/x\.mp4"):
        merged.refuse_seen("own", second.clips["test"], Cache())
    mixed = prepared(Folder("second"), Folder("first"))
    with pytest.raises(DataError, match=r"test/real/x\.mp4"):
        stored(mixed).refuse_seen("own", mixed.clips["test"], Cache())
    shutil.copytree("first", "moved")
    old = Seen.from_record({"version": 1, "marks": sorted(stored(first).keys)})
    with pytest.raises(DataError, match="test videos of moved"):
        old.refuse_seen("moved", prepared(Folder("moved", split="all")).clips["test"], Cache())
    with pytest.raises(ConfigError, match=r"seen\.json is damaged"):
        Seen.from_record({"marks": [], "footage": ["AAAA"]})
    unseen = Folder("second", split="unseen").index()
    leave_out_related(unseen, [Folder("first").index()], Cache())
    assert [video.path for video in unseen.videos] == ["train/real/y.mp4"]


def test_a_test_list_with_given_groups_stays_as_it_is_and_audit_names_the_footage(frametell):
    draw("data/a.mp4", 1)
    draw("data/b.mp4", 1, "shuffled")
    Path("data/list.csv").write_text("path,label,group,split\na.mp4,real,one,train\nb.mp4,fake,two,test\n")
    collection = prepared(Manifest("data"))
    stored(collection).refuse_seen("own", collection.clips["test"], Cache())
    assert frametell.json("audit", "data=manifest", "data.root=data")["footage_crossing_splits"] == [["a.mp4", "b.mp4"]]


def test_whole_lists_train_on_a_test_fakes_original_and_say_so():
    paths = ["Celeb-synthesis/id0_id1_0000.mp4", "Celeb-real/id0_0000.mp4"]
    draw(f"data/{paths[0]}", 1, "shuffled")
    draw(f"data/{paths[1]}", 1)
    Path("data", TEST_LIST).write_text(f"0 {paths[0]}")
    assert [clip.video.path for clip in prepared(CelebDF("data"))] == paths[:1]
    collection = prepared(CelebDF("data", whole_lists=True))
    assert [(clip.video.path, clip.video.split) for clip in collection] == [(paths[1], "train"), (paths[0], "test")]
    index = collection.clips["test"][0].index
    assert "They are kept" in " ".join(index.notes)
    stored(collection).refuse_related("own", index)
    stored(collection).refuse_seen("own", collection.clips["test"], Cache())
    for other in (CelebDF("data"), CelebDF("data", split="all", whole_lists=True)):
        with pytest.raises(DataError, match="share a source"):
            stored(collection).refuse_related("other", other.index())
