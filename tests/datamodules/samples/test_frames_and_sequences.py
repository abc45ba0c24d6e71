from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from datamodules.corpora.demo import Demo
from datamodules.corpora.folder import Folder
from datamodules.faces.settings import FaceSettings
from datamodules.faces.summary import Summary, Track
from datamodules.samples import sequences
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.frames import FrameDataModule
from datamodules.samples.sequences import ConsecutiveSampling, SequenceDataModule
from tests.helpers import scene, write_video


def clip(*tracks, label="real", frames=320):
    return SimpleNamespace(summary=Summary("ok", frames=frames, tracks=tracks), video=SimpleNamespace(label=label))


def track(sure_runs, number=0):
    return Track(number, ((0, 320),), 100, sure_runs)


def test_whole_frames_need_no_face_and_a_portrait_video_is_stretched_not_cropped():
    image = np.zeros((160, 90, 3), np.uint8)
    image[:16], image[-16:], image[16:-16, :9] = (255, 0, 0), (0, 255, 0), (0, 0, 255)
    write_video(Path("data/real/portrait.mp4"), [image] * 3, pix_fmt="yuv444p")
    (batch,) = FrameDataModule(Folder("data", split="all"), size=(90, 160), whole=True).test_dataloader()
    assert batch["images"].shape == (3, 3, 90, 160)
    expected = cv2.resize(image, (160, 90))
    assert np.abs(batch["images"][0].permute(1, 2, 0).numpy().astype(int) - expected).mean() < 3


def test_sequence_is_32_evenly_spaced_frames_with_gaps_filled_by_repeating_in_order():
    sampling = SequenceDataModule(Folder()).sampling
    whole, gaps = track(((0, 320),)), track(((0, 80), (240, 320)))
    assert sampling.sequence(clip(whole).summary, whole).tolist() == list(range(5, 320, 10))
    assert sampling.sequence(clip(gaps).summary, gaps).tolist() == sorted([*range(5, 80, 10), *range(245, 320, 10)] * 2)


@pytest.mark.parametrize(
    ("tracks", "reason"),
    [
        ([track(((0, 100),))], None),
        ([track(((0, 90),))], "few_good_faces"),
        ([track(())], "few_good_faces"),
        ([track(((0, 320),)), track(((0, 320),), 1)], "several_people"),
    ],
)
def test_papers_rules_leave_a_video_out_of_training_but_not_of_scoring(tracks, reason):
    data = SequenceDataModule(Folder())
    assert data.reason_to_leave_out(clip(*tracks)) == reason
    assert len(data.sampling.sequence(clip(*tracks).summary, tracks[0])) == 32


def test_sure_runs_are_the_frames_scored_095_or_more(tmp_path, extract):
    frames = [cv2.GaussianBlur(scene((0, 160, 120)), (0, 0), 0.3 + 8 * np.sin(n / 13) ** 2) for n in range(41)]
    stored = extract(write_video(tmp_path / "a.mp4", frames))
    rows = [row for row in stored.table.to_pylist() if row["track"] == 0]
    sure = [row["frame"] for row in rows if row["score"] >= 0.95]
    assert 0 < len(sure) < len(rows)
    assert [frame for run in stored.summary.tracks[0].sure_runs for frame in range(*run)] == sure


def test_each_of_several_people_is_scored_and_left_out_videos_are_counted(frametell):
    one, two = [scene((0, 80, 120))] * 16, [scene((0, 80, 120), (1, 240, 120))] * 16
    for number, (split, label) in enumerate((split, label) for split in ("train", "val") for label in ("real", "fake")):
        write_video(Path(f"data/{split}/{label}/{split}.mp4"), one + one[: number + 1])
    write_video(Path("data/train/real/two.mp4"), two)
    write_video(Path("data/train/real/brief.mp4"), one[:8] + [scene()] * 56)
    write_video(Path("data/train/fake/late.mp4"), [scene()] * 8 + one)
    write_video(Path("data/test/fake/pair.mp4"), two[:12])
    # They all show the same scene, which only groups of their own can keep apart.
    paths = [file.relative_to("data") for file in Path("data").rglob("*.mp4")]
    rows = "".join(f"{path},{path.parts[0]},{path.parts[1]},{path}\n" for path in paths)
    Path("data/list.csv").write_text(f"path,split,label,group\n{rows}")
    result = frametell.json(
        "train", "experiment=cnn3d", "scale=smoke", "data=manifest", "data.root=data", "faces.size=64"
    )
    notes = " ".join(result["notes"])
    assert "1 real several_people" in notes
    assert "1 real few_good_faces" in notes
    assert "3 gaps in 1 of 3 training videos" in notes
    assert result["coverage"]["fake"] == {"videos": 1, "scored": 1}
    (batch,) = SequenceDataModule(Folder("data"), faces=FaceSettings(size=64)).test_dataloader()
    assert (batch["track"].tolist(), batch["images"].shape) == ([0, 1], (2, 32, 3, 32, 32))


def test_consecutive_frames_never_span_a_gap():
    reader = SimpleNamespace(images=lambda clip, track, frames: frames)
    sampling, gapped = ConsecutiveSampling(5, reader), Track(0, ((0, 4), (5, 11)), 100)
    drawn = [
        sampling.train_samples(None, gapped, np.random.default_rng(seed))["images"][0].tolist() for seed in range(20)
    ]
    scored = sampling.eval_samples(None, gapped, {0: Evaluation()})["images"].tolist()
    assert sorted(map(list, set(map(tuple, drawn)))) == scored == [[5, 6, 7, 8, 9], [6, 7, 8, 9, 10]]


@pytest.mark.parametrize("augment", [False, True])
def test_stored_sequences_are_the_decoded_ones(augment, monkeypatch):
    def batches():
        module = SequenceDataModule(Demo(people=8, frames=64), faces=FaceSettings(size=128), augment=augment)
        return [next(iter(module.train_dataloader()))["images"], module.training_sampling()]

    stored, kind = batches()
    monkeypatch.setattr(sequences, "MAX_CACHED_BYTES", 0)
    decoded, other_kind = batches()
    assert type(kind) is not type(other_kind)
    assert stored.equal(decoded)
