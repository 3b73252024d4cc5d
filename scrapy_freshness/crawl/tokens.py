"""Follows secrets through a run's responses: which page hands one over, and which only repeats it.

A page that hands over a token for another page's request is downloaded in every run. Any other is
stored with stand-ins. Where it repeats a secret that the run already had, the stand-in is named,
and a replay gets the value that its own run has by that name.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from scrapy_freshness.crawl.holders import Holders, Origin
from scrapy_freshness.crawl.records import OWN, CrawlVisit
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import MOST_RESPONSE_BYTES, FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.serialization import (
    Secrets,
    UnstorableError,
    credentials,
    responses,
    stand_ins,
)
from scrapy_freshness.serialization.sent import has_stand_in, sent_cookies, sent_text

_MOST_SENT = 50_000
_MOST_SESSIONS = 1000
_MOST_NAMES = 32  # in one session
_MOST_HELD = 256  # by one page, beyond which it is not worth disguising
_SMALL = 1 << 16
_KEPT_OUT = FetchReason.SECRET, FetchReason.NOT_STORED
_UNFILLED = stand_ins.MARK * 2  # is held by each page that was replayed with a stand-in

_Way = Literal["link", "follow-up", "cookie"]
"""How a token has been sent. A link is for another page than the one that gave the token."""


@dataclass(slots=True)
class _Findings:
    """The secrets in one visit's responses, each with its name."""

    held: dict[str, str] = field(default_factory=dict)  # they show by name or shape
    repeated: dict[str, str] = field(default_factory=dict)  # the run had them before


