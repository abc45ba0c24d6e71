from pathlib import Path

import pytest

from datamodules.cache import Cache
from datamodules.corpora.index import Index, Video
from datamodules.faces.prepare import prepare
from datamodules.faces.settings import FaceSettings
from datamodules.workers import Workers
from tests.helpers import write_video


class InProcess(Workers):
    """Workers that start no process. A task with a path in `crashing` fails as a crashed worker's does."""

    def __init__(self, crashing=()):
        super().__init__()
        self.crashing = set(crashing)

    def map(self, function, items, workers, on_gpus=False):
        for item in items:
            yield item, None if self.crashing.intersection(getattr(item, "paths", ())) else function(item)


@pytest.fixture
def in_process():
    return InProcess()


@pytest.fixture
def index_of():
    def make(paths, cropped=False):
        return Index(
            "mine", Path.cwd(), [Video(str(path), "real", (str(path),)) for path in paths], "", cropped=cropped
        )

    return make


@pytest.fixture
def prepared(index_of):
    """Prepare some files into the folder `cache`, and return their clips."""

    def run(*paths, cropped=False, keep=None, crashing=(), **settings):
        faces, workers = FaceSettings(**{"size": 64} | settings), InProcess(crashing)
        return prepare(index_of(paths, cropped), faces, Cache("cache"), workers=workers, keep=keep)

    return run


@pytest.fixture
def film(tmp_path, extract):
    return lambda images, **settings: extract(write_video(tmp_path / "a.mp4", images), **settings)
