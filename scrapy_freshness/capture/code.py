"""A digest of the code that shapes a spider's output, so that a redeploy outdates stored items."""

import ast
import re
import sys
from collections.abc import Mapping
from enum import Enum
from functools import cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from scrapy import Spider
from scrapy.settings import BaseSettings
from scrapy.spiders import CrawlSpider, SitemapSpider
from xxhash import xxh32_intdigest

from scrapy_freshness.capture.callbacks import bound_values
from scrapy_freshness.capture.sources import (
    NOT_OUTPUT,
    Dotted,
    Source,
    is_installed,
    namespace_of,
    source_of,
)

Namespace = Mapping[str, Any]

_FRAMEWORK = ("scrapy", "scrapy_freshness", "builtins")
_RULE_PARTS = ("callback", "errback", "follow", "process_links", "process_request")
_EXTRACTOR_PARTS = (
    *("allow_res", "deny_res", "allow_domains", "deny_domains", "deny_extensions"),
    *("restrict_xpaths", "restrict_text"),
)


def code_digest(spider: Spider, settings: BaseSettings) -> int:
    """32 bits, never 0, that change with the spider's code, comments and layout aside."""
    reader = _Reader(type(spider), settings.get("SETTINGS_MODULE"))
    outline = [
        reader.value(type(spider)),
        sorted(map(str, getattr(spider, "allowed_domains", None) or ())),
        settings.getint("DEPTH_LIMIT"),
        settings.getint("URLLENGTH_LIMIT"),
        [reader.value(_rule_parts(rule)) for rule in _listed(spider, "_rules")],
        [reader.value(each) for name in ("_cbs", "_follow") for each in _listed(spider, name)],
    ]
    for middleware, order in settings.getdict("SPIDER_MIDDLEWARES").items():
        if order is not None:
            reader.component(middleware)
    return xxh32_intdigest(ascii([outline, reader.conclude()]).encode()) or 1


def _listed(spider: Spider, name: str) -> list[Any]:
    """One of the lists into which CrawlSpider and SitemapSpider compile their rules."""
    return getattr(spider, name, []) if isinstance(spider, CrawlSpider | SitemapSpider) else []


def _rule_parts(rule: Any) -> tuple[Any, ...]:
    limits = (getattr(rule.link_extractor, name, None) or () for name in _EXTRACTOR_PARTS)
    return (*(getattr(rule, name) for name in _RULE_PARTS), *map(frozenset, limits))


