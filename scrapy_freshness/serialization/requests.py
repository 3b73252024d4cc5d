"""Requests as digests, to see when a page's output is out of date, and as bytes, to revisit it."""

from typing import Any, NamedTuple

import msgspec
from scrapy import Request, Spider
from scrapy.settings import SETTINGS_PRIORITIES
from xxhash import xxh32_intdigest

from scrapy_freshness.serialization.callbacks import Callbacks
from scrapy_freshness.serialization.classes import Classes, class_name
from scrapy_freshness.serialization.errors import UnstorableError
from scrapy_freshness.serialization.flatten import Flattener
from scrapy_freshness.serialization.meta import Role, role
from scrapy_freshness.serialization.rebuild import rebuild
from scrapy_freshness.serialization.rules import Rules, Signature
from scrapy_freshness.serialization.secrets import Secrets
from scrapy_freshness.serialization.tree import Tree, pack, pack_sorted

_COMPARED = (Role.DATA, Role.CONTROL)


class Description(NamedTuple):
    """What a request asks the spider to do with its page."""

    kind: str
    """A readable name of the callback."""
    spec: int
    """A 32-bit digest of everything in the request that shapes the page's output."""
    carries_data: bool
    """Whether the request passes data on to its callback."""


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

    def __init__(self, spider: Spider, secrets: Secrets, ignore_fields: frozenset[str]) -> None:
        self._secrets = secrets
        self._ignored = frozenset(ignore_fields)
        self._classes = Classes()
        self._callbacks = Callbacks(spider)
        self._rules = Rules(spider, self._callbacks, self._digest)
        self._plain: dict[tuple[object, ...], Description] = {}
        secrets.pin(_configuration(spider))

    def describe(self, request: Request) -> Description:
        """Describe a request, and learn its secrets. Never raises."""
        self._secrets.learn_from_transport(request)
        meta = {}
        for key, value in request.meta.items():
            if role(key) in _COMPARED:
                if key not in self._ignored and not (key == "rule" and self._rules.exist):
                    meta[key] = value
            elif key in ("proxy", "http_pass", "ftp_password"):
                self._secrets.mask(value, key)
        rule = self._rules.signature(request)
        if meta or request.cb_kwargs:
            return self._describe(request, rule, meta)
        callback, errback, name = request.callback, request.errback, self._callbacks.own_name
        if (callback and not name(callback)) or (errback and not name(errback)):
            return self._describe(request, rule, meta)
        plain = (callback, errback, rule)
        if plain not in self._plain:
            self._plain[plain] = self._describe(request, rule, meta)
        return self._plain[plain]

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

    def _describe(
        self, request: Request, rule: Signature | None, meta: dict[str, Any]
    ) -> Description:
        callback = self._callbacks.identify(request.callback)
        errback = self._callbacks.identify(request.errback) if request.errback else ()
        arguments = {
            key: each for key, each in request.cb_kwargs.items() if key not in self._ignored
        }
        own_keys = (key for key in meta if role(key) is Role.DATA)
        return Description(
            kind=rule.kind if rule and callback.name == "_callback" else callback.name,
            spec=self._digest([*callback, *errback, rule and rule.digest, arguments, meta]),
            carries_data=bool(arguments or callback.bound or any(True for _ in own_keys)),
        )

    def _digest(self, values: list[Any]) -> int:
        return xxh32_intdigest(
            b",".join([self._comparable(each) if each else b"" for each in values])
        )

    def _comparable(self, value: Any) -> bytes:
        try:
            tree = Flattener(self._classes, self._ignored).flatten(value)
            # Twice when the first pass learns a value that an earlier key holds too.
            masked = self._secrets.mask(tree)
            return pack_sorted(masked if masked == tree else self._secrets.mask(tree))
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
        if self._secrets.mask(tree) != tree:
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
