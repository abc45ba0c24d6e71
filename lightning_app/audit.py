"""`frametell audit`, and how its findings look in the terminal."""

from typing import Any

from datamodules.cache import Cache
from datamodules.corpora.audit import SUSPECT_AUC, audit
from datamodules.progress import some
from experiments.config.compose import Settings, resolve
from experiments.config.schema import corpus
from lightning_app.terminal import rich_table, show, show_list


def audit_corpus(settings: Settings) -> dict[str, Any]:
    config = resolve(settings)
    cache = Cache(config.cache)
    return audit(corpus(config.data).index(cache), cache)


def show_audit(found: dict[str, Any]) -> None:
    show(
        f"{found['corpus']} under {found['root']}", rich_table(found["counts"], ["split", "label", "method", "videos"])
    )
    missing = sorted(found["missing"], key=lambda row: row["split"] != "test")
    show_list("Listed but missing", [f"{row['path']} ({row['split'] or 'no fixed split'})" for row in missing])
    show_list("Present but unlisted", found["unlisted"])
    show_list("Groups that the dataset's own lists put in two splits", found["groups_crossing_splits"])
    twice = [f"{row['path']} ({', '.join(row['splits'])})" for row in found["listed_in_several_splits"]]
    show_list("Videos that the dataset's own lists put in several splits", twice)
    show_list("Left out", [f"{row['path']}: {row['reason']}" for row in found["left_out"]])
    copies = [some(paths) for paths in found["duplicates_crossing_splits"]]
    show_list("Equal files in two splits (runs leave them out of training)", copies)
    pairs = [" and ".join(pair) for pair in found["footage_crossing_splits"]]
    show_list("The same footage in two splits (runs keep these, since the corpus gives its own groups)", pairs)
    show_list("Unreadable among the headers read", found["unreadable"])
    rows = [
        {"property": name, "video_auc": auc, "": "a shortcut" if auc and auc >= SUSPECT_AUC else ""}
        for name, auc in found["shortcuts"].items()
    ]
    show(f"How well one property predicts the label, on {found['headers_read']:,} videos (0.5 is chance):")
    show(rich_table(rows, ["property", "video_auc", ""]), *found["notes"])
