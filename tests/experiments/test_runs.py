import json
import shutil
from pathlib import Path

import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.helpers import folder_corpus, kill_when, read_csv, run_command, scene, write_video

FOLDER = ("scale=smoke", "data=folder", "faces.size=64")


def logits(folder):
    return {row["path"]: float(row["logit"]) for row in read_csv(Path(folder) / "predictions.csv")}


def weights(folder):
    return torch.load(Path(folder) / "checkpoints/best.ckpt", weights_only=True)["state_dict"]


def same_weights(first, second):
    return all(map(torch.equal, weights(first).values(), weights(second).values()))


def test_run_folder_holds_config_versions_hash_metrics_and_predictions(trained):
    run, metrics = (json.loads((trained / name).read_text()) for name in ("run.json", "metrics.json"))
    rows = read_csv(trained / "predictions.csv")
    assert run["version"] == 2
    assert torch.__version__.startswith(run["versions"]["torch"])
    assert run["data_hash"]
    assert "gcb: true" in (trained / "config.yaml").read_text()
    assert [row["path"] for row in rows] == [
        "fake/0000_shuffled.mp4",
        "fake/0004_shuffled.mp4",
        "real/0000.mp4",
        "real/0004.mp4",
    ]
    assert metrics["video_auc"] == roc_auc_score(
        [row["label"] == "fake" for row in rows], list(logits(trained).values())
    )
    fitted = metrics["calibration"]["video"]
    odds = torch.tensor([*logits(trained).values()], dtype=torch.float64) * fitted["slope"] + fitted["offset"]
    assert [float(row["score"]) for row in rows] == pytest.approx(odds.sigmoid().tolist())
    assert metrics["synthetic"]
    assert "random weights" in " ".join(metrics["notes"])


def test_copied_run_scores_the_same_and_is_never_overwritten(trained, frametell):
    shutil.copytree(trained, "copy")
    result = frametell.json("evaluate", "copy")
    assert logits(result["output"]) == logits(trained)
    assert "already holds" in frametell.error("evaluate", "copy", "output=copy")
    assert "seed was 0" in frametell.error("train", "scale=smoke", "seed=1", "output=copy")
    assert "the run fixes its model" in frametell.error("evaluate", "copy", "model.gcb=false")
    assert "no run folder" in frametell.error("evaluate", "elsewhere")


def test_videos_that_cannot_be_scored_have_a_status_and_no_score(trained, frametell):
    root = folder_corpus(Path("data"), [20])
    write_video(root / "real/blank.mp4", [scene()] * 20)
    write_video(root / "real/short.mp4", [scene((0, 160, 120))] * 6)
    (root / "real/broken.mp4").write_text("no video")
    names = ["=1+1.mp4", *(path.relative_to(root).as_posix() for path in root.glob("real/*"))]
    (root / "fake/0020_fake.mp4").rename(root / names[0])
    (root / "list.csv").write_text("path,label,group\n" + "".join(f"{name},real,@g\n" for name in names))
    result = frametell.json("evaluate", trained, "data=manifest", "data.root=data", "data.split=all", "output=out")
    rows = read_csv(Path("out/predictions.csv"))
    assert {row["path"]: (row["status"], row["score"] != "") for row in rows} == {
        "./=1+1.mp4": ("ok", True),
        "real/0020.mp4": ("ok", True),
        "real/blank.mp4": ("no_face", False),
        "real/broken.mp4": ("unreadable", False),
        "real/short.mp4": ("too_short", False),
    }
    assert rows[0]["group"] == "'@g"
    assert (result["coverage"]["real"], result["video_auc"]) == ({"videos": 5, "scored": 2}, None)


def test_testing_on_what_the_run_trained_on_is_refused_even_under_another_name(trained, frametell):
    assert "trains or validates on" in frametell.error("evaluate", trained, "data.split=all", "output=out")
    Path("data/real").mkdir(parents=True)
    shutil.copy(Path(frametell.json("audit", "scale=smoke")["root"]) / "real/0002.mp4", "data/real/new.mp4")
    assert "real/new.mp4" in frametell.error(
        "evaluate", trained, "data=folder", "data.root=data", "data.split=all", "output=out"
    )


