"""`make gpu-check`: does every family work on this machine's GPUs, and how fast does it train?

It prints Markdown, downloads nothing, and exits with 1 if a check fails. The data is the synthetic demo.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.measure import row, seconds
from datamodules.cache import Cache
from datamodules.faces.prepare import prepare
from datamodules.progress import say
from experiments.config.compose import resolve
from experiments.data import Corpora
from experiments.errors import USER_ERRORS
from experiments.launch.executor import Executor
from experiments.launch.launcher import Devices

RECIPES = (
    "dianet,xception,cnn_rnn,flow,model_b,cnn3d,cnn_lstm,gend,effort,dianet_plus,sbi,"
    "efficientnet_b4,flow_variant_1,mesonet,frame_xception"
)
TINY_RECIPES = "dianet,frame_xception"
# How far a logit may be from the CPU's in float32, as a share of the largest logit or of 1.
FLOAT32_TOLERANCE, AUTO_TOLERANCE = 1e-3, 0.1
TEST_TIMEOUT_SECONDS = 180
SMALL_GPU_GIGABYTES = 15.0  # what a card of 16 GB leaves to torch's allocator
SCORED_VIDEOS, PREPARED_PEOPLE = 256, 32

Settings = dict[str, Any]


def describe_machine() -> tuple[str, int]:
    """Return a sentence about the machine, and its number of GPUs."""
    import torch

    from datamodules.workers import usable_cores
    from experiments.launch.hardware import precision_for, require_working

    gpus = [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
    for gpu in gpus:
        require_working(gpu)
    names = list(map(torch.cuda.get_device_name, gpus))
    cards = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names)) or "No GPU"
    precision = precision_for("cuda" if gpus else "cpu")
    return f"{cards}, {usable_cores()} cores, torch {torch.__version__}, training in {precision}.", len(gpus)


def compare_scores(settings: Settings) -> list[float]:
    """Train a run. Return how far its logits are from the CPU's, in float32 and in the default precision."""
    import pyarrow.parquet as parquet
    import torch

    from experiments.evaluate import evaluate
    from experiments.run import train

    def logits(folder: Path) -> torch.Tensor:
        return torch.tensor(parquet.read_table(folder / "frames.parquet")["logit"].to_pylist())

    def in_float32(name: str, accelerator: str) -> torch.Tensor:
        changes = {"trainer.accelerator": accelerator, "trainer.precision": 32, "output": str(run.with_suffix(name))}
        return logits(evaluate(run, changes).folder)

    with redirect_stderr(StringIO()):
        run = train(settings).folder
        expected = in_float32(".cpu", "cpu")
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            found = in_float32(".device", settings["trainer.accelerator"])
    return [float((one - expected).abs().max() / expected.abs().max().clamp(min=1)) for one in (found, logits(run))]


def measure_speed(settings: Settings, plain: bool, duration: float, gigabytes: float | None = None) -> Any:
    """Measure training. With `gigabytes`, this process's allocator gets no more of the GPU's memory than that."""
    import torch

    from benchmarks.throughput import measure

    with redirect_stderr(StringIO()), ExitStack() as stack:
        if gigabytes:
            torch.cuda.empty_cache()
            torch.cuda.set_per_process_memory_fraction(min(1.0, gigabytes * 1e9 / torch.cuda.mem_get_info()[1]))
            stack.callback(torch.cuda.set_per_process_memory_fraction, 1.0)
        return measure(resolve(settings), plain, duration)


def measure_scoring_rates(settings: Settings, video_count: int) -> list[float]:
    from benchmarks.throughput import measure_scoring

    with redirect_stderr(StringIO()):
        return [measure_scoring(resolve(settings), plain, video_count) for plain in (False, True)]


