"""Names for a spider's callbacks and rules, and the only callables that a stored name leads to."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from scrapy_freshness.serialization.errors import UnstorableError

Callback = Callable[..., Any]

_DISPATCHERS = {"parse", "_parse", "_callback", "_errback", "_parse_sitemap", "parse_start_url"}
_HOOKS = {"closed", "start_requests", "spider_opened", "spider_closed", "spider_idle"}
_PLAIN_RULE = Rule()


class CallbackIdentity(NamedTuple):
    """A callable, as far as it can be told from another."""

    name: str
    line: int = 0
    """Tells apart the lambdas of one method, which share a name."""
    bound: dict[str, Any] = {}  # noqa: RUF012
    """The values that a partial or a closure passes on."""


class RuleSignature(NamedTuple):
    """A CrawlSpider's rule, known by what it does, since its index moves when rules are edited."""

    callback: str
    digest: int


class CallbackNames:
    """Names the methods and rules of one spider that a request may call back."""

    def __init__(self, spider: Spider, digest: Callable[[list[Any]], int]) -> None:
        self._spider, self._digest = spider, digest
        self._methods = {name: getattr(spider, name) for name in _callback_names(type(spider))}
        # A method with an alias goes by its own name.
        aliases_first = sorted(
            self._methods.items(), key=lambda pair: getattr(pair[1], "__name__", "") == pair[0]
        )
        self._names = {method: name for name, method in aliases_first}
        self._default = "parse" if type(spider)._parse is Spider._parse else "_parse"
        self._signature = cache(self._sign)

    def own_name(self, callback: Callback | None) -> str | None:
        """The name of one of the spider's own methods, else None."""
        return self._names.get(callback) if type(callback) in (MethodType, FunctionType) else None

    def freeze(self, callback: Callback | None) -> str | None:
        """The name to store for a callback, which must be None or a method of the spider."""
        name = self.own_name(callback)
        if name is None and callback is not None:
            label = self.identify(callback).name
            raise UnstorableError("callback", f"{label} is not a method of the spider")
        return name

    def thaw(self, name: str | None) -> Callback | None:
        """The spider's method of a stored name."""
        if name not in self._methods and name is not None:
            raise UnstorableError("callback", f"the spider has no callback named {name!r}")
        return None if name is None else self._methods[name]

    def identify(self, callback: Callback | None) -> CallbackIdentity:
        """Describe any callable, or with None the spider's default callback."""
        if callback is None:
            return CallbackIdentity(self._default)
        if name := self.own_name(callback):
            return CallbackIdentity(name)
        if isinstance(callback, partial):
            name, line, bound = self.identify(callback.func)
            arguments = {str(index): value for index, value in enumerate(callback.args)}
            bound = bound | arguments | callback.keywords
        elif isinstance(callback, FunctionType):
            name, line = callback.__qualname__, callback.__code__.co_firstlineno
            bound = _bound_values(callback)
        else:
            name, line = getattr(callback, "__qualname__", type(callback).__qualname__), 0
            bound = {"self": getattr(callback, "__self__", callback)}
        data = {key: value for key, value in bound.items() if value is not self._spider}
        return CallbackIdentity(name, line, data)

    def rule_of(self, request: Request) -> RuleSignature | None:
        """The CrawlSpider's rule that will handle a request's response or failure, if any."""
        if isinstance(self._spider, CrawlSpider) and (
            self.own_name(request.callback) == "_callback"
            or self.own_name(request.errback) == "_errback"
        ):
            with suppress(LookupError, TypeError):
                return self._signature(self._spider._rules[request.meta["rule"]])
        return None

    def find_rule(self, signature: RuleSignature, url: str) -> int:
        """The index of the current rule that gives this URL to the same callback."""
        candidates = []
        for index, rule in enumerate(getattr(self._spider, "_rules", [])):
            if getattr(rule.link_extractor, "matches", bool)(url):
                current = self._signature(rule)
                if current.callback == signature.callback:
                    candidates.append((current != signature, index))
                if _takes_every_match(rule):
                    break
        if not candidates:
            raise UnstorableError("rule", f"no rule gives the URL to {signature.callback}")
        return min(candidates)[1]

    def sitemap_leads_to(self, url: str, callback: Callback | None) -> bool:
        """Whether a SitemapSpider that met this URL in a sitemap would give it to this callback."""
        spider = self._spider
        if not isinstance(spider, SitemapSpider):
            return False
        if callback == spider._parse_sitemap:
            return url in spider.sitemap_urls or any(rule.search(url) for rule in spider._follow)
        return next((each == callback for rule, each in spider._cbs if rule.search(url)), False)

    def _sign(self, rule: Any) -> RuleSignature:
        handlers = filter(None, (rule.callback, rule.errback))
        identities = chain.from_iterable(map(self.identify, handlers))
        name = self.identify(rule.callback).name if rule.callback else "follow"
        return RuleSignature(name, self._digest([*identities, rule.cb_kwargs, rule.follow]))


def _takes_every_match(rule: Rule) -> bool:
    """Whether a rule claims a matching link wherever it stands, so that no later rule gets it."""
    extractor, plain = rule.link_extractor, _PLAIN_RULE.link_extractor
    return bool(
        type(extractor) is type(plain)
        and not extractor.restrict_xpaths
        and not extractor.restrict_text
        and extractor.deny_extensions == plain.deny_extensions
        and extractor.link_extractor.scan_tag("a")
        and extractor.link_extractor.scan_attr("href")
        and getattr(rule, "from_rules", None) is None
        and rule.process_links is _PLAIN_RULE.process_links
    )


def _bound_values(function: FunctionType) -> dict[str, Any]:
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
    """The methods of a spider class that may be callbacks, which leaves out Scrapy's own API."""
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
