"""Reads a store URL. No message here repeats a part of it that could be a password."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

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


def _flag(text: str) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[text.lower()]


def _seconds(text: str) -> float:
    if not 0 < float(text) < 3600:
        raise ValueError
    return float(text)


def _file(text: str) -> str:
    if not os.path.isfile(text):
        raise ValueError
    return text


def _verification(text: str) -> str:
    if text.lower() not in ("none", "optional", "required"):
        raise ValueError
    return text.lower()


_OPTIONS: dict[str, tuple[Callable[[str], object], str]] = {
    "db": (int, "a number"),
    "username": (str, "text"),
    "password": (str, "text"),
    "sentinel_username": (str, "text"),
    "sentinel_password": (str, "text"),
    "socket_timeout": (_seconds, "a number of seconds"),
    "ssl": (_flag, "true or false"),
    "ssl_ca_certs": (_file, "a file that exists"),
    "ssl_certfile": (_file, "a file that exists"),
    "ssl_keyfile": (_file, "a file that exists"),
    "ssl_cert_reqs": (_verification, "required, optional or none"),
    "ssl_check_hostname": (_flag, "true or false"),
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
    if not options["ssl"] and any(name.startswith("ssl_") for name in options):
        raise StoreError("FRESHNESS_STORE has TLS options: use rediss://, or add ssl=true")
    common = ("ssl", "socket_timeout")
    sentinel_options = {name: value for name, value in options.items() if name.startswith(common)}
    for name in "username", "password":
        sentinel_options[name] = options.pop(f"sentinel_{name}", None)
    return Address(kind, f"{scheme}://{place}", hosts, master_name, options, sentinel_options)


def _split(rest: str) -> tuple[str, str, str]:
    """Credentials, place and query. People paste passwords with `@`, `/`, `?` and `#` unescaped."""
    query_start = re.search(rf"\?(?:{'|'.join(_OPTIONS)})=|[?&]\w*password=|$", rest)
    assert query_start
    at = -1 if rest.startswith("/") else rest.rfind("@", 0, query_start.start())
    place, _, query = rest[at + 1 :].partition("?")
    return rest[: max(at, 0)], place, query


def _place(kind: Kind, place: str) -> tuple[list[tuple[str, int]], str, int]:
    """Hosts, master's name and database."""
    netlocs, *path = place.rstrip("/").split("/")
    hosts = []
    for netloc in map(urlsplit, (f"//{netloc.strip()}" for netloc in netlocs.split(","))):
        if not netloc.hostname:
            raise ValueError
        netloc.hostname.encode("idna")
        hosts.append((netloc.hostname, netloc.port or (26379 if kind == "sentinel" else 6379)))
    master_name = ""
    if kind == "sentinel":
        master_name, *path = path
    (db,) = map(int, path or ["0"])
    if (kind == "standalone" and len(hosts) > 1) or (kind == "cluster" and db):
        raise ValueError
    return hosts, unquote(master_name), db


def _options(query: str) -> dict[str, object]:
    options = {}
    for pair in filter(None, query.split("&")):
        name, _, text = pair.partition("=")
        if name not in _OPTIONS:
            raise StoreError(
                f"FRESHNESS_STORE has an unknown option: choose from {', '.join(_OPTIONS)}"
            )
        read, expected = _OPTIONS[name]
        try:
            options[name] = read(unquote(text))
        except (KeyError, ValueError):
            raise StoreError(f"the option {name} of FRESHNESS_STORE must be {expected}") from None
    return options
