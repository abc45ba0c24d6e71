"""A sweep grows without training anything twice."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers import FRAMETELL, folder_corpus, read_csv

FIVE = ["mesonet", "model_a", "model_b", "model_c", "cnn3d"]
OTHER_CAST = ("test.other.cast=1",)


def sweep(recipes, *words):
    Path("own.yaml").write_text("experiment: mesonet\ngrid: {experiment: [mesonet]}")
    return ("sweep", "ablation=own.yaml", "scale=smoke", f"grid.experiment=[{','.join(recipes)}]", *words)


def trainings(frametell):
    return re.findall(r"^Training \d+ of \d+: experiment-(\w+)_seed", frametell.err, re.MULTILINE)


def test_widened_sweep_does_only_the_new_work_and_gives_the_table_of_a_fresh_one(frametell):
    frametell(*sweep(FIVE, "output=papers/out"))
    old = {file: file.stat().st_mtime_ns for file in Path("papers/out/runs").glob("*/predictions.csv")}
    wide = sweep([*FIVE, "cnn_lstm"], *OTHER_CAST)
    frametell(*wide, "output=papers/out")
    assert trainings(frametell) == ["cnn_lstm"]
    assert {file: file.stat().st_mtime_ns for file in old} == old
    frametell(*wide, "output=fresh/out")
    assert len(trainings(frametell)) == 6
    table = Path("fresh/out/results.csv").read_text()
    assert Path("papers/out/results.csv").read_text() == table
    assert "it has the test set other" in frametell.error(*wide[:-1], "output=papers/out")

    frametell(*wide, "output=papers/second")
    assert (trainings(frametell), frametell.err.count("reuses the training of")) == ([], 6)
    shutil.rmtree("papers/out")
    Path("papers/second").rename("moved")
    frametell("report", "moved")
    assert Path("moved/results.csv").read_text() == table

    frametell("train", "experiment=mesonet", "scale=smoke", "output=alone")
    assert "reuses the training of" in frametell.err

    scored = frametell.json("evaluate", "moved", "data.cast=1")["results"]
    expected = [row for row in read_csv(Path("moved/results.csv")) if row["test_set"] == "other"]
    assert [(row["experiment"], row["frame_auc"]) for row in scored] == [
        (row["experiment"], float(row["frame_auc"])) for row in expected
    ]


@pytest.mark.whole
@pytest.mark.slow
def test_two_sweeps_that_need_the_same_training_at_once_both_get_it_whole():
    commands = [[FRAMETELL, *sweep(["mesonet"], f"output={name}")] for name in "ab"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in processes] == [0, 0]
    assert Path("a/results.csv").read_text() == Path("b/results.csv").read_text()


def test_compare_joins_folders_with_the_same_file_names_only_if_their_videos_are_the_same(trained, frametell):
    for root, person in (("a", 20), ("b", 21)):
        for file in list(folder_corpus(Path(root), [person]).rglob("*.mp4")):
            file.rename(file.with_name("clip.mp4"))
    shutil.copytree("a", "copy")
    for root, targets in (("a", 2), ("b", 3), ("copy", 3)):
        words = ("data=folder", f"data.root={root}", "data.split=all", f"evaluation.targets={targets}")
        frametell("evaluate", trained, *words, f"output=on-{root}")
    for other, columns in (("on-copy", 1), ("on-b", 2)):
        assert len({row["test_set"] for row in frametell.json("compare", "on-a", other)["results"]}) == columns
