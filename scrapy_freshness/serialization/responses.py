"""Scrapy's responses as exchanges, which can be stored, and back."""

from ipaddress import ip_address
from typing import Any

import msgspec
from scrapy import Request
from scrapy.http import Response

from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.serialization.classes import find_class, storable_name
from scrapy_freshness.serialization.errors import UnstorableError

STORED = "stored"
"""The flag of a replayed response."""

# A certificate is an object of the connection, and describes no page.
_SET_APART = frozenset({"status", "headers", "body", "request", "certificate"})
# Servers often send a default Content-Type with a 304.
_OF_THE_BODY = b"Content-Length", b"Content-Encoding", b"Content-Type", b"Transfer-Encoding"
_DATES = b"Date", b"Age", b"Expires"


def is_blank(response: Response) -> bool:
    """Whether a response is a 200 with neither headers nor a body."""
    return response.status == 200 and not (response.body or response.headers)


def freeze(response: Response, request: Request, digest: int) -> Exchange:
    """A response as an exchange without its cookies. `digest` names the request."""
    cls = storable_name(type(response))
    attributes: dict[str, Any] = {
        name: value
        for name in response.attributes
        if name not in _SET_APART and (value := getattr(response, name)) is not None
    }
    if response.url == request.url:
        del attributes["url"]  # which may hold a secret, or vary
    if "ip_address" in attributes:
        attributes["ip_address"] = str(response.ip_address)
    attributes["flags"] = [flag for flag in response.flags if flag != "cached"]
    try:
        attributes = msgspec.msgpack.decode(msgspec.msgpack.encode(attributes))
    except (TypeError, ValueError, OverflowError, RecursionError):
        raise UnstorableError("class", f"{cls} holds an object") from None
    headers = response.headers
    kept = {name: headers.getlist(name) for name in headers if name != b"Set-Cookie"}
    return Exchange(digest, response.status, kept, response.body, cls, attributes, [])


def revalidated(exchange: Exchange, not_modified: Response) -> Exchange:
    """The exchange with a 304's headers in place of its own. Itself, if only dates differ."""
    fresh = freeze(not_modified, Request(not_modified.url), 0).headers
    news = {name: values for name, values in fresh.items() if name not in _OF_THE_BODY}
    if all(exchange.headers.get(name) == news[name] for name in news.keys() - _DATES):
        return exchange
    return msgspec.structs.replace(exchange, headers=exchange.headers | news)


def thaw(exchange: Exchange, request: Request) -> Response:
    """The stored response as an answer to `request`, with the flag `STORED`."""
    cls: type[Response] = find_class(exchange.cls, Response)
    attributes = {"url": request.url, **exchange.attributes}
    try:
        attributes["flags"] = [*attributes.get("flags", ()), STORED]
        if "ip_address" in attributes:
            attributes["ip_address"] = ip_address(attributes["ip_address"])
        return cls(
            status=exchange.status, headers=exchange.headers, body=exchange.body, **attributes
        )
    except (TypeError, ValueError):
        raise UnstorableError("class", f"{exchange.cls} takes other arguments") from None
