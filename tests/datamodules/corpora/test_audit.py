import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from datamodules.corpora.celebdf import TEST_LIST
from tests.helpers import touch, write_video


def noise(seed, width=32, frames=3):
    return list(np.random.default_rng(seed).integers(0, 255, (frames, 32, width, 3), dtype=np.uint8))


def test_audit_finds_a_shortcut_a_copy_and_a_stray_file_without_torch(frametell):
    for n in range(10):
        split = "test" if n < 3 else "train"
        write_video(Path(f"data/{split}/real/{n}.mp4"), noise(n, frames=3 + n))
        write_video(Path(f"data/{split}/fake/{n}.mp4"), noise(n + 50, width=34, frames=3 + n))
    shutil.copy("data/test/real/0.mp4", "data/train/real/copy.mp4")
    touch(Path("data"), "unsorted/x.mp4", "test/fake/9_again.mp4")
    code = """
import sys
sys.modules["torch"] = None
from lightning_app.cli import main
main(["audit", "data=folder", "data.root=data", "--json"])
"""
    found = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert found["shortcuts"]["resolution"] == 1
    assert found["shortcuts"]["codec"] == found["shortcuts"]["frame_rate"] == 0.5
    assert abs(found["shortcuts"]["length"] - 0.5) < 0.15
    assert found["duplicates_crossing_splits"] == [["test/real/0.mp4", "train/real/copy.mp4"]]
    assert (found["unlisted"], found["unreadable"]) == (["unsorted/x.mp4"], ["test/fake/9_again.mp4"])
    assert len(found["groups_crossing_splits"]) == 2
    left_out = ("fake/9", "real/9", "real/copy")
    assert [row["path"] for row in found["left_out"]] == [f"train/{name}.mp4" for name in left_out]
    assert {"split": "test", "label": "fake", "method": "fake", "videos": 4} in found["counts"]
    assert {"path", "label", "split", "group"} <= found["videos"][0].keys()
    assert "resolution 1.000 a shortcut" in " ".join(frametell("audit", "data=folder", "data.root=data").split())


def test_audit_lists_the_absent_test_videos_and_says_how_celebdf_departs(frametell):
    (touch(Path("data"), "Celeb-real/id0_0000.mp4") / TEST_LIST).write_text("1 YouTube-real/00170.mp4")
    shown = frametell("audit", "data=celebdf", "data.root=data")
    assert "YouTube-real/00170.mp4 (test)" in shown
    assert "Published figures" in shown
