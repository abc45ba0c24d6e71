"""What the store keeps, reuses and makes anew."""

import io
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, JpegImagePlugin

from datamodules.cache import Cache, file_digest, fingerprint
from datamodules.errors import DataError
from datamodules.faces.collection import data_hash
from datamodules.faces.crops import crops_of
from datamodules.faces.settings import FaceSettings
from datamodules.faces.weights import mtcnn_files
from datamodules.video.files import signature
from experiments.config.compose import resolve
from tests.helpers import scene, write_video

MOVING = [scene((0, 120 + 2 * n, 120)) for n in range(24)]


def test_crash_does_not_change_the_hash_of_the_data(prepared):
    videos = [write_video(Path("a.mp4"), MOVING[:5]), write_video(Path("b.mp4"), MOVING[:6])]
    first, second = prepared(*videos, crashing=["a.mp4"]), prepared(*videos)
    assert [clip.summary.status for clip in (*first, *second)] == ["unreadable", "ok", "ok", "ok"]
    assert data_hash(first) == data_hash(second)


@pytest.mark.parametrize("share", [0, 0.5])
def test_truncated_store_file_is_made_anew(share, prepared):
    (clip,) = prepared(write_video(Path("a.mp4"), MOVING[:5]))
    whole = clip.file.read_bytes()
    clip.file.write_bytes(whole[: int(len(whole) * share)])
    assert prepared("a.mp4")[0].file.read_bytes() == whole


def test_one_store_of_crops_serves_every_input_size():
    assert {FaceSettings().for_input(size) for size in (32, 224, 299, 380)} == {FaceSettings()}


def keeping(*frames):
    return lambda summary: {track.id: np.array(frames) for track in summary.tracks}


def test_video_that_is_only_scored_keeps_only_those_crops_and_they_are_the_same(prepared):
    (thin,) = prepared(write_video(Path("a.mp4"), MOVING), keep=keeping(3, 20))
    assert prepared("a.mp4", keep=keeping(20))[0].file == thin.file
    with pytest.raises(DataError, match="only the frames that are scored"):
        crops_of(thin).images(0, np.array([4]))
    (other,) = prepared("a.mp4", keep=keeping(4))
    (full,) = prepared("a.mp4")
    assert thin.summary == full.summary
    assert thin.file.stat().st_size < full.file.stat().st_size / 5
    for clip, frames in ((thin, np.array([3, 20])), (other, np.array([4]))):
        assert np.array_equal(crops_of(clip).images(0, frames), crops_of(full).images(0, frames))
        assert np.array_equal(crops_of(clip).landmarks(0, frames), crops_of(full).landmarks(0, frames))
    assert prepared("a.mp4", keep=keeping(9))[0].file == full.file
    with pytest.raises(KeyError):
        crops_of(full).images(0, np.array([24]))


OLDER = {"follow_every": 1, "quality": 95}


def write_version_1(video, stored):
    """Lay out a store file and its catalog line as version 1 did."""
    settings = {"detector": "mtcnn", "every": 30, "min_face": 0.08, "margin": 1.3, "size": 64, "lossless": False}
    settings |= {"windows": 0, "window_frames": 64, "whole": None, "degradation": None}
    folder = Cache("cache").folder("faces", 1, settings, [file_digest(file) for file in mtcnn_files()])
    catalog = folder / "catalog" / fingerprint(Path.cwd().resolve())
    catalog.mkdir(parents=True, exist_ok=True)
    summary = {
        name: asdict(stored.summary)[name] for name in ("status", "reason", "frames", "frames_with_face", "tracks")
    }
    table, file = stored.table.drop_columns(["angle", "scale"]), folder / f"{file_digest(video)}.arrow"
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_batch(
            pa.RecordBatch.from_pylist(table.to_pylist(), table.schema), {"summary": json.dumps(summary)}
        )
    (catalog / f"{file.stem}.jsonl").write_text(json.dumps([str(video), signature(video), file.stem, summary]) + "\n")
    return file


def test_version_1_file_is_reused_unless_that_version_read_its_video_wrongly(prepared, extract):
    faceless = extract(write_video(Path("blank.mp4"), [scene()] * 5))
    plain = write_video(Path("plain.mp4"), MOVING[:5])
    barred = write_video(Path("barred.mp4"), [np.pad(MOVING[0], ((240, 240), (160, 160), (0, 0)))] * 5)
    hdr = write_video(Path("hdr.mp4"), MOVING[:5], setup=lambda stream: setattr(stream.codec_context, "color_trc", 18))
    today = extract(plain, **OLDER)
    old = [write_version_1(plain, today), write_version_1(barred, faceless), write_version_1(hdr, faceless)]
    for _ in ("checked", "from the catalog"):
        clips = prepared(plain, barred, hdr, **OLDER)
        assert [clip.file == file for clip, file in zip(clips, old, strict=True)] == [True, False, False]
        assert [clip.summary.frames_with_face for clip in clips] == [5, 5, 5]
        assert clips[0].summary == today.summary
    assert np.array_equal(crops_of(clips[0]).images(0, np.array([2]))[0], today.crop(2))
    assert prepared(plain, align=True, **OLDER)[0].file != old[0]
    assert prepared(plain)[0].file != old[0]


def test_commands_keep_the_treatment_of_a_version_1_store_unless_told_otherwise(extract):
    def faces(**settings):
        found = resolve({"cache": "cache", "faces.size": 64} | settings).faces
        return found.follow_every, found.quality

    assert faces() == (4, 92)
    video = write_video(Path("plain.mp4"), MOVING[:5])
    write_version_1(video, extract(video, **OLDER))
    assert faces() == (1, 95)
    assert faces(**{"faces.quality": 92}) == faces(**{"faces.size": 96}) == (4, 92)


@pytest.mark.parametrize(("quality", "sampling"), [(92, 2), (95, 0)])  # Pillow's numbers for 4:2:0 and 4:4:4
def test_colour_is_stored_at_half_resolution_below_quality_95(quality, sampling, film):
    image = Image.open(io.BytesIO(film(MOVING[:5], quality=quality).table["crop"][0].as_py()))
    assert JpegImagePlugin.get_sampling(image) == sampling
