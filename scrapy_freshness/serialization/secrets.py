"""The crawl's own credentials: found in its arguments and requests, then recognised anywhere."""

import json
import re
import threading
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from scrapy import Request

from scrapy_freshness.serialization import stand_ins
from scrapy_freshness.serialization.credentials import (
    MASK,
    SHAPE,
    Suspicion,
    is_credential,
    is_opaque,
    redact,
    suspicion,
    unambiguous,
)
from scrapy_freshness.serialization.sent import fields_of, header_lists, sent_cookies, sent_text
from scrapy_freshness.serialization.tree import Tag, Tree, texts

# Values are kept by name, so that a flood of one-time signatures cannot push out the password.
_MAX_NAMES = 64
_MAX_VALUES_PER_NAME = 16
_MAX_VALUE_CHARS = 4096
_MAX_BODY_BYTES = 1 << 16
_MIN_VALUE_CHARS = 4

_WORD = re.compile(r"[A-Z]?[a-z]{1,14}|[A-Z]{1,14}")
_HARMLESS_HEADER = re.compile(r"(?!x-)|.*(?:request|trace|correlation|version|build)", re.I)


class Secrets:
    """Knows what is secret in one crawl. Once set up, threads may share it."""

    def __init__(self, spider_arguments: Mapping[str, Any]) -> None:
        self._spellings: dict[str, dict[str, tuple[str, ...]]] = {}
        self._overflowed: frozenset[str] = frozenset()
        self._pinned: dict[str, str] = {}
        self._words: set[str] = set()
        self._known: dict[str, str] | None = None
        self._lock = threading.Lock()
        self.configured: dict[str, str] = {}
        """The credentials among arguments, attributes and settings, by name."""
        self.pin(spider_arguments)

    def pin(self, configuration: Mapping[str, Any]) -> None:
        """Remember for good the credentials among arguments, attributes or settings.

        A credential that is a plain word may be in any page by chance, so it is hidden only as the
        value of a URL's parameter until a request sends it.
        """
        for name, value in configuration.items():
            with suppress(RecursionError):
                self.mask({name: _parse_json(value) if isinstance(value, str) else value})
            for spelling, value in self._values().items():
                if _WORD.fullmatch(value):
                    self._words.add(value)
                else:
                    self._pinned[spelling] = value
            named = unambiguous(self._names()).items()
            self.configured |= {f"{name} {n}": v for n, v in named if v not in self._words}
            self._spellings, self._known = {}, None

    def learn_from_data(self, request: Request) -> None:
        """Remember the credentials in a request's meta and `cb_kwargs`."""
        with suppress(RecursionError):
            for data in filter(None, (request.meta, request.cb_kwargs)):
                self.mask(data, sent=False)

    def learn_from_transport(self, request: Request) -> None:
        """Remember the credentials in what a request sends."""
        redact(request.url, self.remember)
        for name, values in header_lists(request.headers):
            for value in values if name.title() != b"Referer" else ():
                if _shows_a_credential(name, value):
                    self.is_secret_header(name, value)
        if request.cookies:
            self._remember_all("cookies", request.cookies)
        if 0 < len(request.body) <= _MAX_BODY_BYTES:
            self.learn_from_body(request.body.decode(errors="replace"))

    def is_secret_header(self, name: bytes, value: bytes) -> bool:
        """Whether a header holds a credential, which is then remembered."""
        label, text = name.decode("latin-1"), value.decode("latin-1")
        if _is_credential_as_a_whole(label, text):
            self._remember_all(label, text)
            return True
        return self.redact(text) != text

    def redact(self, url: str) -> str:
        """A URL, or any text, with its secret parts replaced by `***`."""
        text = self.hide_known(redact(url, self.remember))
        for word in self._words:
            if f"={word}" in text:
                text = re.sub(rf"={word}(?![^&;#])", f"={MASK}", text)
        return text

    def sent_by(self, request: Request) -> set[str]:
        """Learn the credentials that a request sends. Returns those outside its cookies."""
        self.learn_from_transport(request)
        return self.found_in(sent_text(request)) if self else set()

    def named_in(self, request: Request) -> dict[str, str]:
        """The remembered credentials that a request sends, cookies included, by their names."""
        if not self._spellings:
            return {}
        sent = self.found_in(b"\n".join([sent_text(request), *sent_cookies(request)]))
        return unambiguous(pair for pair in self._names() if pair[0] in sent)

    def is_one_of_many(self, value: str) -> bool:
        """Whether a credential is of a kind that has had too many values to keep."""
        return any(value in self._spellings.get(name, ()) for name in self._overflowed - {SHAPE})

    def plain_cookies(self, request: Request) -> list[tuple[str, str]]:
        """The cookies that the spider has set on a request, less those that are credentials."""
        cookies = _cookies(request.cookies)
        return sorted(pair for pair in cookies if not (is_credential(*pair) or is_opaque(pair[1])))

    def __bool__(self) -> bool:
        return bool(self._values())

    def found_in(self, data: bytes) -> set[str]:
        """The remembered credentials that `data` holds, in any spelling."""
        return {value for form, value in self._values().items() if stand_ins.holds(data, form)}

    def disguise(self, data: bytes) -> bytes:
        """`data` with a plain stand-in for each remembered credential."""
        table = {form: stand_ins.plain(len(form.encode())) for form in self._values()}
        return stand_ins.disguise(data, table)

    def may_remain_in(self, data: bytes) -> bool:
        """Whether `data` has a URL with a kind of credential that had too many values to keep."""
        return any(f"{mark}{name}=".encode() in data for name in self._overflowed for mark in "?&;")

    def comparable(self, text: str) -> str:
        """A text with `***` both for its credentials and for their stand-ins."""
        return stand_ins.ANY.sub(MASK, self.redact(text))

    def hide_known(self, text: str) -> str:
        """A text with each remembered credential replaced by `***`."""
        for spelling in self._values():
            if spelling in text:
                text = re.sub(stand_ins.pattern(spelling), MASK, text)
        return text

    def hide_all(self, text: str) -> str:
        """A page's text without credentials or stand-ins. Unlike `redact`, it learns none."""
        return stand_ins.ANY.sub(MASK, redact(self.hide_known(text)))

    def mask(self, tree: Tree, name: str = "", *, sent: bool = True) -> Tree:
        """Nested data with its secrets replaced by `***`. They are remembered.

        Data that is not `sent` may have a product's own identifier under a name such as `key`.
        """
        if name and suspicion(name) and _names_secret(name, tree):
            if sent or suspicion(name) is not Suspicion.POSSIBLE:
                self._remember_all(name, tree)
            return MASK
        if isinstance(tree, str):
            return self._mask_text(tree, sent=sent)
        if isinstance(tree, bytes):
            return self._mask_text(tree.decode("latin-1"), sent=sent).encode("latin-1")
        if isinstance(tree, dict):
            # Browsers and their APIs spell a header as {"name": ..., "value": ...}.
            label = tree.get("name") if "value" in tree else None
            return {
                self.hide_known(key) if isinstance(key, str) else key: self.mask(
                    value, str(label if label and key == "value" else key), sent=sent
                )
                for key, value in tree.items()
            }
        if isinstance(tree, list | tuple):
            if len(tree) == 3 and tree[0] is Tag.TUPLE and isinstance(tree[1], str):
                return [tree[0], self.mask(tree[1]), self.mask(tree[2], tree[1], sent=sent)]
            return [self.mask(value, sent=sent) for value in tree]
        return tree

    def _mask_text(self, text: str, *, sent: bool) -> str:
        """Mask a text, and if it is JSON also the values whose keys name secrets."""
        if (parsed := _parse_json(text)) is not text:
            with suppress(RecursionError):
                if (masked := self.mask(parsed, sent=sent)) != parsed:
                    text = json.dumps(masked)
        return self.redact(text)

    def learn_from_body(self, body: str) -> None:
        """Remember the credentials in a body of JSON or of form fields."""
        if (parsed := _parse_json(body)) is body:
            parsed = [{name: value} for name, value in fields_of(body)]
        with suppress(RecursionError):
            self.mask(parsed)

    def _remember_all(self, name: str, tree: Tree) -> None:
        if "cookie" in name.lower():
            # Cookies also hold the currency and the language, which items repeat.
            for label, value in _cookies(tree):
                if is_credential(label, value) or is_opaque(value):
                    self.remember(label, value)
            return
        if isinstance(tree, dict):
            tree = [value for key, value in tree.items() if not _is_user_name(key)]
        for text in texts(tree):
            scheme, _, token = text.partition(" ")
            if scheme.lower() not in ("basic", "bearer", "token", "apikey") or not token:
                self.remember(name, text)
                continue
            self.remember(name, token)
            if scheme.lower() == "basic":
                with suppress(ValueError):
                    user, _, password = b64decode(token).decode("latin-1").partition(":")
                    self.remember("basic password", password or user)

    def remember(self, name: str, value: str) -> None:
        """Take a value for a credential from now on."""
        if not _MIN_VALUE_CHARS <= len(value) <= _MAX_VALUE_CHARS or stand_ins.MARK in value:
            return
        with self._lock:
            values = self._spellings[name] = self._spellings.pop(name, {})
            if value not in values:
                self._known = None
            values[value] = values.pop(value, ()) or stand_ins.spellings(value)
            if len(values) > _MAX_VALUES_PER_NAME:
                del values[next(iter(values))]
                # Too many to list, so now any URL with this parameter counts as the crawl's.
                if len(self._overflowed) < _MAX_NAMES:
                    self._overflowed |= {name}
            if len(self._spellings) > _MAX_NAMES:
                del self._spellings[next(iter(self._spellings))]

    def _names(self) -> list[tuple[str, str]]:
        """Each remembered value with each of its names."""
        with self._lock:
            return [(value, name) for name, values in self._spellings.items() for value in values]

    def _values(self) -> dict[str, str]:
        """Every spelling of every remembered value, longest first, with that value."""
        known = self._known
        if known is None:
            with self._lock:
                found = self._pinned | {
                    spelling: value
                    for values in self._spellings.values()
                    for value, spellings in values.items()
                    for spelling in spellings
                }
                known = self._known = dict(sorted(found.items(), key=lambda pair: -len(pair[0])))
        return known


def _is_credential_as_a_whole(header: str, value: str) -> bool:
    return is_credential(header, value) or (not _HARMLESS_HEADER.match(header) and is_opaque(value))


@lru_cache(256)  # since most requests send the same headers
def _shows_a_credential(header: bytes, value: bytes) -> bool:
    text = value.decode("latin-1")
    return _is_credential_as_a_whole(header.decode("latin-1"), text) or redact(text) != text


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
