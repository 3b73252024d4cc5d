"""The crawl's own credentials: found in its arguments and requests, then recognised anywhere."""

import json
import re
import threading
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote

from scrapy import Request

from scrapy_freshness.serialization.credentials import (
    MASK,
    Suspicion,
    is_credential,
    is_opaque,
    redact,
    suspicion,
)
from scrapy_freshness.serialization.tree import Tag, Tree, texts

# Values are kept by name, so that a flood of one-time signatures cannot push out the password.
_MAX_NAMES = 64
_MAX_VALUES_PER_NAME = 16
_MAX_VALUE_CHARS = 4096
_MAX_BODY_BYTES = 1 << 16
_MIN_VALUE_CHARS = 4
# A shorter value turns up inside other words by chance, so it counts only as a whole word.
_MIN_SUBSTRING_CHARS = 8

_MULTIPART_FIELD = re.compile(r'; name="([^"]+)"\r\n\r\n([^\r]*)')
_HARMLESS_HEADER = re.compile(r"(?!x-)|.*(?:request|trace|correlation|version|build)", re.I)


class Secrets:
    """Knows what is secret in one crawl. Once set up, threads may share it."""

    def __init__(self, spider_arguments: Mapping[str, Any]) -> None:
        self._spellings: dict[str, dict[str, set[str]]] = {}
        self._overflowed: frozenset[str] = frozenset()
        self._pinned: set[str] = set()
        self._known: list[str] | None = None
        self._lock = threading.Lock()
        self.pin(spider_arguments)

    def pin(self, configuration: Mapping[str, Any]) -> None:
        """Remember for good the credentials among arguments, attributes or settings."""
        for name, value in configuration.items():
            with suppress(RecursionError):
                self.mask({name: _parse_json(value) if isinstance(value, str) else value})
            self._pinned.update(self._values())

    def learn(self, request: Request) -> None:
        """Remember the credentials in a request's URL, headers, cookies, body and meta."""
        self.learn_from_transport(request)
        with suppress(RecursionError):
            self.mask(request.meta)
            self.mask(request.cb_kwargs)

    def learn_from_transport(self, request: Request) -> None:
        """Remember the credentials in what a request sends."""
        redact(request.url, self._remember)
        for name in request.headers:
            if name != b"Referer":
                for value in request.headers.getlist(name):
                    self.is_secret_header(name, value)
        if request.cookies:
            self._remember_all("cookies", request.cookies)
        if 0 < len(request.body) <= _MAX_BODY_BYTES:
            self._learn_from_body(request.body.decode(errors="replace"))

    def is_secret_header(self, name: bytes, value: bytes) -> bool:
        """Whether a header holds a credential, which is then remembered."""
        label, text = name.decode("latin-1"), value.decode("latin-1")
        if is_credential(label, text) or (not _HARMLESS_HEADER.match(label) and is_opaque(text)):
            self._remember_all(label, text)
            return True
        return self.redact(text) != text

    def redact(self, url: str) -> str:
        """A URL, or any text, with its secret parts replaced by `***`."""
        return self._hide_known(redact(url, self._remember))

    def mask(self, tree: Tree, name: str = "") -> Tree:
        """Nested data with its secrets replaced by `***`. They are remembered."""
        if name and suspicion(name) and _names_secret(name, tree):
            self._remember_all(name, tree)
            return MASK
        if isinstance(tree, str):
            return self.redact(tree)
        if isinstance(tree, bytes):
            return self.redact(tree.decode("latin-1")).encode("latin-1")
        if isinstance(tree, dict):
            # Browsers and their APIs spell a header as {"name": ..., "value": ...}.
            label = tree.get("name") if "value" in tree else None
            return {
                self._hide_known(key) if isinstance(key, str) else key: self.mask(
                    value, str(label if label and key == "value" else key)
                )
                for key, value in tree.items()
            }
        if isinstance(tree, list | tuple):
            if len(tree) == 3 and tree[0] is Tag.TUPLE and isinstance(tree[1], str):
                return [tree[0], self.mask(tree[1]), self.mask(tree[2], tree[1])]
            return [self.mask(value) for value in tree]
        return tree

    def appear_in(self, tree: Tree) -> bool:
        """Whether scraped data holds one of the crawl's own credentials.

        Names and shapes prove nothing here: a page about tokens is full of them.
        """
        if not self._values():
            return False
        text = "\n".join(texts(tree))
        return self._hide_known(text) != text or any(
            f"{mark}{name}=" in text for name in self._overflowed for mark in "?&;"
        )

    def _learn_from_body(self, body: str) -> None:
        parsed = _parse_json(body)
        if parsed is not body:
            with suppress(RecursionError):
                self.mask(parsed)
            return
        for name, value in _MULTIPART_FIELD.findall(body) or parse_qsl(body):
            self.mask(value, name)

    def _remember_all(self, name: str, tree: Tree) -> None:
        if "cookie" in name.lower():
            # Cookies also hold the currency and the language, which items repeat.
            for label, value in _cookies(tree):
                if is_credential(label, value) or is_opaque(value):
                    self._remember(label, value)
            return
        if isinstance(tree, dict):
            tree = [value for key, value in tree.items() if not _is_user_name(key)]
        for text in texts(tree):
            scheme, _, token = text.partition(" ")
            if scheme.lower() not in ("basic", "bearer", "token", "apikey") or not token:
                self._remember(name, text)
                continue
            self._remember(name, token)
            if scheme.lower() == "basic":
                with suppress(ValueError):
                    user, _, password = b64decode(token).decode("latin-1").partition(":")
                    self._remember("basic password", password or user)

    def _remember(self, name: str, value: str) -> None:
        if _MIN_VALUE_CHARS <= len(value) <= _MAX_VALUE_CHARS:
            with self._lock:
                self._keep(name, value)

    def _keep(self, name: str, value: str) -> None:
        values = self._spellings[name] = self._spellings.pop(name, {})
        if value in values:
            values[value] = values.pop(value)
            return
        plain = unquote(value).encode(errors="replace")
        values[value] = {value, plain.decode(), quote(plain), quote(plain, ""), quote_plus(plain)}
        self._known = None
        if len(values) > _MAX_VALUES_PER_NAME:
            del values[next(iter(values))]
            # Too many to list, so from now on any URL with this parameter counts as the crawl's.
            if len(self._overflowed) < _MAX_NAMES:
                self._overflowed |= {name}
        if len(self._spellings) > _MAX_NAMES:
            del self._spellings[next(iter(self._spellings))]

    def _values(self) -> list[str]:
        """Every spelling of every remembered value, longest first."""
        known = self._known
        if known is None:
            with self._lock:
                recent = (each for values in self._spellings.values() for each in values.values())
                spellings = self._pinned.union(chain.from_iterable(recent))
                known = self._known = sorted(spellings, key=len, reverse=True)
        return known

    def _hide_known(self, text: str) -> str:
        for value in self._values():
            if value in text:
                if len(value) >= _MIN_SUBSTRING_CHARS:
                    text = text.replace(value, MASK)
                else:
                    text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", MASK, text)
        return text


def _names_secret(name: str, tree: Tree) -> bool:
    if isinstance(tree, int) and not isinstance(tree, bool):
        return is_credential(name, str(tree))
    if isinstance(tree, dict) and suspicion(name) is Suspicion.POSSIBLE:
        return False  # its own keys will tell
    return any(is_credential(name, text) for text in texts(tree))


def _is_user_name(key: object) -> bool:
    return str(key).lower() in ("user", "username", "login", "email", "type", "scheme")


def _cookies(tree: Tree) -> Iterator[tuple[str, str]]:
    """The names and values in a Cookie header, a dict of cookies or a list of verbose ones."""
    if isinstance(tree, dict):
        pairs = [(tree["name"], tree["value"])] if {"name", "value"} <= set(tree) else tree.items()
        yield from ((str(name), text) for name, value in pairs for text in texts(value))
    elif isinstance(tree, list | tuple):
        for cookie in tree:
            yield from _cookies(cookie)
    else:
        for pair in ";".join(texts(tree)).split(";"):
            name, _, value = pair.strip().partition("=")
            yield (name, value) if value else ("cookie", name)


def _parse_json(text: str) -> Any:
    """The object or array that a text spells, or else the text itself."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
