"""Ray probes outside addresses, so it runs in a network namespace, where all its processes also end with the test."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.helpers import FRAMETELL, study_trials

pytest.importorskip("ray")

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
WORDS = ["sweep", "ablation=branches", "scale=smoke", "trainer.max_epochs=12", "patience=12"]
TWO_NODES = """
import os, subprocess, sys, time
from pathlib import Path
import psutil
from ray.cluster_utils import Cluster

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
node = cluster.add_node(num_cpus=1)
cluster.wait_for_nodes()
raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
sweep = subprocess.Popen(sys.argv[1:], env=os.environ | {"RAY_ADDRESS": cluster.address}, cwd="user")
while len(list(Path("user").rglob("last.ckpt"))) < 2:  # Both nodes are midway through a training.
    assert sweep.poll() is None
    time.sleep(0.01)
for process in [raylet, *raylet.children(recursive=True)]:
    process.kill()
sys.exit(sweep.wait())
"""


@pytest.fixture
def isolated(monkeypatch):
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs unshare, ip, and the right to make a network namespace")

    def run(*command):
        shell = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
        return subprocess.run([*ISOLATED, *shell, *command], capture_output=True, text=True, timeout=280)

    with tempfile.TemporaryDirectory() as home:  # Its path is short, as those of Ray's sockets must be.
        for name in ("HOME", "RAY_TMPDIR"):
            monkeypatch.setenv(name, home)
        yield run


@pytest.mark.slow
def test_two_nodes_give_the_local_table_although_one_is_lost_midway(isolated, frametell):
    Path("user/models").mkdir(parents=True)
    Path("user/models/__init__.py").write_text("raise ImportError('a package of the user')")
    Path("cluster.py").write_text(TWO_NODES)
    done = isolated(sys.executable, "cluster.py", FRAMETELL, *WORDS, "executor=ray", "cache=cache", "output=out")
    assert done.returncode == 0, done.stderr
    assert "Ray has 2 nodes" in done.stderr
    assert len(list(Path("user/cache").rglob("*.arrow"))) == 16
    frametell(*WORDS, "output=local")
    assert Path("user/out/results.csv").read_text() == Path("local/results.csv").read_text()
    for file in Path("local").rglob("predictions.csv"):
        assert file.read_text() == Path("user/out", *file.parts[1:]).read_text()
    assert [trial.state.name for trial in study_trials("user/out")] == ["COMPLETE"] * 4


GPU_WORKERS = """
import os, time, psutil, ray
from experiments.launch import cluster

cluster.RETRIES = 1

def work(item):
    if item == "always" or (item == "once" and not os.path.exists("crashed")):
        open("crashed", "w").close()
        os._exit(1)
    return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

ray.init(num_cpus=1, num_gpus=1, include_dashboard=False)  # Ray takes our word for the GPU.
found = dict(cluster.RayWorkers().map(work, ["once", "always", *range(6)], workers=2, on_gpus=True))
assert found.pop("always") is None and len(found) == 7, found
assert {gpu for _, gpu in found.values()} == {"0"}
assert len({found[item] for item in range(6)}) == 1  # One process serves many videos.
while any(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for pid, _ in found.values()):
    time.sleep(0.1)
"""


def test_gpu_workers_survive_crashes_and_end_with_their_work(isolated):
    Path("script.py").write_text(GPU_WORKERS)
    done = isolated(sys.executable, "script.py")
    assert done.returncode == 0, done.stderr


def test_with_no_cluster_one_is_started_for_the_command(isolated):
    done = isolated(FRAMETELL, "prepare", "scale=smoke", "data.people=3", "executor=ray", "cache=cache", "--json")
    assert done.returncode == 0, done.stderr
    assert [row["status"] for row in json.loads(done.stdout)] == ["ok"] * 6
