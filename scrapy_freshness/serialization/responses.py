"""Scrapy's responses as exchanges, which can be stored, and back."""

from base64 import b64encode
from collections.abc import Callable
from functools import lru_cache, partial
from ipaddress import ip_address
from itertools import starmap
from typing import Any

import msgspec
from msgspec.msgpack import Ext
from scrapy import Request
from scrapy.http import Response

from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.serialization import stand_ins
from scrapy_freshness.serialization.classes import find_class, storable_name
from scrapy_freshness.serialization.credentials import is_credential_header
from scrapy_freshness.serialization.errors import UnstorableError
from scrapy_freshness.serialization.sent import header_lists
from scrapy_freshness.serialization.tree import map_leaves

STORED, REBUILT = "stored", "rebuilt"
"""The flags of a replayed response, and of one among those whose rows have been shifted."""

# A certificate is an object of the connection, and describes no page.
_SET_APART = frozenset({"status", "headers", "body", "request", "certificate"})
# An API's response may repeat the body in an attribute. These are stored in its place.
_BODY_AS_TEXT, _BODY_AS_BASE64 = Ext(1, b""), Ext(2, b"")
_COOKIE_HEADERS = ("set-cookie", "cookie")
# Servers often send a default Content-Type with a 304.
_OF_THE_BODY = b"Content-Length", b"Content-Encoding", b"Content-Type", b"Transfer-Encoding"
_DATES = b"Date", b"Age", b"Expires"
_ip_address = lru_cache(256)(ip_address)


def is_blank(response: Response) -> bool:
    """Whether a response is a 200 with neither headers nor a body."""
    return response.status == 200 and not (response.body or response.headers)


def freeze(response: Response, request: Request, digest: int) -> Exchange:
    """A response as an exchange without its cookies. `digest` names the request."""
    cls = storable_name(type(response))
    attributes = _attributes(response)
    if response.url == request.url:
        del attributes["url"]  # which may hold a secret, or vary
    if "ip_address" in attributes:
        attributes["ip_address"] = str(response.ip_address)
    attributes["flags"] = [flag for flag in response.flags if flag != "cached"]
    try:
        attributes = msgspec.msgpack.decode(
            msgspec.msgpack.encode(_trim(attributes, response.body))
        )
    except (TypeError, ValueError, OverflowError, RecursionError):
        raise UnstorableError("class", f"{cls} holds an object") from None
    kept = {n: each for n, each in header_lists(response.headers) if n.title() != b"Set-Cookie"}
    status, body = response.status, response.body
    return Exchange(digest, status, kept, body, cls, attributes, [], may_be_masked=False)


def with_body(exchange: Exchange, body: bytes, *, is_marked: bool = False) -> Exchange:
    """The exchange with a rebuilt body. If `is_marked`, its response has the flag for that."""
    length = {n: [b"%d" % len(body)] for n in exchange.headers if n.title() == b"Content-Length"}
    flags = [*exchange.attributes.get("flags", ()), *[REBUILT] * is_marked]
    headers, attributes = exchange.headers | length, exchange.attributes | {"flags": flags}
    return _altered(exchange, body=body, headers=headers, attributes=attributes)


def revalidated(exchange: Exchange, not_modified: Response) -> Exchange:
    """The exchange with a 304's headers in place of its own. Itself, if only dates differ."""
    fresh = freeze(not_modified, Request(not_modified.url), 0).headers
    own = {name.title(): name for name in exchange.headers}  # Scrapy keeps the case of a name
    news = {own.get(n.title(), n): v for n, v in fresh.items() if n.title() not in _OF_THE_BODY}
    if all(exchange.headers.get(n) == v for n, v in news.items() if n.title() not in _DATES):
        return exchange
    return msgspec.structs.replace(exchange, headers=exchange.headers | news)


def thaw(exchange: Exchange, request: Request) -> Response:
    """The stored response as an answer to `request`, with the flag `STORED`."""
    cls: type[Response] = find_class(exchange.cls, Response)
    try:
        restore = partial(_restore, exchange.body)
        attributes = {"url": request.url, **map_leaves(exchange.attributes, restore)}
        attributes["flags"] = [*attributes.get("flags", ()), STORED]
        if "ip_address" in attributes:
            attributes["ip_address"] = _ip_address(attributes["ip_address"])
        return cls(
            status=exchange.status, headers=exchange.headers, body=exchange.body, **attributes
        )
    except (TypeError, ValueError):
        raise UnstorableError("class", f"{exchange.cls} takes other arguments") from None


def headers_of(response: Response | Exchange) -> list[tuple[str, str]]:
    """The name and value of each header but the cookies."""
    return [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, values in header_lists(response.headers)
        if name.title() != b"Set-Cookie"
        for value in values
    ]


