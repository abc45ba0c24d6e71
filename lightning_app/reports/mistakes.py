"""One model's worst mistakes on a test set: the videos that lie furthest on the wrong side of the threshold."""

import base64
from dataclasses import dataclass
from pathlib import Path

from lightning_app.reports.tables import Rows, text
from models.metrics import Calibration
from sweeps.results import Row, TrialResult

MOST_MISTAKES = 12
FACE_PIXELS = 128


@dataclass(frozen=True)
class Mistakes:
    """`worst` are rows of predictions.csv with their `verdict`, and a `face` (JPEG in base 64) where it is shown."""

    threshold: float
    confusion: Rows
    count: int
    worst: list[Row]


def mistakes(one: TrialResult, test_set: str, faces: bool) -> Mistakes:
    """Real faces are shown only with `faces`. The demo's drawn ones are shown whenever the face store has them."""
    calibration = Calibration(**one.metrics["calibration"]["video"])
    scored = [row for row in one.predictions(test_set) if row["logit"] is not None]
    called: list[Row] = [
        row | {"verdict": "fake" if row["logit"] > calibration.threshold else "real"} for row in scored
    ]
    wrong = [row for row in called if row["verdict"] != row["label"]]
    worst = sorted(wrong, key=lambda row: -abs(row["logit"] - calibration.threshold))[:MOST_MISTAKES]
    drawn = one.corpus(test_set)["_target_"] == "Demo"
    shown = _faces(one, test_set, [row["path"] for row in worst], faces) if worst and (faces or drawn) else {}
    confusion = [
        {"label": label} | {f"called {verdict}": f"{count:,}" for verdict, count in verdicts.items()}
        for label, verdicts in one.on(test_set)["video_confusion"].items()
    ]
    worst = [row | {"score": text(row["score"]), "face": shown.get(row["path"])} for row in worst]
    return Mistakes(float(calibration.score(calibration.threshold)), confusion, len(wrong), worst)


def _faces(one: TrialResult, test_set: str, paths: list[str], may_prepare: bool) -> dict[str, str]:
    """Return a face of each video: the middle of its most suspect track, or of its main one in an older run."""
    import cv2

    from datamodules.cache import Cache
    from datamodules.faces.filling import any_crops
    from datamodules.faces.prepare import prepare, unprepared
    from experiments.config.schema import corpus
    from experiments.config.trust import require_trusted
    from experiments.evaluation.tables import FRAMES_FILE, read_parquet
    from experiments.storage.run_folder import RunFolder

    config = RunFolder(one.run).framed(one.config)
    require_trusted(one.corpus(test_set), one.trial.folder)
    # The run may come from another machine, which had its cache elsewhere.
    cache = Cache(config.cache if config.cache and Path(config.cache).is_dir() else None, dry=not may_prepare)
    index = corpus(one.corpus(test_set)).index(cache)
    as_listed = {path.removeprefix("./"): path for path in paths}
    videos = [video for video in index.videos if video.path in as_listed and video.split == "test"]
    is_prepared = not unprepared(index, config.test_faces, cache, videos, any_crops)
    if not (may_prepare or is_prepared):
        return {}
    suspects = {}
    if (file := one.folder(test_set) / FRAMES_FILE).exists():
        tracks = read_parquet(file).group_by(["path", "track"]).aggregate([("logit", "mean")]).sort_by("logit_mean")
        suspects = dict(zip(tracks["path"].to_pylist(), tracks["track"].to_pylist(), strict=True))
    faces = {}
    for clip in prepare(
        index, config.test_faces, cache, config.prepare, videos, keep=any_crops if is_prepared else None
    ):
        if clip.summary.tracks:
            stored, track = clip.faces(), suspects.get(clip.video.path, clip.summary.major_tracks()[0].id)
            if not (rows := stored.rows_with_crops(track)):
                continue
            image = stored.crop(rows[len(rows) // 2])
            scale = FACE_PIXELS / max(image.shape[:2])
            small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            faces[as_listed[clip.video.path]] = base64.b64encode(
                cv2.imencode(".jpg", small[..., ::-1])[1].data
            ).decode()
    return faces
