"""Who asks for a page: an account, headers, cookies and a proxy. A replay needs the same asker."""

import re
from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import msgspec
from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached
from xxhash import xxh32_intdigest

from scrapy_freshness.crawl.records import Fetch
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.responses import Asker
from scrapy_freshness.serialization import Secrets
from scrapy_freshness.serialization.credentials import PASSWORD, redact
from scrapy_freshness.serialization.sent import (
    fields_of,
    given_cookies,
    header_lists,
    logs_in,
    sent_cookies,
)
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

ACCOUNT, VARIANT = "the account", "the spider's own headers"
"""The parts of an asker that are no single header or cookie."""

_STATE = "askers"
_FIRST_VALUES = "asker values"  # of each part: the run, the kind of request, and its digest
_OF_THE_PAGE = frozenset(
    {b"Referer", b"Content-Length", b"Accept-Encoding", b"If-None-Match", b"If-Modified-Since"}
)
_USER = re.compile(
    r"(user|login|mail|account|client|member|identifier|phone)[-_]?(name|id|address|number)?\]?$"
    r"|^(log|name)$",
    re.IGNORECASE,
)
_FEWEST_DOWNLOADS = 10  # that show that a part has made no difference
_USUAL_SHARE = 1 / 3  # of pages, which may have changed by themselves
_MOST_REMEMBERED, _MOST_SHARED = 10_000, 50


class _Rotation(msgspec.Struct):
    rotating: frozenset[str] = frozenset()
    suspected: frozenset[str] = frozenset()  # they changed in the last run, and so did a few pages


