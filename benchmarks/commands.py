"""Every command as a user runs it, at `scale=smoke` on 16 demo videos and on ten times as many.

The floor is starting Python and importing the libraries that the command cannot do without.
"""

import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import FRAMETELL, command, process, row, seconds

START = (
    "import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'; from datamodules.workers import tune_memory; tune_memory(); "
)


def _open_page(folder: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        words = [FRAMETELL, "ui", folder, f"port={probe.getsockname()[1]}"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        assert any("The page is at" in line for line in server.stderr)
        server.terminate()


def main() -> None:
    floors = {
        name: min(process(sys.executable, "-c", f"{START}import {name}")[0] for _ in range(2))
        for name in ("typer", "av", "av, cv2, onnx, onnxruntime", "lightning, timm", "matplotlib.figure", "gradio")
    }
    bare, decoding, onnx, lightning, plotting, gradio = floors.values()
    row("command", "s", "peak MB", "ten times the videos: s", "peak MB", "floor s")
    with tempfile.TemporaryDirectory() as folder:
        sizes = []
        for people in (8, 80):
            words = ["scale=smoke", f"data.people={people}", f"cache={folder}/cache{people}", "wandb.mode=offline"]
            run, sweep = (
                f"{folder}/run{people}",
                ["sweep", "ablation=reference_interval", *words, f"output={folder}/{people}"],
            )
            command("audit", *words)  # It draws the videos.
            (videos,) = Path(folder).glob(f"cache{people}/demo/*/real")
            cases: dict[str, tuple[float, list[Any]]] = {
                "--help": (bare, ["--help"]),
                "list": (bare, ["list"]),
                "a mistyped key": (bare, ["train", "model.gbc=true"]),
                "audit": (decoding, ["audit", *words]),
                "prepare": (onnx, ["prepare", *words]),
                "prepare, again": (bare, ["prepare", *words]),
                "cache": (bare, ["cache", words[2]]),
                "describe": (lightning, ["describe", *words]),
                "doctor": (lightning, ["doctor", *words]),
                "train": (lightning, ["train", *words, f"output={run}"]),
                "evaluate": (lightning, ["evaluate", run]),
                "predict a folder": (lightning, ["predict", run, videos]),
                "export": (lightning, ["export", run, f"output={run}.onnx"]),
                "sweep --dry-run --no-estimate": (lightning, [*sweep, "--dry-run", "--no-estimate"]),
                "sweep": (lightning, sweep),
                "sweep, again": (bare, sweep),
                "report": (plotting, ["report", f"{folder}/{people}"]),
            }
            sizes.append({name: command(*case, code=2 * ("mistyped" in name)) for name, (_, case) in cases.items()})
        for name, (floor, _) in cases.items():
            row(name, *(figure for size in sizes for figure in (size[name][0], round(size[name][1]))), floor)
        row("ui, start and stop", seconds(_open_page, folder), "", "", "", gradio)


if __name__ == "__main__":
    main()
