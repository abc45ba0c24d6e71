"""Matching what label files list with the files that are there."""

from datamodules.corpora.index import Video
from datamodules.corpora.labels import Record
from datamodules.corpora.tree import Tree


class Listing:
    """Collects listed videos as present or missing. A repeated row counts once, unless it contradicts the first."""

    def __init__(self, tree: Tree) -> None:
        self.present: list[Video] = []
        self.missing: list[Video] = []
        self._tree = tree
        self._seen: dict[str, Video] = {}

    def add(self, video: Video, record: Record, exists: bool = False) -> None:
        """Add a video under the path that its file really has. Set `exists` for a file that lies outside the root."""
        path = self._tree.find(video.path)
        video.path = path or video.path.replace("\\", "/")
        first = self._seen.setdefault(video.path, video)
        if first is video:
            (self.present if path or exists else self.missing).append(video)
        elif first != video:
            raise record.error(f"{video.path} is listed before with another label, split or group. Keep one row")