class Askers:
    """Describes each request's asker, and learns which of its parts rotate without an effect."""

    def __init__(
        self, store: Store, secrets: Secrets, was_handed: Callable[[str], bool], *, has_jar: bool
    ) -> None:
        """`was_handed` says whether the site has given this run a credential."""
        self._store, self._secrets, self._was_handed = store, secrets, was_handed
        self._has_jar, self._saved = has_jar, values.load(store, _STATE, _Rotation) or _Rotation()
        self._rotating = set(self._saved.rotating)
        self._accounts = defaultdict[str, frozenset[str]](frozenset)  # by cookie jar
        self._user, self._own_cookies = "", set[bytes]()
        self._described: dict[object, Asker] = {}
        self._first: dict[tuple[int, str], int] = {}  # each part's digest, for one kind of request
        self._shared: dict[str, tuple[int, int]] = {}  # by part, its first kind and digest
        self._compared: set[str] = set()  # those that have been compared with other workers'
        self._downloads, self._changes = Counter[str](), Counter[str]()
        self.changed_parts: set[str] = set()
        """Those that have cost downloads in this run."""

    def describe(self, fetch: Fetch, *, is_early: bool = False) -> Asker:
        """The asker of a request that has passed the middlewares, or `is_early` and has not."""
        request, jar = fetch.request, repr(fetch.request.meta.get("cookiejar"))
        if request.body:
            self._note_form(request, jar)
        account = self._accounts.get(jar)
        asker = {ACCOUNT: _digest(sorted(account))} if account else {}
        if is_early or fetch.is_follow_up:
            return asker
        titled = [(name.title(), each) for name, each in header_lists(request.headers)]
        headers = {name: b",".join(each) for name, each in titled if name not in _OF_THE_PAGE}
        for name in (cookie.get("name") for cookie in given_cookies(request)):
            self._own_cookies.add(name if isinstance(name, bytes) else str(name).encode())
        kind = _digest((urlparse_cached(request).netloc, jar, fetch.callback_name))
        proxy = request.meta.get("proxy")
        known = kind, proxy, bool(account), len(self._own_cookies), *headers.items()
        if (parts := self._described.get(known)) is None:
            if len(self._described) >= _MOST_REMEMBERED:
                self._described, self._first = {}, {}
            parts = dict(self._parts(request, headers, is_signed_in=bool(account)))
            self._described[known] = parts
            if len(self._shared) < _MOST_SHARED:
                self._shared = {name: (kind, d) for name, d in parts.items()} | self._shared
            # What varies among like requests of one run is drawn from a pool.
            self._rotating.update(
                n for n, d in parts.items() if self._first.setdefault((kind, n), d) != d
            )
        return asker | parts | {VARIANT: fetch.variant or 0}

    def is_other(self, visit: Visit, stored: Asker | None, asker: Asker) -> bool:
        """Whether a stored response belongs to another asker. Notes which parts differ."""
        if stored is None or stored == asker:  # earlier releases stored none
            return False
        differing = {name for name, _ in stored.items() ^ asker.items()} - self._rotating
        visit.other_parts |= differing
        self.changed_parts |= differing
        return bool(differing)

    # On the store's thread

    def note_committed(self, visits: Sequence[Visit], run: int) -> None:
        """A part that has changed in two runs, with no more effect than time has, rotates."""
        for name in self._shared.keys() - self._compared:
            self._compare_with_fleet(name, (run, *self._shared[name]))
        for visit in visits:
            for name in visit.other_parts if visit.download and not visit.failed else ():
                self._downloads[name] += 1
                self._changes[name] += visit.page.has(Flag.CHANGED)
                if name in self._saved.suspected and self._is_harmless(name, _USUAL_SHARE):
                    self._rotating.add(name)

    def save(self) -> None:
        """Call when the run ends. A part whose change has altered no page at all rotates too."""
        stored = values.load(self._store, _STATE, _Rotation) or _Rotation()
        rotation = _Rotation(
            stored.rotating.union(
                self._rotating.copy(), (n for n in self._downloads if self._is_harmless(n, 0))
            ),
            frozenset(name for name in self._downloads if self._is_harmless(name, _USUAL_SHARE)),
        )
        if rotation != stored:
            values.save(self._store, _STATE, rotation)

    def _compare_with_fleet(self, name: str, own: tuple[int, int, int]) -> None:
        """Workers that each have their own agent or proxy make a pool too."""
        (data,) = self._store.get(_FIRST_VALUES, [name])
        other = values.decode(data, tuple[int, int, int])
        if other and other[0] == own[0]:
            self._compared.add(name)
            if other[1] == own[1] and other != own:
                self._rotating.add(name)
        elif self._store.swap(_FIRST_VALUES, name, data, values.encode(own)):
            self._compared.add(name)

    def _is_harmless(self, name: str, share: float) -> bool:
        downloads = self._downloads[name]
        is_few = self._changes[name] <= share * downloads
        return name != ACCOUNT and downloads >= _FEWEST_DOWNLOADS and is_few

    def _note_form(self, request: Request, jar: str) -> None:
        """A login names its user in the form that has the password, or in the one before."""
        users = [
            text
            for name, value in dict(fields_of(request.body.decode(errors="replace"))).items()
            if _USER.search(name)
            and not PASSWORD.search(name)
            and self._secrets.redact(text := f"?{name}={value}") == text
        ]
        self._user = "".join(sorted(users)) or self._user
        if self._user and logs_in(request):
            self._accounts[jar] |= {self._user}

    def _parts(
        self, request: Request, headers: dict[bytes, bytes], *, is_signed_in: bool
    ) -> Iterator[tuple[str, int]]:
        """The name and a digest of each header, each of the spider's cookies, and the proxy."""
        parts = {name.decode("latin-1"): v for name, v in headers.items() if name != b"Cookie"}
        is_by_hand = not self._has_jar or request.meta.get("dont_merge_cookies")
        for cookie in sent_cookies(request):
            label = cookie.partition(b"=")[0] if b"=" in cookie else b""
            if is_by_hand or label in self._own_cookies:
                parts[f"the cookie {label.decode('latin-1')}"] = cookie
        if proxy := request.meta.get("proxy"):
            parts["the proxy"] = redact(str(proxy)).encode()
        for name, value in parts.items():
            # A session's token changes with each login, whose form has told the account.
            tokens = self._secrets.found_in(value)
            if not (
                PASSWORD.search(name)
                or (tokens and is_signed_in)
                or any(map(self._was_handed, tokens))
            ):
                yield name, _digest(_without_password(value))


def _digest(value: object) -> int:
    return xxh32_intdigest(ascii(value).encode())


def _without_password(value: bytes) -> bytes:
    """A digest of a weak password could be guessed, so Basic authentication counts by its user."""
    with suppress(ValueError):
        if value.startswith(b"Basic "):
            return b64decode(value[6:]).partition(b":")[0]
    return value