def test_one_run_mixes_corpora_and_tests_on_several_and_test_data_never_reaches_training(frametell):
    for split, people in (("train", [0, 1]), ("val", [2]), ("test", [3])):
        folder_corpus(Path("a") / split, people)
    folder_corpus(Path("b"), [4, 5, 6])
    folder_corpus(Path("c"), [7])
    words = ("train", *FOLDER, "data.root=a", "mix.b.root=b", "trainer.max_epochs=3")
    result = frametell.json(*words, "test.c.root=c", "test.c.split=all", "output=first")
    assert list(result["test_sets"]) == ["folder", "c"]
    assert list(logits("first/tests/c")) == ["fake/0007_fake.mp4", "real/0007.mp4"]
    assert sum(row["split"] == "train" for row in read_csv(Path("first/videos.csv"))) == 6
    training = json.loads(Path("first/training.json").read_text())
    best = max(training["history"], key=lambda epoch: (epoch["val_video_auc"], -epoch["val_loss"]))
    assert (training["best_epoch"], result["val_video_auc"]) == (best["epoch"], best["val_video_auc"])
    assert "trains or validates on" in frametell.error(*words, "test.b.root=b", "test.b.split=all")

    shutil.rmtree("a/test")
    folder_corpus(Path("a/test"), [8])
    frametell(*words, "output=second", "reuse=false")
    assert same_weights("first", "second")
    assert Path("first/calibration.json").read_text() == Path("second/calibration.json").read_text()

    words += ("test.c.root=c", "test.c.split=all", "output=first")
    frametell(*words)
    assert "scored again" in frametell.err
    assert list(logits("first")) == ["test/fake/0008_fake.mp4", "test/real/0008.mp4"]
    folder_corpus(Path("a/train"), [9])
    assert "have changed" in frametell.error(*words)


def test_default_output_never_lands_in_the_data_root(frametell):
    folder_corpus(Path(), [0, 1, 2])
    assert "never written to" in frametell.error("train", *FOLDER, "data.root=.")


def test_training_stops_when_validation_does_not_improve(frametell):
    frametell("train", "scale=smoke", "trainer.max_epochs=30", "patience=2", "output=run")
    aucs = [epoch["val_video_auc"] for epoch in json.loads(Path("run/training.json").read_text())["history"]]
    assert len(aucs) == aucs.index(max(aucs)) + 3


def test_killed_training_resumes_to_the_same_weights(frametell):
    words = ("train", "scale=smoke", "trainer.max_epochs=8", "samples.samples_per_video=16", "samples.workers=1")
    words += ("model.plateau=1",)
    kill_when(Path("killed/checkpoints/last.ckpt").exists, *words, "output=killed")
    assert not Path("killed/training.json").exists()
    frametell(*words, "output=killed")
    assert "epoch 0," not in frametell.err
    frametell(*words, "output=whole", "reuse=false")
    histories = [json.loads(Path(name, "training.json").read_text())["history"] for name in ("killed", "whole")]
    assert [epoch["train_loss"] for epoch in histories[0]] == [epoch["train_loss"] for epoch in histories[1]]
    assert same_weights("killed", "whole")


def test_training_that_is_told_to_stop_says_so_with_its_exit_code():
    words = ("train", "scale=smoke", "trainer.max_epochs=500", "patience=500", "output=run")
    assert kill_when(Path("run/checkpoints/last.ckpt").exists, *words, signal=15) == 130


def test_two_processes_train_and_score_each_video_once_beside_a_users_own_packages(frametell):
    for name in ("models", "experiments"):
        Path(name).mkdir()
        Path(name, "__init__.py").write_text("raise ImportError('the user\\'s own')")
    for split, people in (("train", [0, 1]), ("val", [2]), ("test", [3, 4])):
        folder_corpus(Path("data") / split, people)
    Path("data/test/real/0004.mp4").unlink()  # Two ranks do not divide three videos.
    done = run_command(
        "train", *FOLDER, "data.root=data", "trainer.accelerator=cpu", "trainer.devices=2", "output=two", "--json"
    )
    assert json.loads(Path("two/training.json").read_text())["devices"] == 2
    assert len(read_csv(Path("two/predictions.csv"))) == 3
    alone = frametell.json("evaluate", "two", "trainer.accelerator=cpu")
    assert logits(alone["output"]) == logits("two")
    assert alone["frame_auc"] == json.loads(done.stdout)["frame_auc"]


@pytest.mark.slow
def test_positive_control_comparing_frames_finds_the_shuffled_fakes(frametell):
    words = ("train", "scale=smoke", "data.people=24", "trainer.max_epochs=6", "evaluation.targets=32")
    words += (
        "samples.batch_size=32",
        "samples.samples_per_video=96",
        "model.width=32",
        "model.dropout=0",
        "samples.interval=[1,4]",
    )
    assert frametell.json(*words)["video_auc"] >= 0.9
    assert 0.3 <= frametell.json("evaluate", *Path("outputs").iterdir(), "evaluation.interval=0")["video_auc"] <= 0.7
