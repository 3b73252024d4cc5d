"""The source of a project's modules, found and indexed without importing anything."""

import ast
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

Dotted = tuple[str, ...]
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

NOT_OUTPUT = frozenset({"start_urls", "custom_settings"})
"""Spider attributes that say where to start and how to fetch, not what a page gives."""

_LIBRARY_FOLDERS = [
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
]


class Reading(NamedTuple):
    """What a piece of code says and needs."""

    digest: int
    """The same whatever its layout, comments, docstrings and annotations of functions."""
    used: set[Dotted]
    imported: set[Dotted]
    """The names in `used` that it imports by itself, in full."""


class Source:
    """One module's syntax tree, with the statements that give each top-level name its value."""

    def __init__(self, text: bytes, package: str) -> None:
        self._package = package
        self.statements: dict[str, list[ast.AST]] = defaultdict(list)
        self.imports: dict[str, list[Dotted]] = defaultdict(list)
        self.classes: dict[str, list[ast.AST]] = defaultdict(list)
        self.functions: dict[int, list[ast.AST]] = defaultdict(list)
        self._readings: dict[ast.AST, Reading] = {}
        tree = ast.parse(text)
        self._index_names(tree.body, [])
        self._index_definitions(tree)

    def read(self, node: ast.AST) -> Reading:
        if node not in self._readings:
            self._readings[node] = self._read(node)
        return self._readings[node]

    def _read(self, root: ast.AST) -> Reading:
        # A loop, since a long chain of `elif` or `+` is deeper than the stack.
        tokens: list[object] = []
        used: set[Dotted] = set()
        imports: list[tuple[str, Dotted]] = []
        waiting: list[Any] = [root]
        while waiting:
            node = waiting.pop()
            if isinstance(node, list):
                children = [each for each in node if not _is_inert(each)]
                tokens.append(len(children))
                waiting += children
            elif isinstance(node, ast.Constant):
                tokens.append([node.value])
            elif not isinstance(node, ast.AST):
                tokens.append(node)
            elif path := _dotted(node):
                used.add(path)
                tokens.append(path)
            else:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    imports += self._imported(node)
                fields = _meaningful_fields(node)
                tokens += type(node).__name__, *fields
                waiting += fields.values()
        imported = {
            (*target, *path[1:]) for name, target in imports for path in used if path[0] == name
        }
        return Reading(xxh3_64_intdigest(ascii(tokens).encode()), used, imported)

    def _imported(self, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Dotted]]:
        for alias in node.names:
            if isinstance(node, ast.Import):
                path = tuple(alias.name.split("."))
                yield (alias.asname, path) if alias.asname else (path[0], path[:1])
                continue
            try:
                module = resolve_name("." * node.level + (node.module or ""), self._package)
            except ImportError:  # a relative import in a script, tried under `except ImportError`
                return
            yield alias.asname or alias.name, (*module.split("."), alias.name)

    def _index_names(self, statements: Iterable[ast.AST], conditions: list[ast.AST]) -> None:
        for node in statements:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name, target in self._imported(node):
                    self.imports[name].append(target)
            elif isinstance(node, ast.If):
                self._index_names([*node.body, *node.orelse], [*conditions, node.test])
            elif isinstance(node, ast.Try | ast.ExceptHandler):
                self._index_names(ast.iter_child_nodes(node), conditions)
            elif isinstance(node, ast.stmt):
                for name in _affected(node):
                    self.statements[name] += [*conditions, node]

    def _index_definitions(self, tree: ast.AST) -> None:
        waiting = [(tree, "")]
        while waiting:
            node, prefix = waiting.pop()
            if isinstance(node, ast.ClassDef):
                self.classes[prefix + node.name].append(node)
                prefix += f"{node.name}."
            elif isinstance(node, ast.Lambda):
                self.functions[node.lineno].append(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first_line = min(each.lineno for each in [node, *node.decorator_list])
                self.functions[first_line].append(node)
                prefix += f"{node.name}.<locals>."
            waiting += [(child, prefix) for child in ast.iter_child_nodes(node)]


_parsed: dict[str, tuple[object, Source | None]] = {}


def source_of(namespace: Mapping[str, Any]) -> Source | None:
    """The source of the module with these globals, if it has any.

    It is read once for each import, so an edit counts when it starts to run, not when it is saved.
    """
    file, spec = namespace.get("__file__") or "", namespace.get("__spec__")
    if file not in _parsed or _parsed[file][0] is not spec:
        try:
            source = Source(namespace["__loader__"].get_data(file), namespace["__package__"] or "")
        except (AttributeError, KeyError, OSError, RecursionError, SyntaxError, ValueError):
            source = None
        _parsed[file] = spec, source
    return _parsed[file][1]


def namespace_of(module: str) -> Mapping[str, Any] | None:
    """A module's globals, or for one that is not loaded, those that an import would start with."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__dict__", None)
    parent = module.rpartition(".")[0]
    folders = (namespace_of(parent) or {}).get("__path__") if parent else sys.path
    spec = _find_spec(module, folders) if folders else None
    if spec is None:
        return None
    return {
        "__name__": module,
        "__file__": spec.origin,
        "__spec__": spec,
        "__loader__": spec.loader,
        "__package__": spec.parent,
        "__path__": spec.submodule_search_locations,
    }


def is_installed(file: str) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    path = Path(file)
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or any(
        path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS
    )


def _find_spec(module: str, folders: Any) -> ModuleSpec | None:
    try:
        return PathFinder.find_spec(module, list(folders))
    except KeyError:  # a namespace package whose parent is not loaded
        return None


def _dotted(node: ast.AST) -> Dotted:
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return (*owner, node.attr)
    return ()


def _meaningful_fields(node: ast.AST) -> dict[str, Any]:
    skipped = ("annotation",) if isinstance(node, ast.arg) else ("ctx", "returns")
    # Empty fields are left out because each version of Python adds some.
    return {
        field: value
        for field, value in ast.iter_fields(node)
        if value not in (None, []) and field not in skipped
    }


def _is_inert(node: object) -> bool:
    match node:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            return not NOT_OUTPUT.isdisjoint(_dotted(target)[-1:])
    return False


def _affected(node: ast.AST) -> set[str]:
    """The top-level names that a statement binds or may alter, as `TABLE.update(...)` does."""
    if _is_inert(node):
        return set()
    if isinstance(node, Definition):
        # `@parser.register` adds to `parser`.
        paths = (_dotted(getattr(each, "func", each)) for each in node.decorator_list)
        return {node.name, *(path[0] for path in paths if len(path) > 1)}
    roots: list[Any] = []
    for each in ast.walk(node):
        if isinstance(getattr(each, "ctx", None), ast.Store):
            roots.append(each)
        elif isinstance(each, ast.Expr) and isinstance(each.value, ast.Call):
            roots.append(getattr(each.value.func, "value", None))
    names = set()
    for root in roots:
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if isinstance(root, ast.Name):
            names.add(root.id)
    return names