def text_of(response: Response | Exchange) -> bytes:
    """All of a response that may be stored, to be searched for secrets."""
    try:
        if isinstance(response, Exchange):
            attributes = repr(response.attributes)
        else:
            attributes = repr(_trim(_attributes(response), response.body))
    except RecursionError:  # so it cannot be stored either
        attributes = ""
    headers = "\n".join(map(": ".join, headers_of(response))).encode("latin-1")
    return b"\n".join([headers, attributes.encode(errors="replace"), response.body])


def has_stand_in(exchange: Exchange) -> bool:
    return exchange.may_be_masked and (
        stand_ins.MARK.encode() in exchange.body
        or stand_ins.MARK in repr((exchange.headers, exchange.attributes))
    )


def edit(exchange: Exchange, change: Callable[[bytes], bytes]) -> Exchange:
    """An exchange whose body, headers and attributes have been through `change`."""

    def changed(value: Any) -> Any:
        if isinstance(value, str):
            return change(value.encode()).decode()
        return change(value) if isinstance(value, bytes) else value

    headers, attributes = map_leaves([exchange.headers, exchange.attributes], changed)
    body = change(exchange.body)
    return _altered(exchange, headers=headers, attributes=attributes, body=body)


def without_credentials(exchange: Exchange) -> Exchange:
    """An exchange with a stand-in for each credential header that has none yet."""

    def hidden(name: str, value: Any) -> Any:
        if not isinstance(value, str | bytes) or stand_ins.MARK in (text := _as_text(value)):
            return value
        if not is_credential_header(name, text):
            return value
        stand_in = stand_ins.plain(len(value))
        return stand_in if isinstance(value, bytes) else stand_in.decode()

    def walk(value: Any, name: str, *, is_headers: bool) -> Any:
        if isinstance(value, list):
            return [walk(each, name, is_headers=is_headers) for each in value]
        if not isinstance(value, dict):
            return hidden(name, value) if is_headers else value
        return {
            key: walk(
                each,
                _as_text(value.get("name", key) if key == "value" else key),
                is_headers=is_headers or _names_headers(key),
            )
            for key, each in value.items()
        }

    headers = exchange.headers
    if any(starmap(is_credential_header, headers_of(exchange))):
        headers = walk(headers, "", is_headers=True)
    attributes = walk(exchange.attributes, "", is_headers=False)
    if (headers, attributes) == (exchange.headers, exchange.attributes):
        return exchange
    return _altered(exchange, headers=headers, attributes=attributes)


def _altered(exchange: Exchange, **parts: Any) -> Exchange:
    return msgspec.structs.replace(exchange, **parts, may_be_masked=True)


def _attributes(response: Response) -> dict[str, Any]:
    return {
        name: value
        for name in response.attributes
        if name not in _SET_APART and (value := getattr(response, name)) is not None
    }


def _trim(value: Any, body: bytes, *, is_headers: bool = False) -> Any:
    """Attributes without their cookies, and without their copies of the body."""
    if isinstance(value, dict):
        return {
            key: _trim(each, body, is_headers=_names_headers(key))
            for key, each in value.items()
            if not _is_cookies(key, each, is_headers=is_headers)
        }
    if isinstance(value, list):
        return [
            _trim(each, body)
            for each in value
            if not (
                is_headers and _is_pair(each) and _is_cookies(each["name"], each, is_headers=True)
            )
        ]
    if isinstance(value, str) and body and len(body) <= 4 * len(value):
        if value.encode(errors="replace") == body:
            return _BODY_AS_TEXT
        if len(value) == (len(body) + 2) // 3 * 4 and value == b64encode(body).decode():
            return _BODY_AS_BASE64
    return value


def _restore(body: bytes, value: Any) -> Any:
    if type(value) is not Ext:
        return value
    return (body if value == _BODY_AS_TEXT else b64encode(body)).decode()


def _is_cookies(key: object, value: Any, *, is_headers: bool) -> bool:
    """Whether an entry is a header of cookies or a list of them, which a bakery's data is not."""
    if is_headers:
        return _as_text(key).lower() in _COOKIE_HEADERS
    is_list = isinstance(value, list) and _as_text(key).lower().endswith("cookies")
    return is_list and any(map(_is_pair, value))


def _is_pair(value: Any) -> bool:
    """Browsers and their APIs spell a header or a cookie as {"name": ..., "value": ...}."""
    return isinstance(value, dict) and "name" in value and "value" in value


@lru_cache(256)
def _names_headers(key: object) -> bool:
    return _as_text(key).lower().endswith("headers")


def _as_text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
