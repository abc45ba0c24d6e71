"""Worker processes that run a job together, one for each device."""

import gc
import os
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, wait
from dataclasses import dataclass
from typing import Any, Literal, Self

from datamodules.workers import start_pool, usable_cores
from experiments.errors import ProcessKilledError
from experiments.launch.memory import out_of_memory_as_advice

Parallel = int | Literal["auto"] | None
PEER_ERROR_TIMEOUT = 2.0  # seconds
KILLED = "a process of this trial was killed or crashed. The usual cause is too little memory"


@dataclass(frozen=True)
class Devices:
    """What a job runs on.

    Attributes:
        cuda: Whether they are GPUs.
        among: The number of visible GPUs that it can be placed on, or 0 if its settings name particular ones.
    """

    count: int = 1
    cuda: bool = False
    among: int = 0


def jobs_at_once(parallel: Parallel, devices: Devices) -> int:
    """Resolve `sweep.parallel`. With `auto`, the jobs fill the visible GPUs, and on a CPU there is one."""
    return max(1, devices.among // devices.count) if parallel == "auto" else parallel or 1


class Launcher:
    """Starts one process per rank as torchrun would, so that Lightning does not run the whole command in each.

    The processes are reused between jobs, which saves importing torch for every trial. When several launchers work
    on one machine, they divide its cores and GPUs. They share GPUs only if there are too few.

    Args:
        number: Which of this machine's launchers it is.
        parallel: How many launchers work at once.
        cores: The cores of its job, in place of an equal share.
        threads: The threads of each rank, in place of OMP_NUM_THREADS or an equal share of `cores`.
    """

    def __init__(
        self, number: int = 0, parallel: Parallel = None, cores: int | None = None, threads: int | None = None
    ) -> None:
        self._number, self._parallel, self._cores, self._threads = number, parallel, cores, threads
        self._pools: list[Any] = []
        self._devices: Devices | None = None
        self._lock, self._closed = threading.RLock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the running job and refuse further ones. Any thread can call this."""
        self._closed = True
        self._stop()

    def run[T](self, devices: Devices, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on each rank, and return rank 0's result. If any fails, all are stopped."""
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        size = devices.count
        try:
            with self._lock:
                if self._closed:
                    raise KeyboardInterrupt
                if devices != self._devices:
                    self._stop()
                    # With a pool for each rank, a process keeps its rank, and so its GPU, from job to job.
                    self._pools = [start_pool(1, self.environment(devices)) for _ in range(size)]
                    self._devices = devices
                futures = [
                    pool.submit(_in_worker, rank, size, port, function, *arguments)
                    for rank, pool in enumerate(self._pools)
                ]
            wait(futures, return_when=FIRST_EXCEPTION)
            # A killed rank's peers can report their lost connection before its own pool reports the cause.
            errors = [error for future in wait(futures, PEER_ERROR_TIMEOUT).done if (error := future.exception())]
            if errors:
                raise next((error for error in errors if isinstance(error, BrokenExecutor)), errors[0])
        except BaseException as error:
            self._stop()
            if isinstance(error, BrokenExecutor):
                raise ProcessKilledError(KILLED) from error
            raise
        return futures[0].result()

    def environment(self, devices: Devices) -> dict[str, str]:
        jobs = jobs_at_once(self._parallel, devices)
        cores = self._cores or max(1, usable_cores() // jobs)
        threads = self._threads or os.environ.get("OMP_NUM_THREADS", max(1, cores // devices.count))
        # `usable_cores` obeys the second, so each job starts loader workers for its own share only.
        environment = {"OMP_NUM_THREADS": str(threads), "LOKY_MAX_CPU_COUNT": str(cores)}
        if devices.among and jobs > 1:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            names = visible.split(",") if visible else [str(number) for number in range(devices.among)]
            first = self._number * devices.count
            own = (names[place % devices.among] for place in range(first, first + devices.count))
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
        return environment

    def _stop(self) -> None:
        with self._lock:
            for pool in self._pools:
                pool.shutdown(kill_workers=True)
            self._pools, self._devices = [], None


def run_rank[T](rank: int, function: Callable[..., T], *arguments: Any) -> T:
    """Run one rank's part of a job in this process."""
    from lightning.pytorch.utilities import rank_zero_only

    # Lightning takes its rank from SLURM_PROCID or RANK, but those number the scheduler's tasks and not our ranks.
    rank_zero_only.rank = rank  # type: ignore[attr-defined]
    with out_of_memory_as_advice():
        return function(*arguments)


def _in_worker[T](rank: int, size: int, port: int, function: Callable[..., T], *arguments: Any) -> T:
    if size > 1:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE=str(size), NODE_RANK="0")
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        if sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    try:
        result = run_rank(rank, function, *arguments)
    except SystemExit as error:  # Passed on, it would end the parent with no error.
        raise ProcessKilledError(f"a process of this trial called sys.exit({error.code!r})") from error
    leave_process_group()
    # A Trainer and its model refer to each other, so only the garbage collector frees their memory for the next job.
    # After the first job, only the libraries' objects remain. Freezing those makes later collections fast.
    gc.collect()
    if not gc.get_freeze_count():
        gc.freeze()
    return result


def leave_process_group() -> None:
    """Wait for the other ranks, and end the group. Call this on every rank before one of them does slow work alone."""
    import torch.distributed as distributed

    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
