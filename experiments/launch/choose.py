"""Choosing the executor that `executor=` names."""

import os
from collections.abc import Sequence

from experiments import extras
from experiments.config.schema import Config
from experiments.launch.executor import Executor
from experiments.launch.launcher import Parallel


def executor_for(configs: Sequence[Config], parallel: Parallel = None) -> Executor:
    if configs[0].executor == "local":
        return Executor(parallel)
    extras.require("ray")
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # Ray would hide each epoch's line as a repeat of the last.
    from experiments.launch.cluster import RayExecutor

    return RayExecutor(configs, parallel)
