"""The tracker's coverage beside detection on every frame, and a worker's memory as a video grows."""

import tempfile
from functools import partial
from pathlib import Path

import av
import typer

from benchmarks.measure import peak_megabytes, row, videos_under
from datamodules.faces.extract import Extractor
from datamodules.faces.settings import FaceSettings
from datamodules.faces.store import StoredFaces
from datamodules.workers import map_unordered, usable_cores


def frames_with_face(video: Path, every: int) -> set[int]:
    with tempfile.TemporaryDirectory() as folder:
        Extractor(FaceSettings(every=every)).extract(video, Path(folder, "faces.arrow"))
        return set(StoredFaces(Path(folder, "faces.arrow")).table["frame"].to_pylist())


def coverage(video: Path) -> tuple[int, int]:
    detected = frames_with_face(video, 1)
    return len(detected & frames_with_face(video, FaceSettings().every)), len(detected)


def memory(repeats: int, video: Path) -> tuple[int, float]:
    """Return the frames and the peak memory of preparing a video that is joined to itself several times."""
    with tempfile.TemporaryDirectory() as folder:
        with av.open(f"{folder}/long.mp4", "w") as output:
            for repeat in range(repeats):
                with av.open(str(video)) as source:
                    own = source.streams.video[0]
                    stream = output.streams.video[0] if repeat else output.add_stream_from_template(own)
                    for packet in source.demux(own):
                        if packet.pts is not None and packet.dts is not None:
                            offset = repeat * (own.duration or 0)
                            packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                            output.mux(packet)
        summary = Extractor(FaceSettings()).extract(Path(folder, "long.mp4"), Path(folder, "faces.arrow"))
    return summary.frames, peak_megabytes()


def main(root: Path, most: int = 6) -> None:
    videos = videos_under(root, most)
    counts = {video: found for video, found in map_unordered(coverage, videos, usable_cores()) if found and found[1]}
    tracked, detected = map(sum, zip(*counts.values(), strict=True))
    worst = min(both / alone for both, alone in counts.values())
    print(
        f"The tracker has a face on {tracked:,} of {detected:,} frames: {tracked / detected:.2%}, at worst {worst:.2%}."
    )
    row("frames", "peak MB")
    for repeats in (1, 10):
        for _, found in map_unordered(partial(memory, video=videos[0]), [repeats], workers=1):
            row(*found or ("crashed",))


if __name__ == "__main__":
    typer.run(main)