class Tokens:
    def __init__(
        self, secrets: Secrets, bar: Callable[[int], None], unstored: Container[int]
    ) -> None:
        """`bar` erases a page and has it downloaded. The `unstored` pages are under way."""
        self._secrets, self._bar, self._unstored, self._holders = secrets, bar, unstored, Holders()
        self._findings = WeakKeyDictionary[CrawlVisit, _Findings]()
        # The latest value of each name. No host or cookie jar may get another's.
        self._sessions: dict[tuple[object, ...], dict[str, str]] = {}
        self._latest: dict[str, str] = {}  # of the names that responses have held, on any host
        self._sent = defaultdict[_Way, set[str]](set)
        # An anonymous crawl's CSRF tokens open nothing, so they stay in its pages.
        self._minds_csrf = False

    def was_handed(self, token: str) -> bool:
        """Whether a download of this run held a credential before any request had sent it."""
        return any(origin is not Origin.REPLAY for _, origin in self._holders.of(token))

    def note_link(self, request: Request, parent: CrawlVisit | None) -> None:
        """Bar the page that gave a token to a request for another: it has to in every run."""
        self._share(self._sent_by(request, parent), parent)

    def note_follow_up(self, request: Request, visit: CrawlVisit) -> None:
        """Note the tokens that a page sends back, and erase the earlier pages stored with them."""
        visit.tokens |= (tokens := self._sent_by(request, visit))
        for token in self._first_sent(tokens, "follow-up"):
            for key, origin in self._holders.of(token):
                if origin is Origin.DOWNLOAD and key not in self._unstored:
                    self._bar(key)

    def note_request(self, request: Request) -> None:
        """Look at a request that has its cookies and auth headers."""
        self._secrets.learn_from_transport(request)
        if not (values := self._secrets.named_in(request)):
            return
        # What a URL holds may be for that URL alone, as a signature is.
        url = request.url.encode()
        self._learn(request, {n: v for n, v in values.items() if not stand_ins.holds_value(url, v)})
        cookies = b"; ".join(sent_cookies(request))
        for value in self._first_sent(_among(values.values(), cookies), "cookie"):
            holders = self._holders.of(value)
            for key, _ in holders:
                if (key, Origin.COOKIE) not in holders:  # which is the cookie jar's business
                    self._bar(key)

    def note_download(self, request: Request, response: Response, visit: CrawlVisit | None) -> None:
        """Look at a decoded response, before any middleware or the spider has learned from it."""
        if has_stand_in(request):  # the spider has kept it from an earlier replay
            for key, _ in self._holders.of(_UNFILLED):
                self._bar(key)
        if not visit and (OWN in request.meta or len(response.body) > _SMALL):
            return
        if visit and visit.logs_in and request.body:  # a login renews the session's tokens
            self._sessions.pop(_session(request), None)
        # A new page is not stored either, which is no sign of a token while the run has no secret.
        if visit and (self._secrets or visit.page.has(Flag.SEEN)):
            self._minds_csrf |= visit.page.obstacle in _KEPT_OUT
        text, key = responses.text_of(response)[:MOST_RESPONSE_BYTES], visit.key if visit else 0
        held = credentials.held_by(text, csrf=self._minds_csrf)
        held |= credentials.held_by_headers(responses.headers_of(response))
        values = self._values(request)
        repeated = {v: n for n, v in reversed(values.items()) if stand_ins.holds_value(text, v)}
        if cookies := b"\n".join(response.headers.getlist(b"Set-Cookie")):
            self._holders.add(key, Origin.COOKIE, cookies, self._secrets.found_in(cookies))
        known = {*self._secrets.found_in(text), *repeated}
        self._holders.add(key, Origin.DOWNLOAD, text, {*known, *held})
        if new := held.keys() - known:
            self._holders.add(key, Origin.NAMED, " ".join(new).encode())
        self._learn(request, named := credentials.unambiguous(held.items()))
        self._latest = _updated(self._latest, named)
        if visit and (held or repeated):
            findings = self._findings.setdefault(visit, _Findings())
            if not visit.follow_ups:  # whose responses may repeat what their own page gave
                findings.repeated |= {v: n for v, n in repeated.items() if v not in findings.held}
            findings.held |= held | repeated

    def fill(self, exchange: Exchange, request: Request, visit: CrawlVisit) -> Exchange:
        """A stored exchange with this run's values. Raises UnstorableError if it needs others."""
        if not responses.has_stand_in(exchange):
            return exchange
        values = self._values(request)
        exchange = responses.edit(exchange, partial(stand_ins.fill, values=values))
        text, findings = responses.text_of(exchange), self._findings.setdefault(visit, _Findings())
        findings.held |= {v: n for n, v in values.items() if stand_ins.holds_value(text, v)}
        if stand_ins.MARK.encode() in text and not visit.entry:
            self._holders.add(visit.key, Origin.REPLAY, _UNFILLED.encode())
        return exchange

    def can_fill(self, exchanges: Iterable[Exchange], request: Request) -> bool:
        try:
            stand_ins.fill(_text(exchanges), self._values(request))
        except UnstorableError:
            return False
        return True

    def end(self, visit: CrawlVisit) -> None:
        """Learn from an ended visit's output, before any of it is stored."""
        held = self._findings.get(visit, _Findings()).held
        # The ledger and the excerpt of a change hide the secrets that are remembered.
        is_quoted = visit.download and visit.download.previous and not visit.items
        for value in held if is_quoted else _in_items(held, visit):
            self._secrets.remember(held[value], value)
        if others := visit.tokens - held.keys():  # its follow-ups may have them from other pages
            self._share(others.difference(_among(others, _text(visit.used))), None)
        if not visit.is_downloaded:
            # Only a new habit of the spider's can find a token here, so most pages are spared this.
            add = self._holders.add_briefly if visit.items else self._holders.add
            for exchange in visit.used:
                add(visit.key, Origin.REPLAY, exchange.body)

    def disguise(self, visit: CrawlVisit) -> tuple[list[Exchange], FetchReason]:
        """What may be stored of a visit's downloads, and the obstacle to their replay.

        An entry page that hands over a token is stored too, for when the site fails.
        """
        secrets, findings = self._secrets, self._findings.get(visit, _Findings())
        if len(findings.held) > _MOST_HELD:
            return [], FetchReason.SECRET
        exchanges = list(map(responses.without_credentials, visit.used))
        text = _text(visit.used) if secrets or findings.held else b""
        known = secrets.found_in(text)
        found = known.union(_among(findings.held, text))
        # A token that is sent late shows only then, so its page stays out for one more run.
        is_explained = found and found <= findings.repeated.keys() | visit.tokens
        is_suspect = visit.page.obstacle == FetchReason.SECRET and not is_explained
        if not found:
            return ([], FetchReason.NOT_STORED) if is_suspect else (exchanges, FetchReason.REPLAY)
        in_items = _in_items(found, visit)
        # A word may be on the page by chance, where another value would be out of place.
        words = set(filter(credentials.is_everyday, known))
        names = {value: findings.repeated[value] for value in findings.repeated.keys() - words}
        needed = in_items | (found & self._sent["link"]) | (words - visit.tokens)
        hands_over = not needed <= names.keys()
        if not in_items <= names.keys() or (hands_over and not visit.entry):
            return [], FetchReason.SECRET
        if is_suspect and not hands_over:
            return [], FetchReason.NOT_STORED
        if known - names.keys():  # another credential may stand beside the one that is used
            for body in (each.body for each in exchanges):
                if len(body) < _SMALL and body.lstrip().startswith(b"{"):
                    secrets.learn_from_body(body.decode(errors="replace"))
            found |= secrets.found_in(text)
        table: dict[str, bytes] = {}
        for value in found:
            table |= stand_ins.for_value(value, names.get(value, ""), is_needed=value in needed)
        hide = partial(stand_ins.disguise, stand_ins=table)
        exchanges = [responses.without_credentials(responses.edit(e, hide)) for e in visit.used]
        if known and (secrets.found_in(rest := _text(exchanges)) or secrets.may_remain_in(rest)):
            return [], FetchReason.SECRET
        was_masked = any(map(responses.has_stand_in, visit.stored))
        visit.masks_a_secret = bool(visit.stored) and not was_masked
        return exchanges, FetchReason.SECRET if hands_over else FetchReason.REPLAY

    def _sent_by(self, request: Request, parent: CrawlVisit | None) -> set[str]:
        """The credentials that a request sends outside its cookies, under whatever name."""
        findings = self._findings.get(parent) if parent else None
        held = {v: n for n, v in self._latest.items()} | (findings.held if findings else {})
        for value in _among(held, sent_text(request)) if held else ():
            self._secrets.remember(held[value], value)
        sent = self._secrets.sent_by(request)
        self._minds_csrf |= bool(sent)
        return sent

    def _values(self, request: Request) -> dict[str, str]:
        """The secrets that a response to this request could repeat, the request's own first."""
        own = self._secrets.named_in(request)
        return own | self._sessions.get(_session(request), {}) | self._secrets.configured | own

    def _learn(self, request: Request, values: dict[str, str]) -> None:
        if values:
            key = _session(request)
            self._sessions[key] = _updated(self._sessions.pop(key, {}), values)
            if len(self._sessions) > _MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]

    def _first_sent(self, tokens: Iterable[str], way: _Way) -> set[str]:
        """Those of the tokens that have not been sent in this way before."""
        if len(sent := self._sent[way]) >= _MOST_SENT:
            sent.clear()
        sent |= (new := set(tokens) - sent)
        return new

    def _share(self, tokens: Iterable[str], parent: CrawlVisit | None) -> None:
        """Bar the pages that have handed over tokens which a request for another page sends."""
        for token in self._first_sent(tokens, "link"):
            is_own = parent and any(stand_ins.holds_value(e.body, token) for e in parent.used)
            if parent and is_own and not parent.is_downloaded:
                self._bar(parent.key)
            # What a list gives for each of its links is a signature or an id, and no run's token.
            is_signature = is_own and self._secrets.is_one_of_many(token)
            for key, _ in self._holders.recent(token) if is_signature else self._holders.of(token):
                self._bar(key)


def _session(request: Request) -> tuple[object, ...]:
    return urlparse_cached(request).netloc, repr(request.meta.get("cookiejar"))


def _updated(values: dict[str, str], newer: dict[str, str]) -> dict[str, str]:
    return dict(list((values | newer).items())[-_MOST_NAMES:])


def _among(values: Iterable[str], data: bytes) -> list[str]:
    """Those of the values that `data` holds, in any spelling."""
    return [value for value in values if stand_ins.holds_value(data, value)]


def _in_items(values: Collection[str], visit: CrawlVisit) -> set[str]:
    return set(_among(values, b"\n".join(item.data for item in visit.items) if values else b""))


def _text(exchanges: Iterable[Exchange]) -> bytes:
    return b"\n".join(map(responses.text_of, exchanges))
