"""Generated videos with faces at known places, and empty trees in the datasets' layouts."""

import csv
import json
import re
import signal as signals
import struct
import subprocess
import sys
import time
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

from datamodules.corpora.drawing import SIDE, draw_clip, draw_portrait, write_clip

FRAMETELL = str(Path(sys.executable).with_name("frametell"))
# Tracebacks, Python's warnings, and the prefixes of the logs of torch, glog, ONNX Runtime, Gloo, nanobind and W&B.
LIBRARY_NOISE = re.compile(
    r"Traceback|Exception ignored|Warning|WARNING|"
    r"^(\[rank\d+\]: ?)?\[?[WEI]\d{3,4} |\[[WE]:|\[Gloo\]|^nanobind|^wandb:",
    re.MULTILINE,
)


@cache
def portrait(seed, side):
    return cv2.resize(
        draw_portrait(seed).image.clip(0, 255).astype(np.uint8), (side, side), interpolation=cv2.INTER_AREA
    )


def scene(*people, size=(320, 240), background=(120, 140, 110)):
    """Draw heads given as (seed, x, y) or (seed, x, y, portrait's side), with the face's centre at (x, y)."""
    image = np.full((size[1], size[0], 3), background, np.uint8)
    for seed, x, y, side in ((*person, SIDE)[:4] for person in people):
        head = cv2.ellipse(
            np.zeros((side, side), np.uint8), ((side / 2, side * 0.49), (side * 0.52, side * 0.68), 0), 1, -1
        )
        move = np.array([[1.0, 0, x - side / 2], [0, 1, y - side * 0.52]])
        mask = cv2.warpAffine(head, move, size) > 0
        image[mask] = cv2.warpAffine(portrait(seed, side), move, size)[mask]
    return image


def write_video(path, images, codec="libx264", pix_fmt="yuv420p", setup=None, stamps=None, colour=None, **container):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {
        "libx264": {"crf": "12", "preset": "veryfast"},
        "libx265": {"crf": "12", "preset": "ultrafast", "x265-params": "log-level=none"},
        "libvpx-vp9": {"crf": "12", "b": "0", "deadline": "realtime"},
        "libsvtav1": {"crf": "12", "preset": "12"},
        "mpeg4": {"b": "8M"},
    }.get(codec, {})
    with av.open(str(path.absolute()), "w", **container) as output:
        stream = output.add_stream(codec, rate=30, options=options)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = pix_fmt
        if setup:
            setup(stream)
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame = frame.reformat(format=pix_fmt, **colour or {})
            frame.pts, frame.time_base = stamps[number] if stamps else number, Fraction(1, 30)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def centres(stored, track=0):
    """Return the frames of a track, and its box's centre in each."""
    rows = [row for row in stored.table.drop_columns("crop").to_pylist() if row["track"] == track]
    return [row["frame"] for row in rows], np.array([row["box"] for row in rows]).reshape(-1, 2, 2).mean(axis=1)


def folder_corpus(root, people, frames=24):
    for person in people:
        for label, name in (("real", f"{person:04d}"), ("fake", f"{person:04d}_fake")):
            (root / label).mkdir(parents=True, exist_ok=True)
            write_clip(root / label / f"{name}.mp4", draw_clip(person, frames, "shuffled" if label == "fake" else ""))
    return root


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def write_json(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value))


def ffpp_paths(pairs, methods=("Deepfakes", "Face2Face"), compression="c23"):
    orders = [order for pair in pairs for order in (pair, pair[::-1])]
    reals = [f"original_sequences/youtube/{compression}/videos/{a}.mp4" for a, _ in orders]
    return reals + [f"manipulated_sequences/{m}/{compression}/videos/{a}_{b}.mp4" for m in methods for a, b in orders]


def read_csv(file):
    with file.open(newline="", encoding="utf-8") as table:
        return list(csv.DictReader(table))


