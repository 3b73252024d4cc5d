"""Names for a spider's callbacks, and the only callables that a stored name can lead to."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from scrapy import Spider

from scrapy_freshness.serialization.errors import UnstorableError

Callback = Callable[..., Any]

_DISPATCHERS = {"parse", "_parse", "_callback", "_errback", "_parse_sitemap", "parse_start_url"}
_HOOKS = {"closed", "start_requests", "spider_opened", "spider_closed", "spider_idle"}


class Identity(NamedTuple):
    """A callable, as far as it can be told from another."""

    name: str
    body: tuple[Any, ...] = ()
    """Tells apart the lambdas of one method, which share a name."""
    bound: dict[str, Any] | None = None
    """The values that a partial or a closure passes on."""


class CallbackNames:
    """The methods of one spider that a request may call back."""

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._methods = {name: getattr(spider, name) for name in _callback_names(type(spider))}
        # A method with an alias goes by its own name.
        aliases_first = sorted(
            self._methods.items(), key=lambda pair: getattr(pair[1], "__name__", "") == pair[0]
        )
        self._names = {method: name for name, method in aliases_first}
        self._default = "parse" if type(spider)._parse is Spider._parse else "_parse"

    def own_name(self, callback: Callback | None) -> str | None:
        """The name of one of the spider's own methods, else None."""
        return self._names.get(callback) if type(callback) in (MethodType, FunctionType) else None

    def freeze(self, callback: Callback | None) -> str | None:
        name = self.own_name(callback)
        if name is None and callback is not None:
            label = self.identify(callback).name
            raise UnstorableError("callback", f"{label} is not a method of the spider")
        return name

    def thaw(self, name: str | None) -> Callback | None:
        if name is not None and name not in self._methods:
            raise UnstorableError("callback", f"the spider has no callback named {name!r}")
        return None if name is None else self._methods[name]

    def identify(self, callback: Callback | None) -> Identity:
        if callback is None:
            return Identity(self._default)
        if name := self.own_name(callback):
            return Identity(name)
        if isinstance(callback, partial):
            inner = self.identify(callback.func)
            arguments = {str(index): value for index, value in enumerate(callback.args)}
            bound = self._data({**(inner.bound or {}), **arguments, **callback.keywords})
            return inner._replace(bound=bound)
        if isinstance(callback, FunctionType):
            code = callback.__code__
            constants = [each for each in code.co_consts if isinstance(each, str | int | float)]
            body = (*code.co_names, *(each for each in constants if each != callback.__doc__))
            return Identity(callback.__qualname__, body, self._data(bound_values(callback)))
        name = getattr(callback, "__qualname__", type(callback).__qualname__)
        return Identity(name, bound=self._data({"self": getattr(callback, "__self__", callback)}))

    def _data(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value is not self._spider}


def bound_values(function: FunctionType) -> dict[str, Any]:
    """A function's defaults and the values that it closes over, by name."""
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount]
    values = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
    values.update(function.__kwdefaults__ or {})
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            values[name] = cell.cell_contents
    values.pop("__class__", None)
    return values


def _callback_names(cls: type) -> list[str]:
    attributes: dict[str, Any] = {}
    reserved = set(_HOOKS)
    for base in cls.__mro__[::-1]:
        attributes.update(vars(base))
        if base.__module__.startswith("scrapy."):
            reserved.update(vars(base))
    return [
        name
        for name, value in attributes.items()
        if isinstance(value, FunctionType | staticmethod | classmethod)
        and not name.startswith("__")
        and (name in _DISPATCHERS or name not in reserved)
    ]
