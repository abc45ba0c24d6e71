"""RetinaFace through the real `retina-face` package. Its weights are set by hand here, so nothing is downloaded."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from datamodules.faces.retinaface import RetinaFace
from datamodules.video.reader import VideoReader
from tests.helpers import scene, write_video


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """Random weights, with heads that see a face in each smaller anchor of stride 32 and nowhere else."""
    from retinaface.model.retinaface_pth_model import RetinaFace as Network

    state = Network().state_dict()
    for name, value in state.items():
        if name.startswith("face_rpn"):
            value.zero_()
    state["face_rpn_stride32.cls_score.bias"][3] = 9
    state["face_rpn_stride32.landmark_pred.bias"][10:] = torch.tensor([-2, -1, 2, -1, 0, 0, -1, 2, 1, 2]) / 10
    file = tmp_path / ".deepface" / "weights" / "retinaface.pth"
    file.parent.mkdir(parents=True)
    torch.save(state, file)
    monkeypatch.setenv("DEEPFACE_HOME", str(tmp_path))
    return file


def test_boxes_and_landmarks_come_back_in_picture_coordinates(weights, tmp_path):
    with VideoReader(write_video(tmp_path / "a.mp4", [scene(size=(128, 128))])) as reader:
        (picture,) = reader
    # At a quarter of the size there is one such anchor: 256 px wide, centred on 7.5, its box clipped to 31.
    (face,) = RetinaFace().detect(picture, min_face=88)
    assert face.box == (0, 0, 31 * 4, 31 * 4)
    assert face.landmarks == pytest.approx((7.5 + 25.6 * np.array([[-2, -1], [2, -1], [0, 0], [-1, 2], [1, 2]])) * 4)


@pytest.mark.whole
def test_paper_preprocessing_runs_through_it_and_a_new_weight_file_is_not_served_stale(weights, tmp_path, frametell):
    write_video(tmp_path / "data/real/a.mp4", [scene(size=(64, 64))] * 5)
    words = ("prepare", "data=folder", "data.root=data", "preprocess=paper")
    assert frametell.json(*words)[0]["frames_with_face"] == 5  # MTCNN would find nothing in a blank picture.
    state = torch.load(weights)
    state["face_rpn_stride32.cls_score.bias"].zero_()
    torch.save(state, weights)
    assert frametell.json(*words)[0]["status"] == "no_face"


def test_missing_weights_say_where_to_put_the_file(frametell):
    error = frametell.error("prepare", "scale=smoke", "faces.detector=retinaface")
    assert ".deepface/weights/retinaface.pth" in error
    assert "serengil/deepface" in error


def test_warnings_are_not_silenced(weights):
    code = "import warnings; from datamodules.faces.retinaface import RetinaFace; RetinaFace(); warnings.warn('heard')"
    assert "heard" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
