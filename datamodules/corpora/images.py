"""What a corpus of images is like: whether its frames are adjacent, and whether they are face crops."""

from itertools import pairwise
from pathlib import Path

from datamodules.corpora.index import Index
from datamodules.corpora.tree import Tree, is_media_file, is_video_file, lies_in_frames
from datamodules.errors import DataError
from datamodules.progress import some

FOLDERS_SAMPLED = 50


def describe_images(index: Index, tree: Tree, cropped: bool | None) -> None:
    """Set `has_adjacent_frames` and `cropped`, and note what was assumed. `cropped` is the user's setting."""
    paths = sorted(video.path for video in index.videos)
    videos = sum(map(is_video_file, paths))
    # A manifest may name a video file with any suffix.
    folders = [path for path in paths if not is_media_file(path) and not (tree.root / path).is_file()]
    stills = sum(map(is_media_file, paths)) - videos
    videos = len(paths) - len(folders) - stills
    if tree.unused_frames:
        index.notes.append(
            f"The videos are used, and not their frames in {some(tree.unused_frames, 2)}. If those are face crops, "
            "data.cropped=true uses them instead."
        )
    if sum(map(bool, (videos, folders, stills))) > 1:
        index.notes.append(f"It mixes {videos:,} videos, {len(folders):,} folders of frames and {stills:,} images.")
    sample = _sample(folders)
    adjacent = sum(_mostly_adjacent(tree, folder) for folder in sample)
    index.has_adjacent_frames = videos > 0 or (adjacent > 0 and 2 * adjacent >= len(sample))
    crops = [folder for folder in folders if lies_in_frames(folder)]
    if cropped is None and not index.cropped and crops and _are_square(tree, _sample(crops)):
        if len(crops) < len(paths):
            other = next(path for path in paths if not lies_in_frames(path))
            raise DataError(
                f"{tree.root} mixes face crops ({crops[0]}) with other pictures ({other}), and a model could learn "
                "that difference. Keep one kind, or set data.cropped=false to look for faces in both."
            )
        index.cropped = True
        index.notes.append("The square images in frames/ are taken as face crops. If not, set data.cropped=false.")


def _sample(folders: list[str]) -> list[str]:
    return folders[:: len(folders) // FOLDERS_SAMPLED + 1]


def _mostly_adjacent(tree: Tree, folder: str) -> bool:
    # Images without numbers are numbered in the order of their names.
    numbers = tree.frame_numbers(folder) or range(len(tree.images_in(folder)))
    return 2 * sum(second - first == 1 for first, second in pairwise(numbers)) > len(numbers) - 1 > 0


def _are_square(tree: Tree, folders: list[str]) -> bool:
    sizes = (_size(tree.root / folder / name) for folder in folders for name in tree.images_in(folder)[:1])
    return all(width == height for width, height in sizes)


def _size(file: Path) -> tuple[int, int]:
    from PIL import Image

    try:
        with Image.open(file) as image:
            return image.size
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return 0, 0  # A broken image gets its status when it is prepared.
