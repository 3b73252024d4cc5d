"""Requests as digests, to see what they pass on, and as bytes, to make them again."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from scrapy import Request, Spider
from scrapy.settings import SETTINGS_PRIORITIES
from xxhash import xxh32_intdigest

from scrapy_freshness.serialization.callbacks import CallbackNames
from scrapy_freshness.serialization.classes import Classes, class_name
from scrapy_freshness.serialization.errors import UnstorableError
from scrapy_freshness.serialization.flatten import Flattener
from scrapy_freshness.serialization.meta import Role, role
from scrapy_freshness.serialization.rebuild import rebuild
from scrapy_freshness.serialization.rules import Rules, Signature
from scrapy_freshness.serialization.secrets import Secrets
from scrapy_freshness.serialization.tree import Tree, pack, pack_sorted

_INCIDENTAL_HEADER = re.compile(
    rb"(?i)user-agent|^sec-|request|trace|encoding|proxy|length|forwarded"
)


class _Frozen(msgspec.Struct, omit_defaults=True):
    url: str = msgspec.field(name="u")
    callback: str | None = msgspec.field(name="c", default=None)
    errback: str | None = msgspec.field(name="e", default=None)
    rule: Signature | None = msgspec.field(name="r", default=None)
    from_sitemap: bool = msgspec.field(name="s", default=False)
    headers: dict[bytes, list[bytes]] = msgspec.field(name="h", default_factory=dict)
    meta: dict[str, Tree] = msgspec.field(name="m", default_factory=dict)
    cb_kwargs: dict[str, Tree] = msgspec.field(name="k", default_factory=dict)
    cls: str | None = msgspec.field(name="t", default=None)
    options: dict[str, Tree] = msgspec.field(name="o", default_factory=dict)


_decode = msgspec.msgpack.Decoder(_Frozen).decode
_HANDLED = {
    *("url", "callback", "errback", "headers", "meta", "cb_kwargs", "body", "cookies"),
    "parent_id",  # names a request of this run
}
_DEFAULTS = {"method": "GET", "encoding": "utf-8", "priority": 0, "dont_filter": False, "flags": []}


class RequestCodec:
    """Turns one spider's requests into data and back."""

    def __init__(
        self,
        spider: Spider,
        secrets: Secrets,
        ignore_fields: frozenset[str],
        is_scrape_time: Callable[[Any, Any], bool] | None = None,
    ) -> None:
        self._secrets = secrets
        self._ignored = frozenset(ignore_fields)
        self._classes = Classes()
        self._callbacks = CallbackNames(spider)
        self._rules = Rules(spider, self._callbacks, self._digest)
        self._is_scrape_time = is_scrape_time
        secrets.pin(_configuration(spider))

    def kind(self, request: Request) -> str:
        """A readable name of the request's callback."""
        name = self._callbacks.own_name(request.callback)
        name = name or self._callbacks.identify(request.callback).name
        rule = self._rules.signature(request) if name == "_callback" else None
        return rule.kind if rule else name

    def passed_data(self, request: Request) -> int:
        """A digest of the data that the request passes on to its callback. Zero if it has none."""
        meta = {key: value for key, value in request.meta.items() if role(key) is Role.DATA}
        if self._rules.exist:
            meta.pop("rule", None)
        callback, bound = request.callback, None
        if callback and not self._callbacks.own_name(callback):
            bound = self._callbacks.identify(callback).bound
        data = [request.cb_kwargs, meta, bound]
        if not any(each and each.keys() - self._ignored for each in data):
            return 0
        return self._digest(data) or 1

    def variant(self, request: Request) -> int:
        """A digest of what the request tells the site, or a browser, beside its URL and body."""
        headers = {
            name: values
            for name in request.headers
            if name != b"Referer" and not _INCIDENTAL_HEADER.search(name)
            for values in [request.headers.getlist(name)]
            if not any(self._secrets.is_secret_header(name, value) for value in values)
        }
        meta = {key: value for key, value in request.meta.items() if role(key) is Role.CONTROL}
        if not (headers or meta or request.cookies):
            return 0
        return self._digest([headers, meta, self._secrets.plain_cookies(request)])

    def freeze(self, request: Request) -> bytes:
        """The request as the spider yielded it, before the downloader adds headers and cookies."""
        self._secrets.learn_from_transport(request)
        if request.body:
            raise UnstorableError("body", "request bodies are never stored")
        if request.cookies or self._secrets.redact(request.url) != request.url:
            raise UnstorableError("credentials", "the URL or the cookies hold credentials")
        meta = {
            key: each for key, each in request.meta.items() if role(key) is not Role.BOOKKEEPING
        }
        if request.meta.get("_scheme_proxy"):  # from the environment, which may have changed
            meta.pop("proxy", None)
        if rule := self._rules.signature(request):
            self._rules.index(rule, request.url)  # refuse now what thaw would refuse
            del meta["rule"]
        cls = type(request)
        if cls is not Request and not self._classes.names(cls):
            raise UnstorableError("class", f"{class_name(cls)} cannot be found by its name")
        options = {
            name: getattr(request, name)
            for name in request.attributes
            if name not in _HANDLED
            and (
                name not in _DEFAULTS
                # A subclass may have defaults of its own.
                or cls is not Request
                or getattr(request, name) != _DEFAULTS[name]
            )
        }
        frozen = _Frozen(
            url=request.url,
            callback=self._callbacks.freeze(request.callback),
            errback=self._callbacks.freeze(request.errback),
            rule=rule,
            from_sitemap=self._rules.sitemap_leads_to(request.url, request.callback),
            headers=self._freeze_headers(request),
            meta=self._freeze_values(meta, "meta"),
            cb_kwargs=self._freeze_values(request.cb_kwargs, "cb_kwargs"),
            cls=None if cls is Request else class_name(cls),
            options=self._freeze_values(options, "class"),
        )
        data = pack(frozen)
        if frozen.cls and self.thaw(data).url != request.url:
            raise UnstorableError("class", f"{frozen.cls} cannot be rebuilt from its attributes")
        return data

    def thaw(self, data: bytes) -> Request:
        """The stored request, if today's spider could still have yielded it."""
        try:
            return self._thaw(_decode(data))
        except UnstorableError:
            raise
        except Exception as error:
            message = f"the stored request cannot be rebuilt ({type(error).__name__})"
            raise UnstorableError("data", message) from None

    def _thaw(self, frozen: _Frozen) -> Request:
        cls = self._classes.find(frozen.cls) if frozen.cls else Request
        if not issubclass(cls, Request):
            raise UnstorableError("class", f"{frozen.cls} is not a request class")
        callback = self._callbacks.thaw(frozen.callback)
        if frozen.from_sitemap and not self._rules.sitemap_leads_to(frozen.url, callback):
            raise UnstorableError("rule", f"no sitemap rule gives the URL to {frozen.callback}")
        meta = rebuild(frozen.meta, self._classes)
        if frozen.rule:
            meta["rule"] = self._rules.index(frozen.rule, frozen.url)
        return cls(
            url=frozen.url,
            callback=callback,
            errback=self._callbacks.thaw(frozen.errback),
            headers=frozen.headers,
            meta=meta,
            cb_kwargs=rebuild(frozen.cb_kwargs, self._classes),
            **rebuild(frozen.options, self._classes),
        )

    def _digest(self, values: list[Any]) -> int:
        return xxh32_intdigest(
            b",".join([self._comparable(each) if each else b"" for each in values])
        )

    def _comparable(self, value: Any) -> bytes:
        try:
            tree = Flattener(self._classes, self._ignored, self._is_scrape_time).flatten(value)
            # Twice when the first pass learns a value that an earlier key holds too.
            masked = self._secrets.mask(tree, sent=False)
            return pack_sorted(masked if masked == tree else self._secrets.mask(tree, sent=False))
        except Exception:  # a cycle, or whatever the value's own class raises
            if isinstance(value, dict) and len(value) > 1:
                return b"".join(sorted(self._comparable({key: value[key]}) for key in value))
            return b"?"

    def _freeze_headers(self, request: Request) -> dict[bytes, list[bytes]]:
        headers = {}
        for name in request.headers:
            values = request.headers.getlist(name)
            if not any(self._secrets.is_secret_header(name, value) for value in values):
                headers[name] = values
            elif name != b"Referer":
                raise UnstorableError("credentials", f"the header {name!r} holds credentials")
        return headers

    def _freeze_values(self, values: dict[str, Any], reason: str) -> Tree:
        if not values:
            return {}
        flattener = Flattener(self._classes)
        try:
            tree = flattener.flatten(values)
        except Exception:  # a cycle, or whatever a value's own class raises
            raise UnstorableError(reason, f"a value in {reason} cannot be read") from None
        if self._secrets.mask(tree, sent=False) != tree:
            raise UnstorableError("credentials", f"{reason} holds credentials")
        if not flattener.restorable:
            raise UnstorableError(reason, f"{reason} holds an object that cannot be stored")
        return tree


def _configuration(spider: Spider) -> dict[str, str]:
    """The text among a spider's attributes and its project's settings, where keys are kept."""
    values: dict[str, Any] = {}
    if settings := getattr(spider, "settings", None):
        default = SETTINGS_PRIORITIES["default"]
        values.update(
            {name: settings[name] for name in settings if settings.getpriority(name) > default}
        )
    for owner in (*type(spider).__mro__[::-1], spider):
        values.update(vars(owner))
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, str) and not name.startswith("__")
    }
