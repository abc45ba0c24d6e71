"""Running a function over many items in worker processes."""

import ctypes
import gc
import multiprocessing
import os
import platform
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any, Self

WORKERS_PER_GPU = 4
SINGLE_THREADED = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


def usable_cores() -> int:
    """Count the cores that this process may use, within its affinity and its container's limit."""
    import loky

    return int(loky.cpu_count())


def tune_memory() -> None:
    """Make garbage collection and memory allocation cheaper. Call it only in processes that we start ourselves."""
    # Importing torch and indexing a corpus make millions of long-lived objects, which need no collecting.
    gc.set_threshold(100_000, 50, 100)
    # glibc would hand each large tensor back to the kernel, only to fault its pages in again a step later.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def start_pool(workers: int, environment: dict[str, str]) -> Any:
    """Start an executor whose processes end with this one. Stop it with `shutdown(kill_workers=True)`."""
    # Unlike multiprocessing, loky neither forks a threaded process nor runs the user's script again.
    import loky

    # loky would take the import of torch for a memory leak, and restart the worker again and again.
    environment = environment | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    return loky.ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(os.getpid(),), env=environment)


def exit_with_parent(parent_pid: int) -> None:
    """Start a thread that terminates this process when its parent has exited, even through SIGKILL."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def _start_worker(parent_pid: int) -> None:
    """Set up a worker process. It ignores Ctrl-C, and exits when its parent does."""
    exit_with_parent(parent_pid)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    multiprocessing.set_start_method(None, force=True)  # loky makes itself the default, which DataLoader cannot use.
    tune_memory()


def _list_gpus() -> list[str]:
    import torch

    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


class Workers:
    """A pool of processes on this machine. They are kept between calls of `map`, so networks are loaded once."""

    def __init__(self) -> None:
        self._pool: Any = None
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def cores(self) -> int:
        return usable_cores()

    def gpus(self) -> list[str]:
        """List the GPUs by the device names that a worker uses."""
        if "torch" in sys.modules:
            return _list_gpus()
        with start_pool(1, {}) as pool:  # Importing torch here would keep about 500 MB resident in this process.
            return pool.submit(_list_gpus).result()

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], workers: int, on_gpus: bool = False
    ) -> Iterator[tuple[Item, Result | None]]:
        """Yield each item with its result as it finishes, or with None if it crashed its process."""
        waiting = deque(items)
        while waiting:
            suspects: list[Item] = []
            yield from self._until_a_crash(function, waiting, min(workers, len(waiting)), suspects)
            # A crash fails all running items, so each is run again alone to find the one that caused it.
            for suspect in suspects:
                crashed: list[Item] = []
                yield from self._until_a_crash(function, deque([suspect]), 1, crashed)
                if crashed:
                    yield suspect, None

    def stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
        self._pool, self._size = None, 0

    def _until_a_crash[Item, Result](
        self, function: Callable[[Item], Result], waiting: deque[Item], workers: int, in_flight: list[Item]
    ) -> Iterator[tuple[Item, Result]]:
        if workers != self._size:
            self.stop()
            self._pool, self._size = start_pool(workers, SINGLE_THREADED), workers
        running: dict[Future[Result], Item] = {}
        try:
            while waiting or running:
                while waiting and len(running) < 2 * workers:
                    future = self._pool.submit(function, waiting[0])
                    running[future] = waiting.popleft()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    result = future.result()
                    yield running.pop(future), result
        except BrokenExecutor:
            in_flight.extend(running.values())
            self.stop()
        finally:
            if running:
                self.stop()


def map_unordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[tuple[Item, Result | None]]:
    """Like `Workers.map`, on a pool that is stopped afterwards."""
    with Workers() as pool:
        yield from pool.map(function, items, workers)
