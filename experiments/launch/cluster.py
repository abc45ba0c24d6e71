"""`executor=ray`: the same work, spread over a Ray cluster whose nodes share a file system with this machine."""

import contextlib
import logging
import math
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from datamodules.progress import say, some
from datamodules.workers import SINGLE_THREADED, WORKERS_PER_GPU, Workers
from experiments.config.schema import Config
from experiments.config.wandb_mode import requested_mode
from experiments.errors import ConfigError
from experiments.launch.executor import Executor
from experiments.launch.launcher import Devices, Launcher, Parallel

RETRIES = 3  # after a lost node or worker. An exception in the work itself is not retried.
# None of these may be a secret: anyone who can see the cluster can see a task's environment.
FORWARDED = ("WANDB_BASE_URL", "WANDB_ERROR_REPORTING", "HF_HUB_OFFLINE", "OMP_NUM_THREADS")
ONE_CORE: dict[str, Any] = {"num_cpus": 1, "runtime_env": {"env_vars": SINGLE_THREADED}}


def _task(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return _call.options(max_retries=RETRIES, **options).remote(function, *arguments)


@ray.remote
def _call[T](function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


def _result(task: Any) -> Any:
    try:
        return ray.get(task)
    except RayTaskError as error:
        raise error.cause from error


def _nodes(resource: str) -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]


class RayWorkers(Workers):
    def cores(self) -> int:
        return int(sum(node["CPU"] for node in _nodes("CPU")))

    def gpus(self) -> list[str]:
        return ["cuda:0"] * int(sum(node["GPU"] for node in _nodes("GPU")))  # Each worker sees only its own GPU.

    def map[T](
        self, function: Callable[[Any], T], items: Iterable[Any], workers: int, on_gpus: bool = False
    ) -> Iterator[tuple[Any, T | None]]:
        """Yield each item with its result as it finishes, or with None if it kept crashing its process."""
        if on_gpus:
            return _map_on_gpus(function, items, workers)
        # With every core in use, the next tasks wait in Ray's queue, so that no core is idle between two.
        return _map_on_cpus(function, items, 2 * workers if workers == self.cores() else workers)


def _map_on_cpus[T](function: Callable[[Any], T], items: Iterable[Any], most: int) -> Iterator[tuple[Any, T | None]]:
    waiting = deque(items)
    running: dict[Any, Any] = {}
    while waiting or running:
        while waiting and len(running) < most:
            running[_task(function, waiting[0], **ONE_CORE)] = waiting[0]
            waiting.popleft()
        (done,), _ = ray.wait(list(running))
        try:
            result = _result(done)
        except RayError:
            result = None
        yield running.pop(done), result


@ray.remote(num_gpus=1 / WORKERS_PER_GPU, **ONE_CORE)
class _GpuWorker:
    """A process that lives for one `map`.

    With tasks, Ray would either keep each process and its GPU memory afterwards, or import torch for every video.
    """

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)


def _map_on_gpus[T](function: Callable[[Any], T], items: Iterable[Any], workers: int) -> Iterator[tuple[Any, T | None]]:
    waiting = deque((item, 0) for item in items)  # each item with its crashes so far
    left, failed_starts = len(waiting), 0
    actors: list[Any] = []
    idle: list[Any] = []
    running: dict[Any, tuple[Any, Any]] = {}

    def start() -> None:
        """Start a worker. It gets items only once it answers, because it may wait for a node that never returns."""
        actors.append(actor := _GpuWorker.remote())  # type: ignore[attr-defined]
        running[actor.call.remote(os.getpid)] = actor, None

    try:
        for _ in range(min(workers, left)):
            start()
        while left:
            while waiting and idle:
                actor, entry = idle.pop(), waiting.popleft()
                running[actor.call.remote(function, entry[0])] = actor, entry
            (done,), _ = ray.wait(list(running))
            actor, entry = running.pop(done)
            try:
                result = _result(done)
                idle.append(actor)
            except RayError as error:
                failed_starts += entry is None
                if failed_starts > RETRIES * workers:
                    raise ConfigError(f"Ray's GPU workers keep failing: {' '.join(str(error).split())}") from error
                ray.kill(actor)
                start()
                if entry and entry[1] < RETRIES:
                    waiting.append((entry[0], entry[1] + 1))
                    continue
                result = None
            if entry:
                left -= 1
                yield entry[0], result
    finally:
        for actor in actors:
            ray.kill(actor)


