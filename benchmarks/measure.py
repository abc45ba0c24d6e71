"""Clocks and output for the benchmarks."""

import io
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

import av
import psutil
import typer

from datamodules.corpora.tree import Tree
from datamodules.video.reader import spread
from datamodules.workers import start_pool, usable_cores

FRAMETELL = str(Path(sys.executable).with_name("frametell"))


def seconds(work: Callable[..., Any], *arguments: Any, clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work(*arguments)
    return clock() - start


def cpu_seconds(work: Callable[..., Any], *arguments: Any) -> float:
    return seconds(work, *arguments, clock=time.process_time)


def peak_megabytes() -> float:
    """Return this process's peak resident memory. Unlike getrusage's, the figure does not include its parent's."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1000


def alone[T](work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Return a function's result, and the peak megabytes of the fresh process, or the GPU, that ran it."""
    with start_pool(1, {"OMP_NUM_THREADS": str(usable_cores())}) as pool:
        return pool.submit(_with_memory, work, *arguments).result()


def _with_memory[T](work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    with redirect_stderr(io.StringIO()):  # Progress would break up the table.
        result, torch = work(*arguments), sys.modules.get("torch")
    return result, (torch and torch.cuda.max_memory_allocated() / 1e6) or peak_megabytes()


def process(*words: Any, code: int = 0) -> tuple[float, float]:
    """Return a program's wall seconds, and the most megabytes that it and its children held together."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        started = subprocess.Popen(list(map(str, words)), stdout=output, stderr=output)
        root, waiter = psutil.Process(started.pid), threading.Thread(target=started.wait)
        waiter.start()
        while waiter.is_alive():
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (root, *root.children(recursive=True))))
            waiter.join(0.1 if peak > 10**8 else 0.02)
        if started.returncode != code:
            output.seek(0)
            raise RuntimeError(f"{words} failed:\n{output.read().decode()}")
    return time.perf_counter() - start, peak / 1e6


@contextmanager
def start_timer(
    script: Path, checkout: Path, arguments: Sequence[str], environment: Mapping[str, str] | None = None
) -> Iterator[Callable[[str], float]]:
    """Run `script` on the packages of `checkout`. Yield a function that sends it a line, and returns its number."""
    # Without this check, the script would import the installed package and report it as the baseline.
    if not (checkout / "datamodules").is_dir():
        raise typer.BadParameter(f"{checkout} is not a checkout: it has no datamodules/.", param_hint="--baseline")
    variables = {**os.environ, **(environment or {}), "PYTHONPATH": str(checkout.resolve())}
    with subprocess.Popen(
        [sys.executable, "-P", script, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=variables,
        text=True,
    ) as child:

        def request_measurement(request: str) -> float:
            assert child.stdin and child.stdout
            print(request, file=child.stdin, flush=True)
            if not (line := child.stdout.readline()):
                sys.exit(f"{script.name} exited with status {child.wait()} while measuring {request}.")
            return float(line)

        yield request_measurement


def command(*words: Any, code: int = 0) -> tuple[float, float]:
    return process(FRAMETELL, *words, code=code)


def decode(video: Path, each: Callable[[int, av.VideoFrame], None] = lambda *_: None) -> None:
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for number, frame in enumerate(container.decode(video=0)):
            each(number, frame)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def videos_under(root: Path, most: int = 0) -> list[Path]:
    """List a folder's videos: all of them, or at most so many, evenly spread."""
    paths = Tree(root).videos
    return [root / paths[number] for number in spread(len(paths), most or len(paths))]


def row(*cells: Any) -> None:
    print(
        "| " + " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