def run_command(*words, **options):
    done = subprocess.run([FRAMETELL, *map(str, words)], capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stderr
    assert not LIBRARY_NOISE.search(done.stderr), done.stderr
    return done


def kill_when(condition, *words, signal=9):
    """Start the command, send it a signal as soon as the condition holds, and wait until all its processes are gone."""
    process = subprocess.Popen(
        [FRAMETELL, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signals.signal(signals.SIGINT, signals.SIG_DFL),  # A background job inherits it ignored.
    )
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.send_signal(signal)
    process.communicate(timeout=60)  # The pipes close only when the last child has ended too.
    return process.returncode


def study_trials(folder):
    import optuna
    from optuna.storages.journal import JournalFileBackend

    storage = optuna.storages.JournalStorage(JournalFileBackend(f"{folder}/study.journal"))
    return optuna.load_study(study_name=None, storage=storage).trials


def invented_sweep(words, shift=lambda labels, split: 1.0, groups=40, methods=("swap",), output="out"):
    """Fill a sweep's folder with random scores, whose fakes lie `shift` above the reals. Nothing is trained."""
    import torch

    from datamodules.corpora.index import Index, Video
    from datamodules.faces.prepare import Clip
    from datamodules.faces.summary import Summary
    from experiments.config.compose import parse
    from experiments.evaluation import scoring
    from experiments.evaluation.predictions import Predictions
    from experiments.storage.folders import write_record
    from models.scores import Scores
    from sweeps import trial_list
    from sweeps.plan import plan

    planned, random = plan(parse([*words.split(), f"output={output}"])), torch.Generator().manual_seed(0)
    videos = [
        Video(f"{label}/{n}.mp4", label, (), method, group=str(n))
        for n in range(groups)
        for label, method in (("real", ""), ("fake", methods[n % len(methods)]))
    ]
    index = Index("invented", Path(), videos, "", synthetic=True)
    clips, numbers = [Clip(index, video, Path(), "", Summary("ok")) for video in videos], torch.arange(len(videos))

    def outcome(by):
        logits = torch.randn(len(videos), generator=random) + by * (numbers % 2)
        return Predictions(clips, Scores(numbers, *[numbers * 0] * 3, numbers % 2, logits))

    with planned.folder.claimed() as folder:
        planned.folder.mark(design=planned.design)
        for job in planned.jobs:
            history = [{"epoch": n, "train_loss": 1 / (n + 1), "val_video_auc": 0.5, "seconds": 1.0} for n in range(3)]
            corpus = {"corpus": "invented", "synthetic": True, "real": 7, "fake": 9, "methods": list(methods)}
            training = {"remarks": [], "trainable": 1, "history": history, "pruned": False, "trained_on": [corpus]}
            write_record(job.run.training_file, training | {"checkpoint": str(job.run.path)})
            job.run.write_config(job.config)
            for trial in job.trials:
                config, validation = trial.config, outcome(shift(trial.swept, "val"))
                names = [config.data["name"]] * (config.data not in config.test.values()) + list(config.test)
                calibrations = validation.calibrate()
                record = {"val_video_auc": validation.metrics(calibrations)["video_auc"]}
                tests = {name: outcome(shift(trial.swept, "test")) for name in names}
                scoring.write_results(trial, job.run, tests, calibrations, record)
        trial_list.write(planned, planned.jobs, words.split())
    return folder


BLOCK, HEADER = 32768, 7


def _records(file):
    """Read a .wandb file, which is a LevelDB log of protobuf records."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pending = file.read_bytes(), HEADER, b""
    while at + HEADER <= len(content):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        pending += content[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def wandb_runs(folder, kind):
    """Read back the offline W&B runs of one job type."""
    for file in Path(folder, "wandb").glob("offline-run-*/*.wandb"):
        logged = list(_records(file))
        run = next(record.run for record in logged if record.HasField("run"))
        if run.job_type == kind:
            yield {
                "group": run.run_group,
                "files": file.parent / "files",
                "config": _values(run.config.update),
                "summary": _values(item for record in logged for item in record.summary.update),
                "history": [_values(record.history.item) for record in logged if record.HasField("history")],
                "exits": [record.exit.exit_code for record in logged if record.HasField("exit")],
            }
