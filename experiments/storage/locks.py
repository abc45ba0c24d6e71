"""A lock that keeps other processes, on any host, out of a folder.

It is a lease: a file that its holder touches every second. `flock` will not do on a cluster, where many shared file
systems lack it or apply it to one node only.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from datamodules.progress import say
from experiments.errors import ConfigError

if TYPE_CHECKING:
    from filelock import LeaseCompromise

LOCK_FILE = ".lease"
HEARTBEAT_SECONDS = 1.0
EXPIRY_SECONDS = 60.0


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder and lock it. If another process is at work there, refuse.

    The lock of a killed process is taken over: at once on the same host, and after `EXPIRY_SECONDS` on another.
    """
    from filelock import SoftFileLease, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    file = folder / LOCK_FILE
    lease = SoftFileLease(
        file,
        lease_duration=EXPIRY_SECONDS,
        heartbeat_interval=HEARTBEAT_SECONDS,
        on_compromise=_stop_if_taken_over,
        thread_local=False,  # A sweep locks a run's folder in one thread and releases it in another.
    )
    first_seen = _last_heartbeat(file)

    def holder_is_alive() -> bool:
        return _last_heartbeat(file) not in (first_seen, None)

    try:
        with suppress(Timeout):
            lease.acquire(timeout=3 * HEARTBEAT_SECONDS, cancel_check=holder_is_alive)
        if not lease.is_locked:
            if not holder_is_alive():
                say(f"A job that seems to have stopped has locked {folder}. Its lock ends in {EXPIRY_SECONDS:.0f} s.")
            lease.acquire(timeout=2 * EXPIRY_SECONDS, poll_interval=HEARTBEAT_SECONDS, cancel_check=holder_is_alive)
    except Timeout:
        if holder_is_alive():
            raise ConfigError(f"another Frametell process is at work in {folder}. Wait, or set output=.") from None
        raise ConfigError(f"{file} is damaged. If no other job is at work in that folder, delete the file.") from None
    try:
        yield
    finally:
        lease.release()


def _last_heartbeat(file: Path) -> int | None:
    with suppress(FileNotFoundError):
        return file.stat().st_mtime_ns
    return None


def _stop_if_taken_over(loss: "LeaseCompromise") -> None:
    """A process that was suspended for longer than its lease must not write on beside the folder's new holder."""
    if loss.reason == "owner-changed":
        say(f"Stopping: another process took over {Path(loss.lock_file).parent} while this one was suspended.")
        os.kill(os.getpid(), signal.SIGTERM)
