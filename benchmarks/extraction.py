"""Timing face extraction in this source tree and in a baseline tree, alternating between them video by video.

Each tree runs this file as a script, so both are measured by the same code.
"""

import json
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np

from benchmarks.measure import FRAMETELL, children_cpu_seconds, cpu_seconds, decode, process, row, videos_under
from datamodules.faces.extract import Extractor
from datamodules.faces.store import StoredFaces
from datamodules.video.reader import spread
from datamodules.video.still import read_header
from datamodules.workers import SINGLE_THREADED, tune_memory, usable_cores
from experiments.config.compose import parse, resolve

Totals = dict[str, Counter[str]]  # sums by resolution class


def select_videos(root: Path, count: int, skip: int) -> list[Path]:
    """Return `count` evenly spread videos, excluding those that `count=skip` would select."""
    excluded = set(videos_under(root, skip)) if skip else set()
    videos = [video for video in videos_under(root) if video not in excluded]
    return [videos[index] for index in spread(len(videos), count or len(videos))]


def list_source_trees(baseline: Path | None) -> dict[str, Path]:
    return {"ours": Path(__file__).parents[1]} | ({"baseline": baseline.absolute()} if baseline else {})


def classify_resolution(video: Path) -> str | None:
    """Return the video's resolution class, or None if it is unreadable."""
    if not (header := read_header(video)):
        return None
    short_side = min(header.width, header.height)
    return "1080p" if short_side >= 1080 else "720p" if short_side >= 720 else "smaller"


def measure_extraction(videos: Sequence[Path], overrides: Sequence[str], baseline: Path | None) -> Totals:
    """Print and return the CPU seconds of decoding and of extraction, on one thread with the networks loaded."""
    from benchmarks.measure import start_timer  # A baseline that runs this file has its own, older module.

    totals: Totals = defaultdict(Counter)
    trees, comparison, box_differences = list_source_trees(baseline), Counter[str](), [np.empty(0)]
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        timers = {
            name: stack.enter_context(start_timer(Path(__file__), tree, overrides, SINGLE_THREADED))
            for name, tree in trees.items()
        }
        files = {name: Path(directory, f"{name}.arrow") for name in trees}
        for video in videos:
            if resolution := classify_resolution(video):
                measured = {name: timer(_encode_request(video, files[name])) for name, timer in timers.items()}
                measured |= {"videos": 1, "decode": timers["ours"](_encode_request(video, None))}
                totals["all"].update(measured)
                totals[resolution].update(measured)
                if baseline:
                    box_differences.append(_compare_stores(files["ours"], files["baseline"], comparison))
    row("size", "videos", "decode s", *(f"{name} {unit}" for name in trees for unit in ("s", "x decode")))
    for resolution, total in totals.items():
        cells = (total[name] / divisor for name in trees for divisor in (1, total["decode"]))
        row(resolution, total["videos"], total["decode"], *cells)
    if baseline:
        differences = np.concatenate(box_differences)
        row("baseline's faces", "missing", "added", "identical crops", "box difference px: median", "99%", "max")
        quantiles = np.quantile(differences, [0.5, 0.99, 1]) if len(differences) else ()
        counts = (comparison[key] for key in ("baseline", "missing", "added", "identical"))
        row(*counts, *(f"{value:.2g}" for value in quantiles))
    return totals


def measure_command(videos: Sequence[Path], overrides: Sequence[str], baseline: Path | None, decode_s: float) -> None:
    """Print the cost of `frametell prepare`. Its start-up is the same command on one blank video per worker."""
    workers = usable_cores()
    row(f"the command, {workers} workers", "wall s", "CPU s", "start-up CPU s", "x decode less start-up", "peak MB")
    with tempfile.TemporaryDirectory() as directory:
        blank_videos = [_write_blank_video(Path(directory, f"{index}.mp4"), index) for index in range(workers)]
        for name, tree in list_source_trees(baseline).items():
            arguments = [*overrides, f"prepare.workers={workers}"]
            # The first run may compile bytecode.
            startup = min(_run_prepare(tree, blank_videos, arguments)[0] for _ in range(2))
            cpu, wall, peak = _run_prepare(tree, videos, arguments)
            row(name, wall, cpu, startup, (cpu - startup) / decode_s, round(peak))


def _run_prepare(tree: Path, videos: Sequence[Path], overrides: Sequence[str]) -> tuple[float, float, float]:
    """Return the CPU seconds, wall seconds and peak megabytes of `frametell prepare` with an empty cache."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "data/real").mkdir(parents=True)
        for index, video in enumerate(videos):
            Path(directory, f"data/real/{index}{video.suffix}").symlink_to(video.absolute())
        corpus = "data=folder", f"data.root={directory}/data", f"cache={directory}/cache"
        cpu_before = children_cpu_seconds()
        wall, peak = process("env", f"PYTHONPATH={tree}", FRAMETELL, "prepare", *corpus, *overrides)
    return children_cpu_seconds() - cpu_before, wall, peak


def _write_blank_video(file: Path, index: int) -> Path:
    """Write `index` + 2 black frames, so that each index gives a different content digest."""
    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", rate=30)
        stream.width = stream.height = 64
        for _ in range(index + 2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8), format="rgb24")))
        container.mux(stream.encode())
    return file


def _compare_stores(file: Path, baseline_file: Path, counts: Counter[str]) -> np.ndarray:
    """Match two stores' rows by frame and track, update `counts`, and return each match's largest box difference."""
    faces, baseline_faces = (
        {(face["frame"], face["track"]): face for face in StoredFaces(path).table.to_pylist()}
        for path in (file, baseline_file)
    )
    matches = [(face, baseline_faces[key]) for key, face in faces.items() if key in baseline_faces]
    counts.update(
        baseline=len(baseline_faces),
        missing=len(baseline_faces) - len(matches),
        added=len(faces) - len(matches),
        identical=sum(face["crop"] == expected["crop"] for face, expected in matches),
    )
    return np.array([np.abs(np.subtract(face["box"], expected["box"])).max() for face, expected in matches])


def _encode_request(video: Path, store_file: Path | None) -> str:
    return json.dumps([video, store_file], default=str)


def serve_requests(overrides: list[str]) -> None:
    """Print the CPU seconds to extract each [video, store_file] on stdin, or to decode it if store_file is null."""
    tune_memory()
    extractor = Extractor(resolve(parse(overrides)).faces)
    for video, store_file in map(json.loads, sys.stdin):
        if store_file:
            print(cpu_seconds(extractor.extract, Path(video), Path(store_file)), flush=True)
        else:
            print(cpu_seconds(decode, Path(video)), flush=True)


if __name__ == "__main__":
    serve_requests(sys.argv[1:])
