"""DeepFakeDetection (Dufour and Gully 2019), which is shipped inside FaceForensics++."""

from dataclasses import dataclass

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.ffpp import Compression, FaceForensics, at_compression, is_acted, recognised, without_known
from datamodules.corpora.index import Index


@dataclass
class DeepFakeDetection(Corpus):
    """The actors' real videos and their fakes. Papers test on all of them, so the official split has no training."""

    title = "DeepFakeDetection"
    layout = "original_sequences/actors/ and manipulated_sequences/DeepFakeDetection/"

    compression: Compression = "c23"

    def read(self, cache: Cache) -> Index:
        tree = self.scan()
        known = tree.recognise(lambda path: recognised(path, tree.root.name))
        if not (acted := list(filter(is_acted, known))):
            raise self.wrong_root(tree)
        videos = at_compression(acted, self.compression, tree.root)
        for video in videos:
            video.allowed = ("test",)
        index = self.found(tree, videos, [], namespace=FaceForensics.title)
        index.unlisted = without_known(index.unlisted, known)
        if all(video.label == "fake" for video in videos):
            index.notes.append("There are no real videos. Download original_sequences/actors to get an AUC.")
        return index
