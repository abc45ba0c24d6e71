import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from experiments.errors import ConfigError
from experiments.storage import locks

FOLDER = Path("out")
HOLDER = """
import errno, fcntl, pathlib, socket, sys
from unittest.mock import Mock
socket.gethostname = lambda: sys.argv[1] or {host!r}
fcntl.flock = Mock(side_effect=OSError(errno.ENOSYS, "no flock"))
sys.path.insert(0, {root!r})
from experiments.storage import locks
locks.HEARTBEAT_SECONDS, locks.EXPIRY_SECONDS = 0.05, float(sys.argv[2])
with locks.locked(pathlib.Path("out")):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def holder(monkeypatch):
    """Start a process that holds the lock until its input is closed, on a file system without flock."""

    @contextmanager
    def start(host="", expiry=60.0):
        monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
        monkeypatch.setattr(locks, "EXPIRY_SECONDS", expiry)
        code = HOLDER.format(host=socket.gethostname(), root=str(Path(locks.__file__).parents[2]))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([sys.executable, "-c", code, host, str(expiry)], text=True, **pipes) as process:
            assert process.stdout.readline(), process.stderr.read()
            try:
                yield process
            finally:
                process.kill()

    return start


def test_job_at_work_on_another_host_keeps_others_out(holder):
    with holder("node2"), pytest.raises(ConfigError, match="at work in out"), locks.locked(FOLDER):
        pass


@pytest.mark.parametrize(("host", "expiry"), [("node2", 0.5), ("", 86400.0)])
def test_lock_of_a_killed_job_is_taken_over(holder, host, expiry):
    with holder(host, expiry):
        pass
    assert (FOLDER / locks.LOCK_FILE).exists()
    with locks.locked(FOLDER):
        pass
    assert not list(FOLDER.iterdir())


def test_another_thread_can_release_the_lock():
    with ExitStack() as claim, ThreadPoolExecutor() as threads:
        claim.enter_context(locks.locked(FOLDER))
        threads.submit(claim.close).result()
        assert not list(FOLDER.iterdir())


def test_suspended_job_stops_when_it_wakes_to_find_its_folder_taken(holder):
    with holder("node2", 0.5) as process:
        process.send_signal(signal.SIGSTOP)
        with locks.locked(FOLDER):
            process.send_signal(signal.SIGCONT)
            assert process.wait(60) == -signal.SIGTERM
            assert "took over out" in process.stderr.read()