class RayExecutor(Executor):
    """Joins the cluster that RAY_ADDRESS names or that `ray start` left on this machine, or else starts one here."""

    def __init__(self, configs: Sequence[Config], parallel: Parallel = None) -> None:
        super().__init__()
        self.workers, self._jobs = RayWorkers(), None if parallel == "auto" else parallel
        self._running: set[Any] = set()
        environment = {name: os.environ[name] for name in FORWARDED if name in os.environ}
        environment["WANDB_MODE"] = requested_mode(configs[0].wandb)  # `wandb offline` applies to this folder only.
        # Ray puts the current folder on its workers' path, where a user's own `models` would hide ours.
        with contextlib.chdir(Path(__file__).parents[2]):
            try:
                ray.init(runtime_env={"env_vars": environment}, logging_level=logging.WARNING)
            except (ConnectionError, RayError, ValueError, RuntimeError) as error:
                raise ConfigError(f"Ray could not be started or reached: {' '.join(str(error).split())}") from error
        try:
            _require_shared(configs)
        except BaseException:
            ray.shutdown()
            raise
        say(f"Ray has {len(_nodes('CPU'))} nodes, {self.workers.cores()} cores and {len(self.workers.gpus())} GPUs.")

    def __exit__(self, *_: object) -> None:
        self.stop()
        ray.shutdown()

    def stop(self) -> None:
        super().stop()
        for task in list(self._running):
            ray.cancel(task, force=True)

    def slots(self, devices: Devices) -> int:
        """By default, and with `auto`, one job per set of GPUs. Without GPUs, one job per node."""
        if devices.cuda:
            return self._jobs or max(1, sum(int(node["GPU"]) // devices.count for node in _nodes("GPU")))
        return self._jobs or max(1, len(_nodes("CPU")))

    def run[T](self, devices: Devices, function: Callable[..., T], *arguments: Any) -> T:
        nodes = _nodes("GPU" if devices.cuda else "CPU") or [{"CPU": 1, "GPU": 1}]  # Ray waits for one to come back.
        at_once = math.ceil(self.slots(devices) / len(nodes))
        cores = max(1, int(min(node.get("CPU", 1) for node in nodes)) // at_once)
        gpus = devices.count if devices.cuda else 0
        if gpus == 1:
            gpus = 1 / math.ceil(at_once / min(node["GPU"] for node in nodes))  # type: ignore[assignment]
        threads = int(os.environ.get("OMP_NUM_THREADS", max(1, cores // devices.count)))
        task = _task(_on_node, devices, cores, threads, function, *arguments, num_cpus=cores, num_gpus=gpus)
        return self._wait(task)

    def probe[T](self, function: Callable[..., T], *arguments: Any, here: bool = False) -> T:
        gpus = min((node["GPU"] for node in _nodes("GPU")), default=0)
        threads = int(os.environ.get("OMP_NUM_THREADS", 1))
        return self._wait(_task(_on_node, Devices(cuda=gpus > 0), 1, threads, function, *arguments, num_gpus=gpus))

    def run_only[T](self, devices: Devices, function: Callable[..., T], *arguments: Any) -> T:
        return self.run(devices, function, *arguments)

    def _wait(self, task: Any) -> Any:
        self._running.add(task)
        try:
            if self.stopped:
                ray.cancel(task, force=True)
            return _result(task)
        finally:
            self._running.discard(task)


def _on_node[T](devices: Devices, cores: int, threads: int, function: Callable[..., T], *arguments: Any) -> T:
    """Run a job on this node, as the local executor does. Processes on GPUs end afterwards, to free their memory."""
    if not devices.cuda:
        return _cpu_launcher(cores, threads).run(devices, function, *arguments)
    with Launcher(cores=cores, threads=threads) as launcher:
        return launcher.run(devices, function, *arguments)


@cache
def _cpu_launcher(cores: int, threads: int) -> Launcher:
    return Launcher(cores=cores, threads=threads)


def _absent(paths: list[str]) -> list[str]:
    return [path for path in paths if not Path(path).exists()]


def _require_shared(configs: Sequence[Config]) -> None:
    """Check that every node has Frametell, the corpora, and the same cache and output folders as this machine."""
    corpora = [data for config in configs for data in config.corpora().values()]
    paths = {data["root"]: data["root"] for data in corpora if data["root"] and Path(data["root"]).exists()}
    with contextlib.ExitStack() as stack:
        for folder in (Path(str(configs[0].cache)), Path(configs[0].output or "outputs").absolute()):
            there = next(path for path in (folder, *folder.parents) if path.is_dir())
            paths[stack.enter_context(tempfile.NamedTemporaryFile(prefix=".frametell-", dir=there)).name] = str(folder)
        tasks = {
            node["NodeManagerHostname"] + f" ({node['NodeID'][:8]})": _task(
                _absent,
                list(paths),
                num_cpus=0,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False),
            )
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        for name, task in tasks.items():
            try:
                absent = _result(task)
            except Exception as error:
                cause = str(error).strip().rpartition("\n")[2]
                raise ConfigError(f"Ray's node {name} cannot run Frametell ({cause}). Install it there too.") from error
            if absent:
                raise ConfigError(
                    f"Ray's node {name} does not share {some(paths[path] for path in absent)} with this machine. Put "
                    "the corpora, cache= and output= on a file system that every node has at the same path."
                )
