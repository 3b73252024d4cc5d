"""What a request sends: its cookies, the fields of its body, and whether it logs in."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, unquote_plus

from scrapy import Request

from scrapy_freshness.serialization import stand_ins
from scrapy_freshness.serialization.credentials import PASSWORD

_PASSED_ON = (b"Cookie", b"Referer")
_MULTIPART_FIELD = re.compile(r'; name="([^"]+)"\r\n\r\n([^\r]*)')
# A name is followed by its value, in a form, JSON, GraphQL or a multipart body, or is an XML tag.
_PASSWORD_FIELD = re.compile(
    rf"""(?:{PASSWORD.pattern})[^\s=&:,"']{{0,100}}(?:["']?\s*[=:]|"\r)"""
    rf"|<[\w:]{{0,50}}(?:{PASSWORD.pattern})",
    re.IGNORECASE,
)


def header_lists(headers: dict[Any, Any]) -> Iterable[tuple[bytes, list[bytes]]]:
    """Each header with its values. Scrapy's own `items` looks every name up again."""
    return dict.items(headers)


def sent_text(request: Request) -> bytes:
    """What a request sends, less its cookies and its referrer."""
    headers = header_lists(request.headers)
    sent = (b"".join(values) for name, values in headers if name.title() not in _PASSED_ON)
    return b"\n".join([request.url.encode(), request.body, *sent])


def sent_cookies(request: Request) -> list[bytes]:
    """Each `name=value` in a request's Cookie headers."""
    pairs = b";".join(request.headers.getlist(b"Cookie")).split(b";")
    return list(filter(None, map(bytes.strip, pairs)))


def given_cookies(request: Request) -> list[dict[str, Any]]:
    """Copies of the cookies that the spider has set on a request, in Scrapy's verbose form."""
    given: Any = request.cookies
    if isinstance(given, dict):
        return [{"name": name, "value": value} for name, value in given.items()]
    return list(map(dict, given))


def fields_of(body: str) -> list[tuple[str, str]]:
    """The names and texts in a form, or at any depth of a JSON body."""
    found: list[tuple[str, Any]] = []
    try:
        json.loads(body, object_pairs_hook=found.extend)
    except (ValueError, RecursionError):
        found = _MULTIPART_FIELD.findall(body) or parse_qsl(body)
    return [(name, value) for name, value in found if isinstance(value, str)]


def logs_in(request: Request) -> bool:
    """Whether a request's body has a field that is named as a password."""
    return bool(_PASSWORD_FIELD.search(unquote_plus(request.body.decode("latin-1"))))


def has_stand_in(request: Request) -> bool:
    """Whether a request would send a stand-in, which a stored response gave it for a secret."""
    cookies = [*sent_cookies(request), ascii(request.cookies).encode()]
    return stand_ins.MARK.encode() in b"\n".join([sent_text(request), *cookies])
