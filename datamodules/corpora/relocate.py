"""Finding the images that an index lists by another machine's paths."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial

from datamodules.corpora.tree import KIND_FOLDERS, Tree, folded, name_of, parent
from datamodules.errors import DataError

CELEB_REALS = {"celeb-real", "youtube-real"}
# Folder names that many methods share, and that copies add or leave out.
COMMON = {*KIND_FOLDERS, "raw", "c23", "c40", "ff", "cdf", "ffpp", "cdfv2", "real", "fake", "inversions"}
# Two paths that each name a different one of these lead to different videos.
ALTERNATIVES = ({"raw", "c23", "c40"}, {"ff", "cdf"}, {"real", "fake"}, {"celeb-df-v1", "celeb-df-v2"}, CELEB_REALS)

type Score = tuple[int, int]


class Relocator:
    """Matches the folders that an index lists with those under a root.

    Videos' names repeat across methods and compressions, so an equal name is not enough. Either one path is the end
    of the other, or both have the folder that names the method. A video that is absent then stays absent.
    """

    def __init__(self, tree: Tree, listed: Iterable[str]) -> None:
        self._tree = tree
        self._images = cache(lambda folder: {folded(name): name for name in tree.images_in(folder)})
        namesakes: dict[str, list[str]] = defaultdict(list)
        for folder in tree.image_folders:
            namesakes[folded(name_of(folder) or tree.root.name)].append(folder)
        score_of = cache(partial(_score, root=tree.root.as_posix()))
        scores: dict[str, dict[str, Score]] = defaultdict(dict)
        for path in listed:
            name = folded(name_of(path) or tree.root.name)
            for folder in namesakes.get(name, ()):
                # A video's own name says nothing of its method, and without it few pairs of paths are left to score.
                pair = (parent(path), parent(folder)) if any(map(str.isdigit, name)) else (path, folder)
                if score := score_of(*pair):
                    scores[folder][path] = score
        # A folder belongs to the listed paths that fit it best.
        self._matches: dict[str, dict[str, Score]] = defaultdict(dict)
        for folder, of_paths in scores.items():
            best = max(of_paths.values())
            for path in (path for path, score in of_paths.items() if score == best):
                self._matches[path][folder] = best

    def folder(self, listed: str, frames: list[str]) -> str | None:
        """Return the folder that a listed one means. It must hold at least one of the listed frames."""
        wanted = set(map(folded, frames))
        images_in = self._tree.images_in
        return self._best(listed, [one for one in self._matches[listed] if wanted & set(map(folded, images_in(one)))])

    def image(self, listed: str) -> str | None:
        name, place = folded(name_of(listed)), parent(listed)[:-1]
        folder = self._best(place, [one for one in self._matches[place] if name in self._images(one)])
        return None if folder is None else f"{folder}/{self._images(folder)[name]}".lstrip("/")

    def _best(self, listed: str, folders: list[str]) -> str | None:
        scores = self._matches[listed]
        best = [folder for folder in folders if scores[folder] == max(scores[one] for one in folders)]
        if len(best) > 1:
            raise DataError(
                f"{listed} could be {best[0]} or {best[1]} under {self._tree.root}. Set data.root= to a folder that "
                "holds only one of them."
            )
        return best[0] if best else None


def _score(listed_path: str, local_path: str, root: str) -> Score | None:
    """Count the equal folders at the paths' ends, then those anywhere. Return None if they cannot be the same."""
    listed, local, above = (
        [name for name in folded(one).split("/") if name] for one in (listed_path, local_path, root)
    )
    whole, end = above + local, 0
    while end < min(len(listed), len(whole)) and listed[-1 - end] == whole[-1 - end]:
        end += 1
    if end < min(len(listed), len(local)):
        # Below `cdf`, DF40 sorts its fakes into folders that are named like Celeb-DF's real ones.
        common = COMMON | CELEB_REALS if "cdf" in listed + local else COMMON
        depth = max((depth for depth, name in enumerate(listed) if name not in common), default=0)
        if listed[depth] not in above[-1:] + local:
            return None
        for names in ALTERNATIVES:
            wanted, found = names.intersection(listed[max(0, depth - 1) :]), names.intersection(local)
            if wanted and found and wanted.isdisjoint(found):
                return None
    return end, len(set(listed) & set(whole))
