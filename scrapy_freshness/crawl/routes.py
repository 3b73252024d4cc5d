"""How the spider's requests travel to each origin, so that the add-on's own can do the same.

A route is taken from a request as it is scheduled, whether it is then downloaded, replayed or held
back. What the downloader middlewares add, they add to the add-on's requests too.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.settings import BaseSettings

from scrapy_freshness.hints.sites import origin_of, site_name
from scrapy_freshness.serialization.credentials import redact, suspicion
from scrapy_freshness.serialization.meta import control_meta, stored_meta
from scrapy_freshness.serialization.sent import given_cookies, header_lists

# What concerns one page or its callback, and not the way to its host.
_PAGE_HEADER = re.compile(rb"(?i)referer$|range$|host$|content-|if-")
_PAGE_META = re.compile(
    r"freshness_|handle_httpstatus|body_file$|dont_obey_robotstxt$|download_maxsize$"
    r"|playwright_(?:include_page|page|page_methods|page_event_handlers)$"
)
_ANONYMOUS_HEADERS = (b"User-Agent", b"Proxy-Authorization", b"Accept-Language")
_LOGIN_META = re.compile(r"http_|.*headers$", re.IGNORECASE)
_BROWSERS = ("playwright", "pyppeteer", "splash")
_ZYTE_DEFAULTS = {
    "zyte_api": "ZYTE_API_DEFAULT_PARAMS",
    "zyte_api_automap": "ZYTE_API_AUTOMAP_PARAMS",
}
_ZYTE_ROUTE = re.compile(r"geolocation|ipType|device|tags|session.*|.*[cC]ookie.*|customHttp.*")
_ZYTE_FILE = {"httpResponseBody": True, "httpResponseHeaders": True, "followRedirect": False}
_PLUGIN_DEPTH, _OTHER_DEPTH = 8, 2  # to which containers in meta are copied
_DROPPED: Any = object()


@dataclass(frozen=True, slots=True)
class Route:
    """What a request brings to the downloader, beside the page that it names."""

    headers: dict[bytes, list[bytes]]
    meta: dict[str, Any]
    cookies: tuple[dict[str, Any], ...] = ()
    url: str = ""  # of the request that has shown it
    is_known_kind: bool = True  # else a subclass of Request may be what chooses a plugin

    @property
    def is_browser(self) -> bool:
        return any(self.meta.get(name) not in (None, False) for name in _BROWSERS)

    @property
    def is_indirect(self) -> bool:
        plugins = control_meta(self.meta) | {"dont_merge_cookies": False}
        return bool(self.meta.get("proxy") or any(plugins.values()))

    @property
    def has_credentials(self) -> bool:
        return any(suspicion(name.decode("latin-1")) for name in self.headers)

    def can_fetch(self, *, file: bool) -> bool:
        """Whether it can fetch a page, or a plain `file`.

        A browser gives its rendering of a file. It also follows redirects by itself, so a
        credential in a header could reach another origin.
        """
        if not self.is_browser:
            return self.is_known_kind
        return not (file or self.has_credentials)

    def anonymous(self) -> "Route":
        """The same agent, proxy and plugin, without the site's credentials."""
        headers = {n: each for n, each in self.headers.items() if n.title() in _ANONYMOUS_HEADERS}
        meta = _copy(self.meta, _PLUGIN_DEPTH, lambda k, _: _LOGIN_META.match(k) or suspicion(k))
        return replace(self, headers=headers, meta=meta, cookies=())

    def request(self, url: str, settings: BaseSettings, meta: dict[str, Any]) -> Request:
        """A GET request for `url`, with `meta` added to the route's."""
        own = self.meta | _copy(self.meta, _PLUGIN_DEPTH + 1, lambda *_: False)  # plugins edit it
        _ask_zyte_for_file(own, settings)
        # With a wider path, the jar would add these cookies to requests of the spider.
        cookies: Any = [each | {"path": urlsplit(url).path or "/"} for each in self.cookies]
        headers = {name: list(values) for name, values in self.headers.items()}
        return Request(url, headers=headers, cookies=cookies, meta=own | meta)


