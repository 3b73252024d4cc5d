"""Reads a store URL. No message here repeats a part of it that could be a password.

redis-py's `parse_url` reads hosts and options. But it knows no URL of several hosts, and lets any
option and any path pass.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote

from redis.connection import URL_QUERY_ARGUMENT_PARSERS, parse_url

from scrapy_freshness.errors import StoreError

Kind = Literal["standalone", "sentinel", "cluster"]

_SCHEMES: dict[str, Kind] = {
    "redis": "standalone",
    "rediss": "standalone",
    "unix": "standalone",
    "redis+sentinel": "sentinel",
    "redis+cluster": "cluster",
}
_FORMS = {
    "standalone": "redis://[USER:PASSWORD@]HOST[:PORT][/DB] or unix:///PATH",
    "sentinel": "redis+sentinel://[USER:PASSWORD@]HOST[:PORT][,HOST...]/MASTER_NAME[/DB]",
    "cluster": "redis+cluster://[USER:PASSWORD@]HOST[:PORT][,HOST...]",
}
_PLACES = {  # the hosts, the master's name and the database
    "standalone": r"([^/,]+)()(?:/(\d+))?/*",
    "sentinel": r"([^/]+)/([^/]+)(?:/(\d+))?/*",
    "cluster": r"([^/]+)()(?:/(0))?/*",
}

_Check = tuple[Callable[[Any], object], str]
_ANY: _Check = (lambda value: True), "text"
_FLAG: _Check = (lambda value: str(value).lower() in ("true", "false", "1", "0")), "true or false"
_FILE: _Check = os.path.isfile, "a file that exists"
_OPTIONS: dict[str, _Check] = {
    "db": (lambda number: number >= 0, "a number"),
    **dict.fromkeys(["username", "password", "sentinel_username", "sentinel_password"], _ANY),
    "socket_timeout": (lambda seconds: 0 < seconds < 3600, "a number of seconds"),
    **dict.fromkeys(["ssl", "ssl_check_hostname"], _FLAG),
    **dict.fromkeys(["ssl_ca_certs", "ssl_certfile", "ssl_keyfile"], _FILE),
    "ssl_cert_reqs": (re.compile("none|optional|required").fullmatch, "required, optional or none"),
}


@dataclass(frozen=True)
class Address:
    kind: Kind
    shown: str  # without credentials and options
    hosts: list[tuple[str, int]]
    master_name: str
    options: dict[str, Any] = field(repr=False)  # for redis-py's client
    sentinel_options: dict[str, Any] = field(repr=False)

    def redact(self, text: str) -> str:
        for options in self.options, self.sentinel_options:
            if password := options.get("password"):
                text = text.replace(password, "***")
        return text


def parse(url: str) -> Address:
    scheme, _, rest = url.strip().partition("://")
    if (scheme := scheme.lower()) not in _SCHEMES:
        raise StoreError(
            "FRESHNESS_STORE has an unknown scheme: give a folder, or a URL that starts with "
            + ", ".join(f"{known}://" for known in _SCHEMES)
        )
    kind = _SCHEMES[scheme]
    credentials, place, query = _split(rest)
    username, _, password = map(unquote, credentials.partition(":"))
    options: dict[str, Any] = {
        "username": username or None,
        "password": password or os.environ.get("FRESHNESS_STORE_PASSWORD") or None,
        "sentinel_password": os.environ.get("FRESHNESS_SENTINEL_PASSWORD") or None,
        "ssl": scheme == "rediss",
    }
    hosts, master_name = [("", 0)], ""
    try:
        if scheme == "unix":
            options["unix_socket_path"] = unquote(place)
        else:
            hosts, master_name, options["db"] = _place(kind, place)
    except ValueError:
        place = ""
    if not place:
        raise StoreError(f"FRESHNESS_STORE is not a URL of the form {_FORMS[kind]}")
    options |= _options(query)
    options["ssl"] = str(options["ssl"]).lower() in ("true", "1")
    if not options["ssl"] and any(name.startswith("ssl_") for name in options):
        raise StoreError("FRESHNESS_STORE has TLS options: use rediss://, or add ssl=true")
    common = ("ssl", "socket_timeout")
    sentinel_options = {name: value for name, value in options.items() if name.startswith(common)}
    for name in "username", "password":
        sentinel_options[name] = options.pop(f"sentinel_{name}", None)
    return Address(kind, f"{scheme}://{place}", hosts, master_name, options, sentinel_options)


def _split(rest: str) -> tuple[str, str, str]:
    """Split a URL into credentials, place and query. Passwords may have `@/?#` unescaped."""
    query_start = re.search(rf"\?(?:{'|'.join(_OPTIONS)})=|[?&]\w*password=|$", rest)
    assert query_start
    at = -1 if rest.startswith("/") else rest.rfind("@", 0, query_start.start())
    place, _, query = rest[at + 1 :].partition("?")
    return rest[: max(at, 0)], place, query


def _place(kind: Kind, place: str) -> tuple[list[tuple[str, int]], str, int]:
    """Read the hosts, the master's name and the database, or raise `ValueError`."""
    if not (match := re.fullmatch(_PLACES[kind], place)):
        raise ValueError
    hosts = []
    for host in (parse_url(f"redis://{netloc.strip()}") for netloc in match[1].split(",")):
        if not host.get("host", "").encode("idna"):
            raise ValueError
        hosts.append((host["host"], host.get("port") or (26379 if kind == "sentinel" else 6379)))
    return hosts, unquote(match[2]), int(match[3] or 0)


def _options(query: str) -> dict[str, Any]:
    options = {}
    for pair in filter(None, query.split("&")):
        name, _, text = pair.partition("=")
        if name not in _OPTIONS:
            raise StoreError(
                f"FRESHNESS_STORE has an unknown option: choose from {', '.join(_OPTIONS)}"
            )
        is_valid, expected = _OPTIONS[name]
        try:
            # Text stays as it is: `parse_url` would alter a `+` or a `#` in a password.
            is_text = name not in URL_QUERY_ARGUMENT_PARSERS
            options[name] = unquote(text) if is_text else parse_url(f"redis://?{pair}")[name]
            if name == "ssl_cert_reqs":
                options[name] = options[name].lower()
            if not is_valid(options[name]):
                raise ValueError
        except (KeyError, ValueError):
            raise StoreError(f"the option {name} of FRESHNESS_STORE must be {expected}") from None
    return options