class _Reader:
    """Follows names from a spider's class through its project, and notes what it finds."""

    def __init__(self, spider_class: type, settings_module: object) -> None:
        self._findings: set[str] = set()
        self._package = spider_class.__module__.partition(".")[0]
        self._settings_module = settings_module
        self._outlines: dict[object, Any] = {}
        self._namespace_of = cache(namespace_of)
        self._waiting: list[tuple[Namespace, Dotted]] = []
        self._followed: set[tuple[object, Dotted]] = set()

    def component(self, component: object) -> None:
        """Note a class that the settings name, if it is the project's."""
        if isinstance(component, str):
            self._follow_import(tuple(component.split(".")), note_foreign=False)
        elif isinstance(component, type) and self._is_local(_home(component)):
            self._findings.add(ascii(self.value(component)))

    def conclude(self) -> list[str]:
        """Follow the names met so far, and those that they lead to."""
        while self._waiting:
            self._note(*self._waiting.pop())
        return sorted(self._findings)

    def value(self, value: Any) -> Any:
        """An outline of a live object. Of a mutable one, only the type counts."""
        match value:
            case Enum():
                return self.value(type(value)), value.name
            case None | str() | bytes() | int() | float():
                return value
            case re.Pattern():
                return value.pattern, value.flags
            case tuple():
                return [self.value(each) for each in value]
            case frozenset():
                return sorted(ascii(self.value(each)) for each in value)
            case MethodType() | staticmethod() | classmethod():
                return self.value(value.__func__)
            case property():
                return self.value(value.fget)
            case partial():
                return self.value((value.func, value.args, tuple(value.keywords.items())))
            case CodeType():
                return value.co_code, value.co_names, self.value(value.co_consts)
            case FunctionType() | type():
                if value not in self._outlines:
                    self._outlines[value] = None  # ends a cycle
                    read = self._class if isinstance(value, type) else self._function
                    self._outlines[value] = xxh32_intdigest(ascii(read(value)).encode())
                return self._outlines[value]
        return type(value).__name__

    def _class(self, cls: Any) -> Any:
        namespace = _home(cls)
        if not self._is_local(namespace):
            return cls.__name__
        source = source_of(namespace)
        nodes = source.classes.get(cls.__qualname__, []) if source else []
        # The source tells all about a class statement at the top level, but not what a factory
        # was called with.
        is_static = bool(nodes) and "<locals>" not in cls.__qualname__
        attributes = {
            name: self.value(value)
            for name, value in sorted(vars(cls).items())
            if isinstance(value, FunctionType | staticmethod | classmethod | property)
            or not (is_static or name in NOT_OUTPUT or name.startswith("__"))
        }
        if source and is_static:
            self._follow(namespace, (cls.__qualname__.partition(".")[0],))
        syntax = self._nodes(namespace, source, nodes) if source else []
        return self.value(cls.__bases__), syntax, attributes

    def _function(self, function: Any) -> Any:
        namespace, code = function.__globals__, function.__code__
        bound = bound_values(function)
        if not self._is_local(namespace):
            # A library's decorator holds the project's function in its closure.
            wrapped = (each for each in bound.values() if isinstance(each, FunctionType))
            return code.co_name, self.value(tuple(wrapped))
        source = source_of(namespace) if code.co_filename == namespace.get("__file__") else None
        if source and (nodes := source.functions.get(code.co_firstlineno)):
            # Lambdas can share a line, and then only their code tells them apart.
            body = self._nodes(namespace, source, nodes), len(nodes) > 1 and self.value(code)
            # The source has a default's expression, whose value may be the time of the import.
            if "<locals>" not in code.co_qualname:
                bound = {}
        else:
            constants = tuple(each for each in code.co_consts if each != function.__doc__)
            used = tuple(namespace.get(name) for name in _global_names(code))
            body = [code.co_code, code.co_names], self.value((constants, used))
        return body, {name: self.value(bound[name]) for name in bound if name not in NOT_OUTPUT}

    def _nodes(self, namespace: Namespace, source: Source, nodes: list[ast.AST]) -> list[int]:
        digests = []
        for node in nodes:
            digest, used, imported = source.read(node)
            digests.append(digest)
            for path in sorted(used):
                self._follow(namespace, path)
            for path in sorted(imported):
                self._follow_import(path)
        return digests

    def _follow(self, namespace: Namespace, path: Dotted) -> None:
        step = (namespace.get("__name__"), path)
        if step not in self._followed:
            self._followed.add(step)
            self._waiting.append((namespace, path))

    def _note(self, namespace: Namespace, path: Dotted) -> None:
        """Note what a dotted name stands for at the top level of a module of the project."""
        source, name = source_of(namespace), path[0]
        if source is None:
            if not namespace.get("__path__"):  # a package's globals grow with each import
                self._findings.add(ascii((name, self.value(namespace.get(name)))))
            return
        nodes, targets = source.statements.get(name), source.imports.get(name, ())
        # Calls on a library, such as `logging.basicConfig(...)`, are set-up, not definitions.
        if nodes and (not targets or any(map(self._is_own, targets))):
            self._findings.add(ascii(self._nodes(namespace, source, nodes)))
        for target in targets:
            self._follow_import((*target, *path[1:]))
        for target in source.imports.get("*", ()):
            self._follow_import((*target[:-1], *path), note_foreign=False)

    def _follow_import(self, path: Dotted, *, note_foreign: bool = True) -> None:
        if not self._is_own(path):
            if note_foreign:
                self._findings.add(".".join(path))
            return
        for length in range(1, len(path) + 1):
            namespace = self._namespace_of(".".join(path[:length]))
            if namespace is None or not self._is_local(namespace):
                return
            if length < len(path):
                self._follow(namespace, path[length:])
            elif source := source_of(namespace):  # the module itself is passed around
                for name in sorted(source.statements):
                    self._follow(namespace, (name,))

    def _is_own(self, path: Dotted) -> bool:
        namespace = self._namespace_of(path[0])
        return namespace is not None and self._is_local(namespace)

    def _is_local(self, namespace: Namespace) -> bool:
        name = namespace.get("__name__") or ""
        package = name.partition(".")[0]
        if package in _FRAMEWORK or name in (self._settings_module, f"{package}.settings"):
            return False
        if package == self._package:
            return True
        location = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), "")
        return not is_installed(location) if location else package not in sys.stdlib_module_names


def _home(cls: type) -> Namespace:
    """The globals of the module that defines a class."""
    for value in vars(cls).values():
        if isinstance(value, FunctionType) and value.__globals__.get("__name__") == cls.__module__:
            return value.__globals__
    module = sys.modules.get(cls.__module__)
    return vars(module) if module else {"__name__": cls.__module__}


def _global_names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _global_names(each))]
