"""Settings such as `celebdf.root=DIR`, which hold for every corpus of one dataset in a sweep."""

from collections.abc import Iterable

from experiments.config.choices import names
from experiments.config.compose import FURTHER_CORPORA, Settings
from experiments.config.schema import Config
from experiments.errors import ConfigError
from sweeps.ablation import Values


def is_for_a_dataset(key: str) -> bool:
    return "." in key and key.partition(".")[0] in names("data")


def by_dataset(given: Settings) -> Values:
    """Where cells choose the corpus, `data=ffpp data.root=DIR` can only mean `ffpp.root=DIR`."""
    dataset = given.get("data", "demo")
    return {
        f"{dataset}.{key.removeprefix('data.')}" if key.startswith("data.") else key: value
        for key, value in given.items()
        if key != "data"
    }


def as_test_sets(settings: Settings) -> Values:
    """Name a test set for each dataset that has a root, and that the settings do not read already."""
    read = _corpora(settings).values()
    rooted = [key.removesuffix(".root") for key in settings if is_for_a_dataset(key) and key.endswith(".root")]
    return {f"test.{dataset}": dataset for dataset in rooted if dataset not in read}


def _corpora(settings: Settings) -> Values:
    """Map the key of each corpus, such as `data` or `test.other`, to its dataset."""
    further = {key: name for key, name in settings.items() if key.rpartition(".")[0] in FURTHER_CORPORA}
    return {"data": settings.get("data", "demo")} | further


def spelled_out(settings: Settings) -> Values:
    """Give each corpus its dataset's settings, under those that it has itself."""
    shared = {key: value for key, value in settings.items() if is_for_a_dataset(key)}
    inherited = {
        f"{corpus}.{key.partition('.')[2]}": value
        for corpus, dataset in _corpora(settings).items()
        for key, value in shared.items()
        if key.partition(".")[0] == dataset
    }
    return inherited | {key: value for key, value in settings.items() if key not in shared}


def check(name: str, given: Settings, configs: Iterable[Config]) -> None:
    """Refuse settings for a dataset that no cell reads, and name the roots that are lacking."""
    used: set[str] = set()
    rootless: dict[str, str] = {}
    rooted: set[str] = set()
    for config in configs:
        for key, data in config.corpora().items():
            used.add(data["name"])
            if data["root"] is None and data["name"] != "demo":
                rootless.setdefault(data["name"], key)
            else:
                rooted.add(data["name"])
    for key in given:
        if is_for_a_dataset(key) and key.partition(".")[0] not in used:
            dataset = key.partition(".")[0]
            raise ConfigError(f"{name} reads {', '.join(sorted(used))} here, and no {dataset}. See its data= setting.")
    if rootless:
        keys = [key if dataset in rooted or len(used) == 1 else dataset for dataset, key in rootless.items()]
        raise ConfigError(f"{name} needs a root for each corpus. Set {' '.join(f'{key}.root=DIR' for key in keys)}.")
