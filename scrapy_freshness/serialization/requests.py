"""Requests as digests, to see what they pass on, and as bytes, to make them again."""

import re
from collections.abc import Callable, Iterable
from itertools import chain, filterfalse
from typing import Any

import msgspec
from scrapy import Request, Spider
from scrapy.settings import SETTINGS_PRIORITIES
from scrapy.spiders import CrawlSpider
from xxhash import xxh32_intdigest

from scrapy_freshness.serialization.callbacks import CallbackNames, RuleSignature
from scrapy_freshness.serialization.classes import find_class, storable_name
from scrapy_freshness.serialization.errors import UnstorableError
from scrapy_freshness.serialization.ignored import IgnoredFields
from scrapy_freshness.serialization.meta import control_meta, data_meta, stored_meta
from scrapy_freshness.serialization.secrets import Secrets
from scrapy_freshness.serialization.tree import Flattener, Tree, pack, pack_sorted, rebuild

_INCIDENTAL_HEADER = re.compile(
    rb"(?i)^referer$|user-agent|^sec-|request|trace|encoding|proxy|length|forwarded"
)


class _StoredRequest(msgspec.Struct, omit_defaults=True):
    url: str = msgspec.field(name="u")
    callback: str | None = msgspec.field(name="c", default=None)
    errback: str | None = msgspec.field(name="e", default=None)
    rule: RuleSignature | None = msgspec.field(name="r", default=None)
    from_sitemap: bool = msgspec.field(name="s", default=False)
    headers: dict[bytes, list[bytes]] = msgspec.field(name="h", default_factory=dict)
    meta: dict[str, Tree] = msgspec.field(name="m", default_factory=dict)
    cb_kwargs: dict[str, Tree] = msgspec.field(name="k", default_factory=dict)
    cls: str | None = msgspec.field(name="t", default=None)
    options: dict[str, Tree] = msgspec.field(name="o", default_factory=dict)


