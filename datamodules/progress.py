"""Messages and progress bars, all on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator

LOG_EVERY_SECONDS = 60.0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Pace:
    """The speed of a job and the time it has left, for a log that cannot show a bar."""

    def __init__(self, total: float, done: int = 0) -> None:
        self._total, self._done_before = total, done
        self._started = self._reported = time.monotonic()

    def is_due(self) -> bool:
        """Return True once every `LOG_EVERY_SECONDS`."""
        due = time.monotonic() - self._reported >= LOG_EVERY_SECONDS
        if due:
            self._reported = time.monotonic()
        return due

    def per_second(self, done: int) -> float:
        return (done - self._done_before) / max(time.monotonic() - self._started, 1e-6)

    def time_left(self, done: int) -> str:
        return duration_text(max(self._total - done, 0) / self.per_second(done))


def with_bar[T](items: Iterable[T], total: int, description: str) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (description, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2, redirect_stdout=False) as progress:
        pace = Pace(total)
        for done, item in enumerate(progress.track(items, total=total), 1):
            yield item
            if not progress.console.is_terminal and pace.is_due():
                speed = f"{60 * pace.per_second(done):,.1f} a minute"
                say(f"{description}: {done:,} of {total:,}, {speed}, about {pace.time_left(done)} left")


def some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names, and say how many more there are."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more or "nothing"


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
