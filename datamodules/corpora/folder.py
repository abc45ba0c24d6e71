"""A user's own videos, frames or images, in folders named for their class."""

import re
from dataclasses import dataclass

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index, Label, Video
from datamodules.corpora.labels import SPLIT_WORDS
from datamodules.corpora.lineage import link_related
from datamodules.corpora.splits import open_missing_splits
from datamodules.corpora.tree import KIND_FOLDERS, is_media_file, is_video_file, lies_in_frames, name_of
from datamodules.errors import DataError
from datamodules.video.files import is_image

KIND = "videos?|clips?|images?|frames|faces"
CLASS_FOLDER = re.compile(rf"(?:(?:{KIND}|\d)[ _-]*)?(real|fake)s?(?:[ _-]*(?:{KIND}))?")


@dataclass
class Folder(Corpus):
    """`real/` and `fake/`, optionally with `train/`, `val/` and `test/`. A folder within `fake/` names a method.

    Attributes:
        stills: Whether every image is a sample of its own. By default a folder of numbered images is one video.
    """

    title = "folder"
    layout = "real/ and fake/, optionally below train/, val/ and test/"

    stills: bool | None = None

    def read(self, cache: Cache) -> Index:
        tree = self.scan()
        videos = tree.recognise(_labelled)
        if self.stills or (self.stills is None and _only_methods_have_folders(videos)):
            folders = [video.path for video in videos if not is_media_file(video.path)]
            paths = [f"{folder}/{name}" for folder in folders for name in tree.images_in(folder)]
            videos = [video for video in videos if is_media_file(video.path)] + list(
                filter(None, map(_labelled, paths))
            )
        unsplit = [video for video in videos if len(video.allowed) > 1]
        if self.split == "official" and 0 < len(unsplit) < len(videos):
            raise DataError(
                f"{unsplit[0].path} under {tree.root} lies in no train/, val/ or test/ folder, but other videos do. "
                "Move it into one, or set data.split=groups."
            )
        link_related(videos, tree.root, cache)
        open_missing_splits(videos)
        index = self.found(tree, videos, [], namespace=str(tree.root.resolve()))
        if self.stills is None and (folder := next(filter(_is_plain_folder, videos), None)):
            index.notes.append(
                f"A folder of numbered images, such as {folder.path}, is read as one video. If its images are "
                "unrelated, set data.stills=true."
            )
        return index


def _is_plain_folder(video: Video) -> bool:
    return not is_media_file(video.path) and not lies_in_frames(video.path)


def _only_methods_have_folders(videos: list[Video]) -> bool:
    """If the real samples are single images, then `fake/stylegan/0001.png` is one too, and not a frame."""
    reals = [video.path for video in videos if video.label == "real"]
    return bool(reals) and all(map(is_image, reals))


def _labelled(path: str) -> Video | None:
    folders = path.split("/")[:-1]
    names = [name.strip().casefold() for name in folders]
    classes = {depth: match[1] for depth, name in enumerate(names) if (match := CLASS_FOLDER.fullmatch(name))}
    if not classes or (not is_media_file(path) and name_of(path).strip().casefold() in SPLIT_WORDS):
        return None
    if len(set(classes.values())) > 1:
        raise DataError(f"{path} lies in both a real and a fake folder. Move it, or list the videos in a manifest.")
    depth = max(classes)
    label: Label = "fake" if classes[depth] == "fake" else "real"
    video = Video(path, label, (path,))
    if splits := [SPLIT_WORDS[name] for name in names if name in SPLIT_WORDS]:
        video.allowed = (splits[-1],)
    if label == "fake":
        no_methods = {*SPLIT_WORDS, *(() if is_video_file(path) else KIND_FOLDERS)}
        video.method = next((name for name in folders[depth + 1 :] if name.casefold() not in no_methods), "fake")
    return video
