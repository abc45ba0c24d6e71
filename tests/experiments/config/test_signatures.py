import sys
from pathlib import Path

import pytest

from experiments.config.components import load_target, parameters
from experiments.config.registry import MODULES, full_path
from experiments.config.signatures import read_parameter_names
from models.detector import Detector

BASE = "class Base:\n    def __init__(self, first, *, second=1): ...\n"
CHILD = "class Child(Base):\n    def __init__(self, third, **others): ...\n"


@pytest.mark.parametrize("name", MODULES)
def test_source_gives_the_same_parameters_as_the_import(name):
    imported_class, names = load_target({"_target_": name}, "model"), read_parameter_names(full_path(name))
    if names is not None or issubclass(imported_class, Detector) or name.endswith("DataModule"):
        assert names == list(parameters(imported_class))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (BASE + CHILD, ["third", "first", "second"]),
        (BASE + "class Child(Base):\n    def __init__(self, third): ...", ["third"]),
        ("from .base import Base\n" + CHILD, ["third", "first", "second"]),
        ("from user_package.base import Base as Child", ["first", "second"]),
        (BASE + "@decorate\n" + CHILD, None),
        (BASE + CHILD + "Child = decorate(Child)", None),
        (BASE + CHILD + "Child.__init__ = other", None),
        (BASE + CHILD + "from other import *", None),
        (BASE + CHILD.replace("(Base)", "(Mixin, Base)"), None),
        (BASE + CHILD.replace("(Base)", "(Base, metaclass=Meta)"), None),
        (BASE + CHILD.replace("    def", "    @decorate\n    def"), None),
        ("if flag:\n    from .base import Base\n" + CHILD, None),
        ("from missing_module import Base\n" + CHILD, None),
        ("from .child import Child", None),
        ("class Child(:", None),
    ],
)
def test_parameters_are_read_without_import_or_reported_as_unknown(source, expected, monkeypatch):
    Path("user_package").mkdir()
    for name, text in {"__init__": "", "base": BASE, "child": source}.items():
        Path(f"user_package/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(Path().absolute())
    assert read_parameter_names("user_package.child.Child") == expected
    assert "user_package" not in sys.modules
