"""Reading a class's constructor arguments from its source, so that a mistyped key is reported without importing torch.

Where the source does not determine the arguments, nothing is reported here. `components.build` then checks them.
"""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.util import resolve_name

from experiments.config.components import TARGET, Component
from experiments.config.registry import full_path
from experiments.config.sources import module_files
from experiments.config.values import unknown_setting

MAX_DEPTH = 20  # of base classes and re-exports, which also ends an import cycle


def check_argument_names(component: Component, key: str, names: Iterable[str]) -> None:
    """Raise ConfigError for any of `names` that the constructor of `component`'s class certainly does not accept."""
    names = [name for name in names if name != TARGET]
    target = full_path(str(component.get(TARGET)))
    if names and (parameter_names := read_parameter_names(target)) is not None:
        for name in names:
            if name not in parameter_names:
                known_keys = (f"{key}.{parameter}" for parameter in parameter_names)
                raise unknown_setting(f"{key}.{name}", known_keys, target.rpartition(".")[2])


def read_parameter_names(target: str, depth: int = 0) -> list[str] | None:
    """Return the names that `components.parameters` gives for the class `target`, or None if they are uncertain."""
    module, _, class_name = target.rpartition(".")
    if depth > MAX_DEPTH or not module or (tree := _parse_module(module)) is None:
        return None
    bindings = _find_bindings(tree, class_name)
    if len(bindings) != 1 or (definition := bindings[0]) not in tree.body:
        return None
    if isinstance(definition, ast.ImportFrom):
        source = _resolve_import(definition, module, class_name)
        return read_parameter_names(source, depth + 1) if source else None
    if not isinstance(definition, ast.ClassDef) or definition.decorator_list or definition.keywords:
        return None
    if _has_dynamic_constructor(tree):
        return None
    names: list[str] = []
    if constructors := _find_bindings(definition, "__init__"):
        constructor = constructors[0]
        if len(constructors) > 1 or constructor not in definition.body:
            return None
        if not isinstance(constructor, ast.FunctionDef) or constructor.decorator_list:
            return None
        signature = constructor.args
        positional = signature.args if signature.posonlyargs else signature.args[1:]
        names = [argument.arg for argument in (*positional, *signature.kwonlyargs)]
        if signature.kwarg is None:
            return names
    if len(definition.bases) != 1 or not isinstance(base := definition.bases[0], ast.Name):
        return None
    inherited_names = read_parameter_names(f"{module}.{base.id}", depth + 1)
    return None if inherited_names is None else list(dict.fromkeys(names + inherited_names))


def _parse_module(module: str) -> ast.Module | None:
    file = module_files(module).get(module)
    return _parse_source(file.read_bytes()) if file and file.suffix == ".py" else None


@lru_cache(64)
def _parse_source(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


@lru_cache(256)
def _find_bindings(scope: ast.Module | ast.ClassDef, name: str) -> list[ast.AST]:
    """Return the nodes that may bind `name` in `scope`, including star imports."""
    return [node for node in _walk_scope(scope) if not {name, "*"}.isdisjoint(_get_bound_names(node))]


def _walk_scope(scope: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def _get_bound_names(node: ast.AST) -> list[str]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
        case ast.Import() | ast.ImportFrom():
            return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return [node.id]
    return []


@lru_cache(64)
def _has_dynamic_constructor(tree: ast.Module) -> bool:
    """Return True if the module may replace a constructor after the class statement."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr="__init__", ctx=ast.Store()) | ast.Constant(value="__init__"):
                return True
    return False


def _resolve_import(statement: ast.ImportFrom, module: str, name: str) -> str | None:
    """Return the dotted path that `statement`, in `module`, imports as `name`."""
    imported_name = next((alias.name for alias in statement.names if (alias.asname or alias.name) == name), None)
    package = module if module_files(module)[module].stem == "__init__" else module.rpartition(".")[0]
    try:
        source_module = resolve_name("." * statement.level + (statement.module or ""), package)
    except ImportError:
        return None
    return f"{source_module}.{imported_name}" if imported_name else None
