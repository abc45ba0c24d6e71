"""Where a backbone's starting weights come from."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SKIPPED = ContextVar("starting weights are skipped", default=False)


@contextmanager
def without_starting_weights() -> Iterator[None]:
    """Build backbones with no download and no weights file, for a model that a checkpoint is about to fill."""
    token = SKIPPED.set(True)
    try:
        yield
    finally:
        SKIPPED.reset(token)
