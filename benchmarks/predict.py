"""`predict` on a 1080p video and on one ten times as long, from the command and from Python."""

import tempfile
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import typer

from benchmarks.measure import alone, command, decode, row, seconds
from datamodules.corpora.drawing import draw_clip


def drawn_video(file: Path) -> Path:
    """Ten seconds of a drawn face on a moving, grainy background."""
    grain = cv2.resize(np.random.default_rng(0).integers(60, 200, (270, 560, 3), np.uint8), (2240, 1080))
    with av.open(str(file), "w") as output:
        stream = output.add_stream("libx264", rate=30, options={"preset": "veryfast"}, width=1920, height=1080)
        for number, face in enumerate(draw_clip(0, 300)):
            image = np.array(grain[:, number : number + 1920], np.uint8)
            image[284:796, 704:1216] = cv2.resize(face, (512, 512))
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        output.mux(stream.encode(None))
    return file


def repeated(video: Path, times: int, file: Path) -> float:
    """Join copies of a video without coding it again, and return their length in seconds."""
    with av.open(str(video)) as source, av.open(str(file), "w") as output:
        given = source.streams.video[0]
        stream, length = output.add_stream_from_template(given), given.duration or 0
        for copy in range(times):
            source.seek(0)
            for packet in source.demux(given):
                if packet.dts is not None and packet.pts is not None:
                    packet.pts, packet.dts, packet.stream = (
                        packet.pts + copy * length,
                        packet.dts + copy * length,
                        stream,
                    )
                    output.mux(packet)
        return float(times * length * (given.time_base or Fraction(0)))


def _loaded(run: Path, video: Path) -> float:
    from lightning_app.predict import Predictor

    with Predictor(run) as predictor:
        return [seconds(predictor, [video]) for _ in range(2)][1]


def main(video: Path | None = None, recipes: str = "dianet") -> None:
    """Models are at `scale=small`, trained for a moment: their speed does not depend on their weights."""
    row("recipe", "video s", "command s", "x real time", "peak MB", "from Python, loaded s", "decoding on one thread s")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        video = video or drawn_video(folder / "drawn.mp4")
        for number, recipe in enumerate(recipes.split(",")):
            run, words = folder / recipe, ["data.people=8", "trainer.max_epochs=1", "samples.samples_per_video=4"]
            command("train", f"experiment={recipe}", *words, f"output={run}")
            for times in (1, 10) if number == 0 else (1,):
                length = repeated(video, times, file := folder / "joined.mp4")
                wall, memory = command("predict", run, file)
                row(
                    recipe,
                    length,
                    wall,
                    length / wall,
                    round(memory),
                    alone(_loaded, run, file)[0],
                    seconds(decode, file),
                )


if __name__ == "__main__":
    typer.run(main)
