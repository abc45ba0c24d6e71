"""Running a command's work on this machine. `RayExecutor` runs the same work on a cluster."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

from datamodules.progress import say
from datamodules.workers import Workers
from experiments.launch.launcher import Devices, Launcher, Parallel, jobs_at_once, run_rank


class Executor:
    """`workers` prepare videos. `run` runs a job, and up to `slots` threads can call it at once."""

    def __init__(self, parallel: Parallel = None) -> None:
        self.workers, self.stopped = Workers(), False
        self._parallel = parallel
        self._launchers: list[Launcher] = []
        self._busy: set[Launcher] = set()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Stop all running work."""
        with self._lock:
            self.stopped = True
        self.workers.stop()
        for launcher in self._launchers:
            launcher.close()

    def slots(self, devices: Devices) -> int:
        return jobs_at_once(self._parallel, devices)

    def mention_idle_gpus(self, jobs: Sequence[Devices]) -> None:
        """Recommend `sweep.parallel=auto` if these jobs would run one at a time beside GPUs that could take more."""
        if self._parallel is None and len(jobs) > 1 and self.slots(jobs[0]) < jobs_at_once("auto", jobs[0]):
            say(f"This sweep uses {jobs[0].count} of {jobs[0].among} GPUs. Set sweep.parallel=auto to use them all.")

    def run[T](self, devices: Devices, function: Callable[..., T], *arguments: Any) -> T:
        with self._lock:
            if self.stopped:
                raise KeyboardInterrupt
            if len(self._busy) == len(self._launchers):
                self._launchers.append(Launcher(len(self._launchers), self._parallel))
            launcher = next(one for one in self._launchers if one not in self._busy)
            self._busy.add(launcher)
        try:
            return launcher.run(devices, function, *arguments)
        finally:
            with self._lock:
                self._busy.remove(launcher)

    def probe[T](self, function: Callable[..., T], *arguments: Any, here: bool = False) -> T:
        """Call a function in a process that sees the devices that jobs will have. With `here`, that is this one."""
        return function(*arguments) if here else self.run(Devices(), function, *arguments)

    def run_only[T](self, devices: Devices, function: Callable[..., T], *arguments: Any) -> T:
        """Run a command's only job. On one device, it runs in this process."""
        return run_rank(0, function, *arguments) if devices.count == 1 else self.run(devices, function, *arguments)
