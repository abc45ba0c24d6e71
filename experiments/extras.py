"""The optional parts, and what to install for each."""

import importlib.util

from experiments.errors import ConfigError

EXTRAS = {"ray": ("ray",), "ui": ("gradio",), "onnx": ("onnxscript",)}


def require(extra: str) -> None:
    if missing := [module for module in EXTRAS[extra] if importlib.util.find_spec(module) is None]:
        raise ConfigError(
            f"this needs {' and '.join(missing)}. Install the extra frametell[{extra}]: in a clone, "
            f"run pip install '.[{extra}]'."
        )