_decode = msgspec.msgpack.Decoder(_StoredRequest).decode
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
        ignore_fields: IgnoredFields,
        is_scrape_time: Callable[[Any, Any], bool] | None = None,
    ) -> None:
        self._spider, self._secrets = spider, secrets
        self._ignored, self._is_scrape_time = ignore_fields, is_scrape_time
        self._callbacks = CallbackNames(spider, self._digest)
        secrets.pin(_configuration(spider))

    def kind(self, request: Request) -> str:
        """A readable name of the request's callback."""
        name = self._callbacks.identify(request.callback).name
        rule = name == "_callback" and self._callbacks.rule_of(request)
        return rule.callback if rule else name

    def passed_data(self, request: Request) -> int:
        """A digest of the data that the request passes on to its callback. Zero if it has none."""
        meta = data_meta(request.meta)
        if isinstance(self._spider, CrawlSpider):
            meta.pop("rule", None)
        data = [request.cb_kwargs, meta, self._callbacks.identify(request.callback).bound]
        if all(key in self._ignored for key in chain(*data)):
            return 0
        return self._digest(data) or 1

    def variant(self, request: Request) -> int:
        """A digest of what the request tells the site, or a browser, beside its URL and body."""
        names = filterfalse(_INCIDENTAL_HEADER.search, request.headers)
        headers, meta = self._plain_headers(request, names), control_meta(request.meta)
        if not (headers or meta or request.cookies):
            return 0
        return self._digest([headers, meta, self._secrets.plain_cookies(request)])

    def freeze(self, request: Request) -> bytes:
        """Pack a request as the spider yielded it. Raises UnstorableError if that cannot be done.

        Call before the downloader adds headers and cookies.
        """
        self._secrets.learn_from_transport(request)
        if request.body:
            raise UnstorableError("body", "request bodies are never stored")
        headers = self._plain_headers(request, request.headers)
        is_secret_url = self._secrets.redact(request.url) != request.url
        left_out = {name.title() for name in request.headers if name not in headers}
        if is_secret_url or request.cookies or left_out - {b"Referer"}:
            raise UnstorableError("credentials", "the URL, a header or a cookie holds credentials")
        meta, cls = stored_meta(request.meta), type(request)
        if request.meta.get("_scheme_proxy"):  # from the environment, which may have changed
            meta.pop("proxy", None)
        if rule := self._callbacks.rule_of(request):
            self._callbacks.find_rule(rule, request.url)  # refuse now what thaw would refuse
            del meta["rule"]
        options = {
            name: getattr(request, name)
            for name in request.attributes
            if name not in _HANDLED
            # A subclass may have defaults of its own.
            if cls is not Request or (name, getattr(request, name)) not in _DEFAULTS.items()
        }
        stored = _StoredRequest(
            url=request.url,
            callback=self._callbacks.freeze(request.callback),
            errback=self._callbacks.freeze(request.errback),
            rule=rule,
            from_sitemap=self._callbacks.sitemap_leads_to(request.url, request.callback),
            headers=headers,
            meta=self._freeze_values(meta, "meta"),
            cb_kwargs=self._freeze_values(request.cb_kwargs, "cb_kwargs"),
            cls=None if cls is Request else storable_name(cls),
            options=self._freeze_values(options, "class"),
        )
        data = pack(stored)
        if stored.cls and self.thaw(data).url != request.url:
            raise UnstorableError("class", f"{stored.cls} cannot be rebuilt from its attributes")
        return data

    def thaw(self, data: bytes) -> Request:
        """The stored request. Raises UnstorableError unless today's spider could yield it."""
        try:
            stored = _decode(data)
            cls: type[Request] = find_class(stored.cls, Request) if stored.cls else Request
            callback, meta = self._callbacks.thaw(stored.callback), rebuild(stored.meta)
            if stored.from_sitemap and not self._callbacks.sitemap_leads_to(stored.url, callback):
                raise UnstorableError("rule", f"no sitemap rule gives the URL to {stored.callback}")
            if stored.rule:
                meta["rule"] = self._callbacks.find_rule(stored.rule, stored.url)
            return cls(
                url=stored.url,
                callback=callback,
                errback=self._callbacks.thaw(stored.errback),
                headers=stored.headers,
                meta=meta,
                cb_kwargs=rebuild(stored.cb_kwargs),
                **rebuild(stored.options),
            )
        except UnstorableError:
            raise
        except Exception as error:
            message = f"the stored request cannot be rebuilt ({type(error).__name__})"
            raise UnstorableError("data", message) from None

    def _digest(self, values: list[Any]) -> int:
        return xxh32_intdigest(
            b",".join([self._comparable(each) if each else b"" for each in values])
        )

    def _comparable(self, value: Any) -> bytes:
        """Pack a value for a digest, without secrets, ignored keys and scrape times."""
        try:
            tree = self._ignored.prune(
                Flattener(self._ignored or (), self._is_scrape_time).flatten(value)
            )
            # Twice when the first pass learns a value that an earlier key holds too.
            masked = self._secrets.mask(tree, sent=False)
            return pack_sorted(masked if masked == tree else self._secrets.mask(tree, sent=False))
        except Exception:  # a cycle, or whatever the value's own class raises
            if isinstance(value, dict) and len(value) > 1:
                return b"".join(sorted(self._comparable({key: value[key]}) for key in value))
            return b"?"

    def _plain_headers(self, request: Request, names: Iterable[bytes]) -> dict[bytes, list[bytes]]:
        """The request's headers of these names, less those that hold credentials."""
        return {
            name: values
            for name in names
            for values in [request.headers.getlist(name)]
            if not any(self._secrets.is_secret_header(name, value) for value in values)
        }

    def _freeze_values(self, values: dict[str, Any], reason: str) -> Tree:
        """The tree of values that hold no secret and can be rebuilt. Others are refused."""
        flattener = Flattener()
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
