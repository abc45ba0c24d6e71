import os
import pickle
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from datamodules.samples.frames import FrameDataModule
from experiments.evaluation.verdict import FLAT
from experiments.storage.folders import read_record
from lightning_app.explanation import legible
from lightning_app.predict import predict
from tests.helpers import read_csv, scene, write_video


@pytest.mark.parametrize("recipe", ["dianet", "flow", "model_b", "frame_xception", "sequence_ensemble", "cnn_rnn"])
def test_copied_run_predicts_what_it_scored_in_testing_with_no_cache_and_explains_it(recipe, frametell):
    words = (f"experiment={recipe}", "scale=smoke")
    frametell("train", *words, "output=run")
    row = read_csv(Path("run/predictions.csv"))[0]
    shutil.copy(Path(frametell.json("audit", *words)["root"], row["path"]), "own video.mp4")
    shutil.move("run", "copy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(Path("no cache").absolute()))
        (found,) = frametell.json("predict", "copy", "own video.mp4", "--explain", "output=why")
    assert not Path("no cache/frametell").exists()
    assert (found["path"], found["status"]) == ("own video.mp4", "ok")
    assert found["logit"] == pytest.approx(float(row["logit"]), rel=1e-5, abs=1e-6)  # Batches differ in size.
    assert found["tracks"][0]["score"] == pytest.approx(found["score"])
    assert all(point["time"] == pytest.approx(point["frame"] / 30) for point in found["tracks"][0]["timeline"])
    assert all(words in found["trained_on"] for words in (recipe, "4 real and 4 fake", "synthetic"))
    assert Image.open(found["explanation"]["picture"]).width > 1000
    with av.open(found["explanation"]["video"]) as video:
        assert [round(frame.time * 30) for frame in video.decode(video=0)] == list(range(64))
    assert found["whole_frames"] == (recipe == "model_b" or recipe == "frame_xception")
    assert sum(found["explanation"]["regions"].values()) == pytest.approx(int(recipe == "dianet"))


@pytest.mark.whole
def test_each_file_of_a_folder_has_a_status_and_each_track_a_score(trained, frametell, capfd):
    write_video(Path("in/two.mp4"), [scene((0, 80, 120), (1, 240, 120))] * 20)
    write_video(Path("in/deeper/blank.mp4"), [scene()] * 20)
    Path("in/notes.txt").touch()
    Path("in/=text.mp4").write_text("no video")
    Image.fromarray(scene((0, 160, 120))).save("in/photo.jpg")
    found = {result["path"]: result for result in predict(trained, ["in", "in/photo.jpg"])}
    assert {
        path: (result["status"], result["score"] is None, result["verdict"] is None) for path, result in found.items()
    } == {
        "in/=text.mp4": ("unreadable", True, True),
        "in/deeper/blank.mp4": ("no_face", True, True),
        "in/two.mp4": ("ok", False, False),
        "in/photo.jpg": ("too_short", True, True),
    }
    assert "Images in in that are skipped as this model compares frames (1)" in (said := capfd.readouterr().err)
    assert "skipped as no video or image (1): notes.txt" in said
    low, high = sorted(track["score"] for track in found["in/two.mp4"]["tracks"])
    assert low < found["in/two.mp4"]["score"] < high
    assert (found["in/two.mp4"]["verdict"], found["in/two.mp4"]["warnings"]) == ("unsure", [FLAT])
    assert FLAT in read_record(trained / "metrics.json")["notes"]
    shown = frametell("predict", trained, "in/deeper")
    assert all(words in shown for words in ("no face was found", "is flat", "not proof", "trained on"))
    assert "no file or folder absent.mp4" in frametell.error("predict", trained, "absent.mp4")
    assert "cannot be set here" in frametell.error("predict", trained, "in", "model.gcb=false")


class OwnFrames(FrameDataModule):
    pass


def test_frame_model_with_its_own_datamodule_scores_a_photograph_upright(frametell):
    frametell("train", "experiment=mesonet", "scale=smoke", f"samples._target_={__name__}.OwnFrames", "output=run")
    upright, turned = Image.fromarray(scene((0, 160, 120))), Image.Exif()
    turned[0x0112] = 6
    Path("in").mkdir()
    upright.save("in/a.png")
    upright.transpose(Image.Transpose.ROTATE_90).save("in/b.PNG", exif=turned)
    Path("in/c.jpg").write_text("no image")
    a, b, c = predict("run", "in", explain="why")
    assert (a["status"], a["score"], c["status"]) == ("ok", b["score"], "unreadable")
    assert a["explanation"]["video"] is None
    assert cv2.imread(a["explanation"]["picture"]) is not None


def test_brief_and_small_faces_are_scored_or_else_listed_and_boxed(trained, frametell):
    shots = [scene((0, 160, 120))] * 100 + [scene((1, 160, 120), background=(20, 20, 30))] * 20
    shots += [scene((2, 160, 120), background=(240, 240, 230))] * 6 + [scene()] * 24
    inset = [scene((0, 100, 120, 220), (1, 270, 60, 90))] * 20
    files = write_video(Path("shots.mp4"), shots), write_video(Path("inset.mp4"), inset)
    found, with_inset = frametell.json("predict", trained, *files, "--explain", "output=why")
    assert [(round(30 * one["start"]), round(30 * one["end"])) for one in found["tracks"]] == [(0, 99), (100, 119)]
    (brief,) = found["not_scored"]
    assert (brief["start"], np.reshape(brief["box"], (2, 2)).mean(0)) == (4, pytest.approx([160, 120], abs=12))
    assert "6 frames" in brief["reason"]
    assert found["coverage"] == {"seconds": 5, "scored_seconds": 4, "samples": 8}
    assert len(with_inset["tracks"]) == 2
    with av.open(found["explanation"]["video"]) as video:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)]
    grey = [(np.abs(frames[number] - 110).max(axis=2) < 6).sum() for number in (122, 140)]
    assert grey[0] > 1500 > 10 * grey[1]


def test_name_in_a_picture_has_a_font_for_each_character_or_else_an_escape():
    text, families = legible("视频 é\U0010fffd.mp4")
    assert text.endswith(" é\\U0010fffd.mp4")
    assert (text[:2], len(families)) in [("视频", 2), ("\\u", 1)]


def test_grad_cam_points_at_what_the_score_depends_on():
    from models.full_frame import FullFrameCNN

    model = FullFrameCNN(size=34, kernels=[3], filters=[1], dropouts=[0.0]).eval()
    for parameter in model.parameters():
        torch.nn.init.constant_(
            parameter, 0.1 if parameter.ndim > 1 or parameter is model.network.blocks[0][2].weight else 0
        )
    images = torch.zeros(1, 3, 34, 34, dtype=torch.uint8)
    images[..., 5:9, 23:27] = 255
    heat = model.explain({"images": images}).heat.numpy()
    assert np.unravel_index(heat.argmax(), heat.shape) in [(2, 11), (2, 12), (3, 11), (3, 12)]
    assert not heat[8:].any()


def test_checkpoint_with_pickled_code_is_refused_and_the_code_does_not_run(trained, frametell):
    class Marker:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    shutil.copytree(trained, "run")
    torch.save({"state_dict": Marker()}, "run/checkpoints/best.ckpt", pickle_module=pickle)
    write_video(Path("a.mp4"), [scene()] * 2)
    assert "is damaged" in frametell.error("predict", "run", "a.mp4")
    assert not Path("ran").exists()