class Check:
    """Runs each recipe's part on a GPU of its own, as `sweep.parallel=auto` does."""

    def __init__(self, executor: Executor, gpus: int, folder: Path, tiny: bool, timeout: float) -> None:
        self._executor, self._gpus, self._folder, self._tiny = executor, gpus, folder, tiny
        self._corpora, self._started = Corpora(executor.workers), time.monotonic()
        self._timeout = timeout
        self.failures: list[str] = []
        self._speeds: dict[str, Any] = {}

    def scores(self, recipes: Sequence[str]) -> None:
        def cells(settings: Settings) -> list[Any]:
            exact, default = self._run(1, compare_scores, settings)
            if not (agrees := exact <= FLOAT32_TOLERANCE and default <= AUTO_TOLERANCE):
                self.failures.append(f"{settings['experiment']}: its scores differ from the CPU's.")
            return [f"{exact:.1e}", f"{default:.1e}", "yes" if agrees else "NO"]

        runs = [self._settings(recipe, "smoke") for recipe in recipes]
        _header("Recipe", "Difference from the CPU, in float32", "In the default precision", "Agrees")
        self._rows(cells, runs)

    def tests(self) -> None:
        if not self._gpus:
            print("\nThe CUDA tests were not run, as there is no GPU.")
            return
        command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider"]
        try:
            done = subprocess.run(
                command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=TEST_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            self.failures.append(f"The CUDA tests did not end within {TEST_TIMEOUT_SECONDS} s.")
            return
        print("\nCUDA tests:", done.stdout.strip().rpartition("\n")[2])
        if done.returncode:
            self.failures.append(f"The CUDA tests failed:\n{done.stdout[-3000:]}{done.stderr[-1000:]}")

    def measure_prepare(self) -> None:
        corpus = {"data.people": 3 if self._tiny else PREPARED_PEOPLE, "cache": str(self._folder / "cache")}
        config = resolve(corpus)
        index = self._corpora.index(config, config.data)
        _header("Preparing, with the start of its workers", "Frames", "CPU s", "GPU s")
        for name, every in (("Tracking", config.faces.every), ("Detection on every frame", 1))[: 2 - self._tiny]:
            faces, elapsed = replace(config.faces, every=every), []
            for device in ("cpu", "cuda")[: 1 + bool(self._gpus)]:
                with redirect_stderr(StringIO()), tempfile.TemporaryDirectory() as cache:
                    options = replace(config.prepare, device=device)  # type: ignore[arg-type]
                    elapsed.append(seconds(prepare, index, faces, Cache(cache), options))
            row(name, len(index.videos) * config.data["frames"], *elapsed)

    def measure_training(self, recipes: Sequence[str]) -> None:
        def measure_row(settings: Settings) -> list[Any]:
            ours = self._speeds[settings["experiment"]] = self._measure_speed(settings)
            cells = [
                settings.get("trainer.devices", 1),
                round(ours.rate),
                f"{ours.busy:.0%}",
                f"{ours.loader_share:.0%}",
            ]
            cells += [ours.gigabytes, ours.waits if self._gpus else "-", ours.collectives]
            try:
                plain = self._measure_speed(settings, plain=True)
            except USER_ERRORS as error:  # It needs more memory, and that is no fault of this machine.
                return [*cells, str(error).partition(".")[0]]
            return [*cells, round(plain.rate), f"{plain.busy:.0%}", plain.gigabytes, f"{ours.rate / plain.rate:.2f}x"]

        runs = self._list_timed_runs(recipes)
        columns = ("Samples/s", "Busy", "Loader", "Peak GB", "Host syncs per step", "Collectives per step")
        _header("Recipe", "Devices", *columns, "Plain samples/s", "Plain busy", "Plain GB", "Faster")
        if self._gpus > 1:  # A power of two divides the batch evenly.
            self._rows(measure_row, [runs[0] | {"trainer.devices": min(8, 2 ** (self._gpus.bit_length() - 1))}])
        self._rows(measure_row, runs)

    def measure_small_gpu(self) -> None:
        """Train the recipes that needed most memory again, within that of a 16 GB card."""

        def measure_row(settings: Settings) -> list[Any]:
            speed = self._measure_speed(settings, gigabytes=SMALL_GPU_GIGABYTES)
            return [round(speed.rate), speed.gigabytes, speed.checkpoint_count]

        recipes = [name for name, speed in self._speeds.items() if speed.gigabytes > SMALL_GPU_GIGABYTES * 2 / 3]
        if self._gpus and recipes:
            _header(f"Within {SMALL_GPU_GIGABYTES:.0f} GB", "Samples/s", "Peak GB", "Checkpointed blocks")
            self._rows(measure_row, self._list_timed_runs(recipes))

    def measure_scoring(self, recipes: Sequence[str]) -> None:
        def measure_row(settings: Settings) -> list[Any]:
            ours, plain = self._run(1, measure_scoring_rates, settings, 4 if self._tiny else SCORED_VIDEOS)
            return [round(ours), round(plain), f"{ours / plain:.2f}x"]

        _header("Scoring", "Samples/s", "Plain samples/s", "Faster")
        self._rows(measure_row, self._list_timed_runs(recipes))

    def measure_compiled(self, recipes: Sequence[str]) -> None:
        def measure_row(settings: Settings) -> list[Any]:
            speed, eager = self._measure_speed(settings), self._speeds[settings["experiment"]]
            return [
                round(speed.first_step_seconds),
                round(speed.rate),
                f"{speed.busy:.0%}",
                f"{speed.rate / eager.rate:.2f}x",
            ]

        if self._gpus:
            _header("With `model.compile=true`", "First step s", "Samples/s", "Busy", "Over not compiling")
            self._rows(measure_row, [settings | {"model.compile": True} for settings in self._list_timed_runs(recipes)])

    def _measure_speed(self, settings: Settings, plain: bool = False, gigabytes: float | None = None) -> Any:
        duration = 0.0 if self._tiny else 2.0
        return self._run(settings.get("trainer.devices", 1), measure_speed, settings, plain, duration, gigabytes)

    def _list_timed_runs(self, recipes: Sequence[str]) -> list[Settings]:
        runs = [self._settings(recipe, "smoke" if self._tiny else "paper") for recipe in recipes]
        return [settings | {"samples.samples_per_video": 100 if self._tiny else 5000} for settings in runs]

    def _settings(self, recipe: str, scale: str) -> Settings:
        settings = {"experiment": recipe, "scale": scale, "data.people": 8, "data.frames": 64}
        settings |= {"cache": str(self._folder / "cache"), "output": str(self._folder / recipe)}
        settings |= {"trainer.accelerator": "cuda" if self._gpus else "cpu", "trainer.enable_progress_bar": False}
        if scale == "paper":
            settings["faces.size"] = 256  # Loading then costs as much as on a real corpus.
        self._corpora.prepare(resolve(settings))
        return settings | {"wandb.mode": "disabled", "reuse": False}

    def _run(self, count: int, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._executor.run(Devices(count, self._gpus > 0, self._gpus), function, *arguments)

    def _rows(self, cells: Callable[[Settings], list[Any]], runs: Sequence[Settings]) -> None:
        def attempt(settings: Settings) -> list[Any]:
            if time.monotonic() - self._started > self._timeout:
                return [f"`{settings['experiment']}`", "not measured: raise --timeout, or name it with --recipes"]
            try:
                return [f"`{settings['experiment']}`", *cells(settings)]
            except Exception as error:  # One recipe's failure must not hide the others' results.
                self.failures.append(f"{settings['experiment']}: {type(error).__name__}: {error}")
                return [f"`{settings['experiment']}`", "FAILED"]

        self._executor.workers.stop()
        with ThreadPoolExecutor(max(1, self._gpus)) as threads:
            for found in threads.map(attempt, runs):
                row(*found)


def _header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def main(
    tiny: Annotated[bool, typer.Option(help="Use tiny networks and a few steps. This needs no GPU.")] = False,
    recipes: Annotated[str | None, typer.Option(help="Names, separated by commas.")] = None,
    timeout: Annotated[float, typer.Option(help="No recipe's measurement starts after this many seconds.")] = 1800,
) -> None:
    """Check the scores on the GPUs against the CPU's, run the CUDA tests, and measure the speed of training."""
    os.environ.update(HF_HUB_OFFLINE="1", WANDB_MODE="disabled", KINETO_LOG_LEVEL="6")  # The last quiets the profiler.
    if tiny:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    names = (recipes or (TINY_RECIPES if tiny else RECIPES)).split(",")
    with tempfile.TemporaryDirectory() as folder, Executor("auto") as executor:
        try:
            machine, gpus = executor.probe(describe_machine)
            if not (gpus or tiny):
                raise typer.BadParameter("torch finds no GPU. `make gpu-check ARGS=--tiny` runs on a CPU.")
            print(machine, "Synthetic data and random weights.", "The networks are tiny." * tiny)
            check = Check(executor, gpus, Path(folder), tiny, timeout)
            check.scores(names)
            check.tests()
            check.measure_prepare()
            check.measure_training(names)
            check.measure_small_gpu()
            check.measure_scoring(names)
            check.measure_compiled(names)
        except USER_ERRORS as error:
            say(f"error: {error}")
            raise typer.Exit(2) from error
    for failure in check.failures:
        print(f"\n{failure}")
    raise typer.Exit(1 if check.failures else 0)


if __name__ == "__main__":
    typer.run(main)
