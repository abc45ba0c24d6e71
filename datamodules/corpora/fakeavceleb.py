"""FakeAVCeleb (Khalid et al. 2021)."""

from dataclasses import dataclass

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index, Label, Video
from datamodules.corpora.labels import Record, read_table
from datamodules.corpora.listing import Listing
from datamodules.corpora.tree import folded, parent

TABLE = "meta_data.csv"
FOLDER_COLUMNS = ("type", "race", "gender", "source")
# We look only at pictures, so a real video with fake audio is real.
TYPES: dict[str, Label] = {
    "realvideo-realaudio": "real",
    "realvideo-fakeaudio": "real",
    "fakevideo-realaudio": "fake",
    "fakevideo-fakeaudio": "fake",
}


@dataclass
class FakeAVCeleb(Corpus):
    """It has no split of its own, so one is drawn. A group is the person who was filmed."""

    title = "FakeAVCeleb"
    layout = f"{TABLE}, RealVideo-RealAudio/ and the folders of the other three types"

    def read(self, cache: Cache) -> Index:
        tree = self.scan()
        if not (tables := tree.named(TABLE)):
            raise self.wrong_root(tree)
        listing, listed = Listing(tree), set()
        records = read_table(tree.root / tables[0], (*FOLDER_COLUMNS, "method", "path"))
        # 22 files are listed twice, with two methods. Sorting makes the choice independent of the rows' order.
        for record in sorted(records, key=lambda record: record.word("method"), reverse=True):
            label = record.choice("type", TYPES)
            path = parent(tables[0]) + "/".join([*map(record.text, FOLDER_COLUMNS), _file_name(record)])
            if folded(path) not in listed:
                listed.add(folded(path))
                method = (record.word("method") or "fake") if label == "fake" else ""
                listing.add(Video(path, label, (record.word("source"),), method), record)
        index = self.found(tree, listing.present, listing.missing)
        if any("realvideo-fakeaudio" in folded(video.path) for video in index.videos):
            index.notes.append("Videos whose audio alone is fake count as real.")
        return index


def _file_name(record: Record) -> str:
    """Some copies have the file's name under `path`, and no header above the folder that follows it."""
    return record.text("filename" if "filename" in record.fields else "path").replace("\\", "/").rpartition("/")[2]
