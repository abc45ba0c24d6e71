"""WildDeepfake (Zi et al. 2020), which holds sequences of face crops and no videos."""

import re
from dataclasses import dataclass

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index, Video
from datamodules.corpora.labels import LABEL_WORDS, SPLIT_WORDS
from datamodules.corpora.splits import open_missing_splits
from datamodules.corpora.tree import folded

SEQUENCE = re.compile(r"(?:.*/)?(?P<shard>(?P<label>real|fake)_(?P<side>train|test)/[^/]+)/.+")


@dataclass
class WildDeepfake(Corpus):
    """Each sequence counts as one video, and each shard is a group. Validation is drawn from the training shards."""

    title = "WildDeepfake"
    layout = "real_train/, fake_train/, real_test/ and fake_test/, with their tar files unpacked"

    def read(self, cache: Cache) -> Index:
        tree = self.scan()
        videos = tree.recognise(_recognised)
        open_missing_splits(videos)
        return self.found(tree, videos, [], cropped=True)


def _recognised(path: str) -> Video | None:
    if not (match := SEQUENCE.fullmatch(folded(path))):
        return None
    label = LABEL_WORDS[match["label"]]
    # The shards' numbers start again in each of the four folders.
    video = Video(path, label, (match["shard"],), "WildDeepfake" if label == "fake" else "")
    video.allowed = (SPLIT_WORDS[match["side"]],)
    return video
