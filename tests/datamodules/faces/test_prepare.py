import json
import os
import resource
import subprocess
import sys
import time
from collections import namedtuple
from pathlib import Path

import pytest

from datamodules.faces.store import StoredFaces
from datamodules.workers import map_unordered
from tests.helpers import FRAMETELL, folder_corpus, kill_when, scene, write_video

pytestmark = pytest.mark.whole

PREPARE = ("prepare", "scale=smoke", "data=folder", "data.root=data", "cache=cache", "faces.size=64")


def stores():
    return sorted(Path("cache").glob("faces/*/*.arrow"))


def snapshot(root):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in (root, *root.rglob("*"))}


def test_bad_videos_get_a_status_and_the_root_is_never_written(frametell):
    root = folder_corpus(Path("data"), [0])
    write_video(root / "real/blank.mp4", [scene()] * 6)
    write_video(root / "fake/two.MOV", [scene((0, 80, 120), (1, 240, 120))] * 6, format="mov")
    (root / "fake/broken.mp4").write_bytes(b"\0" * 999)
    (root / "real/gone.mp4").symlink_to("nowhere.mp4")
    before = snapshot(root)
    rows = frametell.json(*PREPARE)
    assert {row["path"]: (row["status"], row["frames"], row["frames_with_face"], row["tracks"]) for row in rows} == {
        "real/0000.mp4": ("ok", 24, 24, 1),
        "fake/0000_fake.mp4": ("ok", 24, 24, 1),
        "real/blank.mp4": ("no_face", 6, 0, 0),
        "fake/two.MOV": ("ok", 6, 6, 2),
        "fake/broken.mp4": ("unreadable", 0, 0, 0),
        "real/gone.mp4": ("unreadable", 0, 0, 0),
    }
    assert "MB" in frametell.err
    assert snapshot(root) == before
    assert "fake/broken.mp4: unreadable" in frametell(*PREPARE)


def test_changed_video_or_setting_is_never_served_stale_and_a_moved_one_is_not_redone(frametell):
    video = write_video(Path("data/real/a.avi"), [scene((0, 160, 120))] * 6, "rawvideo")
    assert frametell.json(*PREPARE)[0]["status"] == "ok"
    before = video.stat()
    write_video(video, [scene()] * 6, "rawvideo")
    os.utime(video, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert video.stat().st_size == before.st_size
    assert frametell.json(*PREPARE)[0]["status"] == "no_face"
    written = {file: file.stat().st_mtime_ns for file in stores()}
    video.rename("data/real/b.avi")
    assert frametell.json(*PREPARE)[0]["status"] == "no_face"
    assert {file: file.stat().st_mtime_ns for file in stores()} == written
    frametell(*PREPARE, "faces.margin=1.5")
    assert len(stores()) == len(written) + 1


def test_prepared_corpus_starts_without_opening_a_video_or_a_store_file(frametell):
    folder_corpus(Path("data"), range(3))
    frametell(*PREPARE)
    code = """
import sys, loky, pyarrow
def refuse(*_, **__): raise AssertionError("opened a store file, or started a worker")
pyarrow.memory_map = loky.ProcessPoolExecutor = refuse
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith((".mp4", ".arrow")) and refuse())
from datamodules.corpora.folder import Folder
from datamodules.faces.settings import FaceSettings
from datamodules.samples.paired import PairedFrameDataModule
data = PairedFrameDataModule(Folder("data"), size=32, faces=FaceSettings(size=64), cache="cache", batch_size=4)
print(len(data.train_dataloader()), len(data.val_dataloader()) > 0, "av" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["16", "True", "False"]


@pytest.mark.slow
def test_kill_leaves_no_partial_entry_and_the_rest_is_kept(frametell):
    folder_corpus(Path("data"), range(4), frames=400)
    kill_when(lambda: len(stores()) >= 2 and any(Path("cache").glob("faces/*/.*.partial")), *PREPARE)
    kept = {file: file.stat().st_mtime_ns for file in stores()}
    assert 2 <= len(kept) < 8
    for journal in Path("cache").rglob("*.jsonl"):
        journal.write_bytes(journal.read_bytes()[:-9])
    rows = frametell.json(*PREPARE)
    assert [len(StoredFaces(Path(row["file"])).table) for row in rows] == [400] * 8
    assert {file: file.stat().st_mtime_ns for file in kept} == kept


def test_full_disk_is_a_clear_error_and_leaves_no_entry(frametell):
    folder_corpus(Path("data"), [0], frames=100)
    done = subprocess.run(
        [FRAMETELL, *PREPARE],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "could not be written" in done.stderr.splitlines()[-1]
    assert stores() == []
    assert [row["frames_with_face"] for row in frametell.json(*PREPARE)] == [100, 100]


def test_too_little_space_is_refused_before_any_work(frametell, monkeypatch):
    folder_corpus(Path("data"), [0])
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    assert "faces.windows" in frametell.error(*PREPARE)
    assert stores() == []


@pytest.mark.slow
def test_two_processes_fill_one_cache_at_once():
    folder_corpus(Path("data"), range(4), frames=60)
    both = [
        subprocess.Popen([FRAMETELL, *PREPARE, "prepare.workers=1", "--json"], stdout=subprocess.PIPE) for _ in "ab"
    ]
    first, second = (json.loads(process.communicate(timeout=200)[0]) for process in both)
    assert first == second
    assert [len(StoredFaces(file).table) for file in stores()] == [60] * 8


def test_cache_command_shows_sizes_and_clears_only_our_files(frametell):
    folder_corpus(Path("data"), [0])
    frametell(*PREPARE)
    Path("cache/faces/mine.txt").write_text("the user's own")
    assert frametell.json("cache", "cache=cache")["bytes"]["faces"] >= sum(file.stat().st_size for file in stores()) > 0
    assert "faces" in frametell("cache", "cache=cache", "--clear", "demo")
    assert len(stores()) == 2
    assert frametell.json("cache", "cache=cache", "--clear", "all")["bytes"]["faces"] == 0
    assert stores() == []
    assert Path("cache/faces/mine.txt").exists()
    assert "no cache stage" in frametell.error("cache", "cache=cache", "--clear", "..")


def test_item_that_crashes_its_process_does_not_stop_the_others():
    results = dict(map_unordered(lambda n: os._exit(1) if n == 3 else n * n, range(8), workers=2))
    assert results == {n: None if n == 3 else n * n for n in range(8)}


def test_worker_that_has_grown_is_kept():
    def grow(number):
        if number:
            os.kept = b"x" * 400_000_000
            time.sleep(0.6)
        return os.getpid()

    assert len({pid for _, pid in map_unordered(grow, range(5), workers=1)}) == 1


def test_asking_for_a_gpu_without_one_is_an_error(frametell):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is a GPU")
    folder_corpus(Path("data"), [0])
    assert "no GPU" in frametell.error(*PREPARE, "prepare.device=cuda")