class Routes:
    """Keeps the latest route to each origin for each callback. Any thread may read it."""

    def __init__(self, callback_name: Callable[[Request], str]) -> None:
        self._callback_name = callback_name
        self._routes: dict[str, dict[str, Route]] = {}  # each replaced whole, the latest last
        self._origins: dict[str, str] = {}  # by site name

    def visits(self, url: str) -> bool:
        """Whether the spider has asked for anything on this origin."""
        return origin_of(url) in self._routes

    def knows(self, url: str) -> bool:
        """Whether the spider has asked for anything on this site, by any scheme or `www`."""
        return site_name(url) in self._origins

    def needs_key_in_url(self, url: str) -> bool:
        """Whether the spider's URLs on this origin all hold a credential, which a file's lacks."""
        routes = self._routes.get(origin_of(url), {}).values()
        return bool(routes) and all(redact(route.url) != route.url for route in routes)

    def find(self, url: str, callback_name: str | None = None) -> Route | None:
        """The route for a page of that callback, or without one for a file. None if there is none.

        Another origin of the same site, such as its `www` host, lends its route less credentials.
        """
        origin, is_file = origin_of(url), callback_name is None
        lender = origin if origin in self._routes else self._origins.get(site_name(url), "")
        routes = self._routes.get(lender, {})
        candidates = [routes[callback_name]] if callback_name in routes else [*routes.values()]
        usable = [each for each in reversed(candidates) if each.can_fetch(file=is_file)]
        # If some of the spider's requests avoid a direct connection, or sign in, so do these.
        route = max(usable, key=lambda each: (each.is_indirect, each.has_credentials), default=None)
        return route.anonymous() if route and lender != origin else route

    def note(self, request: Request) -> None:
        """Take the route of a request that has reached the scheduler."""
        origin, meta = origin_of(request.url), request.meta
        if origin not in self._routes:
            if not origin:
                return
            self._routes[origin] = {}
            self._origins.setdefault(site_name(origin), origin)
        routes, name = self._routes[origin], self._callback_name(request)
        # A redirect or a retry carries what the middlewares have added for another request.
        if name not in routes or not ("redirect_times" in meta or "retry_times" in meta):
            others = {other: route for other, route in routes.items() if other != name}
            self._routes[origin] = others | {name: route_of(request)}


def route_of(request: Request) -> Route:
    """The route of a request that the downloader middlewares have yet to see.

    Any key of meta may be one that a middleware goes by, so all plain values are kept. Objects are
    kept only for plugins: the spider's would hold its responses in memory.
    """

    def is_of_page(key: str, value: object) -> bool:
        return key == "url" or (isinstance(value, str) and value == request.url)

    meta, plugins = {}, control_meta(request.meta)
    for key, value in stored_meta(request.meta).items():
        if isinstance(key, str) and not (_PAGE_META.match(key) or is_of_page(key, value)):
            copied = _copy(value, _PLUGIN_DEPTH if key in plugins else _OTHER_DEPTH, is_of_page)
            if copied is not _DROPPED or key in plugins:
                meta[key] = value if copied is _DROPPED else copied
    if "_rotating_proxy" in request.meta:  # so that the pool picks a proxy again
        meta["_rotating_proxy"] = True
    return Route(
        {n: list(v) for n, v in header_lists(request.headers) if not _PAGE_HEADER.match(n)},
        meta,
        tuple(given_cookies(request)),
        request.url,
        bool(plugins) or type(request).__module__.startswith("scrapy."),
    )


def _copy(value: Any, depth: int, skips: Callable[[str, Any], object]) -> Any:
    """A copy of plain data, less the entries that `skips` names. `_DROPPED` for an object."""
    if value is None or isinstance(value, str | bytes | int | float | Enum):
        return value
    if depth and isinstance(value, dict):
        pairs = ((k, _copy(v, depth - 1, skips)) for k, v in value.items() if not skips(str(k), v))
        return {key: each for key, each in pairs if each is not _DROPPED}
    if depth and isinstance(value, list | tuple):
        copies = [each for v in value if (each := _copy(v, depth - 1, skips)) is not _DROPPED]
        return copies if isinstance(value, list) else tuple(copies)
    return _DROPPED


def _ask_zyte_for_file(meta: dict[str, Any], settings: BaseSettings) -> None:
    """Have Zyte API give the plain response, from the same place and session as the spider's."""
    key = "zyte_api" if meta.get("zyte_api") or meta.get("zyte_api") == {} else "zyte_api_automap"
    given = meta.get(key, settings.getbool("ZYTE_API_TRANSPARENT_MODE"))
    if given is not False:
        params = given if isinstance(given, dict) else {}
        # None takes a default away.
        unset = {k: None for k in settings.getdict(_ZYTE_DEFAULTS[key]) if not _ZYTE_ROUTE.match(k)}
        meta[key] = unset | {k: v for k, v in params.items() if _ZYTE_ROUTE.match(k)} | _ZYTE_FILE
