"""The conditions of a `when`, in a recipe or an ablation. A condition is a few words, which must all hold."""

from collections.abc import Collection, Mapping

from experiments.config.choices import GROUPS, SCALES, names
from experiments.errors import ConfigError

# These groups' choices are written with the group's name, since `paper` is a scale too.
NAMED_GROUPS = ("preprocess", "protocol")


def facts(chosen: Mapping[str, object], scale: str, real: bool) -> set[str]:
    """List the words that hold: `demo` or `real`, the dataset, the scale, `preprocess=NAME` and `protocol=NAME`."""
    chosen = {**GROUPS, **chosen}
    words = {scale, str(chosen["data"])} - {"demo"} | {"real" if real else "demo"}
    return words | {f"{group}={chosen[group]}" for group in NAMED_GROUPS}


def holding[T](when: Mapping[str, T], words: Collection[str]) -> list[T]:
    """Return the additions whose conditions hold. A misspelt word is an error, as it would never hold."""
    known = ["real", "retrain", *SCALES, *names("data")]
    known += [f"{group}={name}" for group in NAMED_GROUPS for name in names(group)]
    for word in " ".join(map(str, when)).split():
        if word not in known and not word.endswith((".yaml", ".yml")):
            raise ConfigError(f"`when` has the unknown condition {word!r}. Choose from: {', '.join(known)}.")
    return [addition for condition, addition in when.items() if all(word in words for word in condition.split())]
