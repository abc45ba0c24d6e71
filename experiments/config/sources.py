"""Finding the source files of a user's classes without importing them, so that an edit gives a new training."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from datamodules.cache import fingerprint

OUR_PACKAGES = ("datamodules", "experiments", "lightning_app", "models", "sweeps")


def module_files(dotted: str) -> dict[str, Path]:
    """Find the files that importing a module, or a name in it, would run: each package's, and the module's own."""
    files: dict[str, Path] = {}
    name, search = "", None
    for part in dotted.split("."):
        name = f"{name}.{part}" if name else part
        if not part.isidentifier():
            break
        if name in sys.modules:
            origin, search = (vars(sys.modules[name]).get(key) for key in ("__file__", "__path__"))
        # Asking for the last part alone keeps Python from importing the package above it.
        elif spec := find_spec(name) if search is None else PathFinder.find_spec(part, list(search)):
            origin, search = spec.origin, spec.submodule_search_locations
        else:
            break
        if origin and Path(origin).is_file():
            files[name] = Path(origin)
        if not search:
            break
    return files


def source_digests(target: str, even_installed: bool) -> dict[str, str]:
    """Hash the module of a class and all the user's modules that it imports, by module name.

    Comments and layout do not count. Neither do installed libraries, unless `even_installed` asks for the class's own
    package. Frametell's packages count only for a class that the user has added to one of them.
    """
    package = target.partition(".")[0]
    digests: dict[str, str] = {}
    waiting, visited = [target], set()
    while waiting:
        if (dotted := waiting.pop()) in visited:
            continue
        visited.add(dotted)
        top = dotted.partition(".")[0]
        if top in sys.stdlib_module_names or (top in OUR_PACKAGES and top != package):
            continue
        for name, file in module_files(dotted).items():
            counts = (even_installed and top == package) or not _is_installed(file)
            if counts and file.suffix == ".py" and name not in digests:
                digests[name], imports = _read(file.read_bytes(), name, file.stem == "__init__")
                waiting += imports
    return digests


def module_digest(module: str) -> str:
    file = module_files(module)[module]
    return _read(file.read_bytes(), module, file.stem == "__init__")[0]


@lru_cache(256)
def _read(source: bytes, module: str, is_package: bool) -> tuple[str, list[str]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Importing it gives the error, with its line.
        return fingerprint(source), []
    imports = list(_imports(tree, module if is_package else module.rpartition(".")[0]))
    try:
        return fingerprint(ast.unparse(tree)), imports
    except RecursionError:  # Generated code can have an expression of thousands of terms.
        return fingerprint(source), imports


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _is_installed(file: Path) -> bool:
    # A cluster's environment modules put further folders of libraries on the path.
    in_library = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return in_library or any(file.is_relative_to(folder) for folder in _library_folders())


@cache
def _library_folders() -> list[str]:
    return [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
