"""Finds out which responses can be replayed truly, and keeps secrets out of the rest."""

from collections import Counter, deque

import msgspec
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from scrapy_freshness.config import Config
from scrapy_freshness.crawl.fetch import Attempt
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.serialization import Secrets

_RECENT = 16  # responses that are searched for a token when a later request first sends it
_MOST_REMEMBERED = 50_000
_FIRST_GIVERS = 2  # of one cookie. One that more pages set is renewed by whichever comes
_FEW = 3  # requests from a page that exists to set a cookie
_SMALL = 1 << 16
_KEPT_FOR_A_FALLBACK = (FetchReason.NONE, FetchReason.COOKIE)


class Obstacles:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        secrets: Secrets,
        frontier: Frontier,
        client: StoreClient,
    ) -> None:
        self._has_cookies = crawler.settings.getbool("COOKIES_ENABLED")
        self._lists_only = config.replay == "lists"
        self._secrets, self._frontier, self._client = secrets, frontier, client
        self._open: dict[int, Attempt] = {}
        self._repeated: set[int] = set()
        self._recent: deque[tuple[int, bytes]] = deque(maxlen=_RECENT)
        self._shared_tokens: set[str] = set()  # sent for other pages than the one that gave them
        self._cookie_givers: Counter[tuple[object, ...]] = Counter()
        self._unsent_cookies: dict[bytes, int] = {}  # -> the page that set it

    def begin(self, attempt: Attempt) -> None:
        if attempt.visit.key and not attempt.visit.passive:
            self._open[attempt.visit.key] = attempt

    def note_repeat(self, key: int) -> None:
        if key not in self._repeated:
            self._repeated.add(key)
            self._bar(key, FetchReason.REPEATED)

    def note_link(self, request: Request, parent: Attempt | None) -> None:
        """A request for another page. Whichever page gave it a token has to do so in every run."""
        if tokens := self._secrets.sent_by(request):
            self._share(tokens, parent)

    def note_follow_up(self, request: Request, attempt: Attempt) -> None:
        attempt.tokens |= self._secrets.sent_by(request)

    def note_request(self, request: Request, attempt: Attempt) -> None:
        """It has its cookies and auth headers now, which a page may repeat."""
        self._secrets.learn_from_transport(request)
        if self._unsent_cookies:
            for pair in _cookies(request):
                if self._unsent_cookies.get(pair, attempt.visit.key) != attempt.visit.key:
                    self._bar(self._unsent_cookies.pop(pair), FetchReason.COOKIE)

    def note_response(self, request: Request, response: Response, attempt: Attempt) -> None:
        """A downloaded one, before any middleware has seen it."""
        for header in response.headers.getlist(b"Set-Cookie"):
            pair = header.partition(b";")[0].strip()
            self._secrets.is_secret_header(b"Cookie", pair)
            if not self._has_cookies or pair in _cookies(request):
                continue
            attempt.sets_cookie = True
            host, jar = urlparse_cached(request).hostname, repr(request.meta.get("cookiejar"))
            name = host, jar, pair.partition(b"=")[0]
            if len(self._cookie_givers) >= _MOST_REMEMBERED:
                self._cookie_givers, self._unsent_cookies = Counter(), {}
            self._cookie_givers[name] += 1
            if self._cookie_givers[name] <= _FIRST_GIVERS:
                attempt.gives_cookie = True
                self._unsent_cookies[pair] = attempt.visit.key

    def seal(self, attempt: Attempt) -> None:
        """The visit is over. Decide what is stored of its responses."""
        visit = attempt.visit
        self._open.pop(visit.key, None)
        self._recent.extend((visit.key, each.body) for each in attempt.used)
        if visit.key in self._repeated or attempt.fetch.is_repeat:
            attempt.obstacle = FetchReason.REPEATED
        if attempt.obstacle in (FetchReason.REFUSED, FetchReason.CUT_SHORT):
            visit.obstacle = attempt.obstacle
        elif visit.failed and attempt.unused is None:
            # The spider's output of a failure is not that of the last good response.
            visit.obstacle = FetchReason.ERROR_HANDLED if attempt.has_output else None
        elif attempt.downloaded and visit.reached_spider:
            self._store(attempt)
        elif attempt.obstacle:
            visit.obstacle = attempt.obstacle
            visit.exchanges = None if attempt.obstacle in _KEPT_FOR_A_FALLBACK else []

    def hide_secrets(self, text: str) -> str:
        return self._secrets.hide_all(text)

    def _store(self, attempt: Attempt) -> None:
        visit, page, output = attempt.visit, attempt.visit.page, attempt.visit.output
        obstacle, exchanges = attempt.obstacle or self._cookie_obstacle(attempt), attempt.used
        is_leaf = not (output.links or page.has(Flag.LISTS) or visit.entry)
        if not exchanges or (self._lists_only and is_leaf):
            obstacle = obstacle or FetchReason.NOT_STORED
            exchanges = []
        elif obstacle in _KEPT_FOR_A_FALLBACK or visit.entry:
            exchanges, holds_secret = self._without_secrets(attempt)
            obstacle = FetchReason.SECRET if holds_secret else obstacle
            if attempt.obstacle not in (*_KEPT_FOR_A_FALLBACK, FetchReason.SECRET):
                exchanges = []
        else:
            exchanges = []
        visit.obstacle = obstacle
        visit.exchanges = exchanges if exchanges != visit.stored or page.obstacle else None

    def _cookie_obstacle(self, attempt: Attempt) -> FetchReason:
        """A page that leads nowhere is barred only once another's request has sent its cookie."""
        output, page = attempt.visit.output, attempt.visit.page
        is_step = attempt.sets_cookie and not output.items and 0 < len(output.links) <= _FEW
        gives = attempt.gives_cookie and (output.links or page.obstacle == FetchReason.COOKIE)
        return FetchReason.COOKIE if is_step or gives else FetchReason.NONE

    def _without_secrets(self, attempt: Attempt) -> tuple[list[Exchange], bool]:
        """What may be stored, and whether it differs from the truth in a way that matters.

        A token that a page only sends back in its own follow-ups gives way to a stand-in, since
        those are replayed with it. An entry page is stored that way too, for when the site fails.
        """
        secrets, visit = self._secrets, attempt.visit
        found = secrets.found_in(b"\n".join(map(_text, attempt.used))) if secrets else set()
        if foreign := attempt.tokens - found:
            self._share(foreign, None)
        if not found:
            return attempt.used, False
        matters = not found <= attempt.tokens - self._shared_tokens
        if secrets.found_in(b"\n".join(item.data for item in visit.output.items)):
            return [], True
        if matters and not visit.entry:
            return [], True
        for exchange in attempt.used:  # a refresh token may stand beside the one that is used
            if len(exchange.body) < _SMALL and exchange.body.lstrip().startswith(b"{"):
                secrets.learn_from_body(exchange.body.decode(errors="replace"))
        disguised = list(map(self._disguise, attempt.used))
        rest = b"\n".join(map(_text, disguised))
        if secrets.found_in(rest) or secrets.may_remain_in(rest):
            return [], True
        return disguised, matters

    def _disguise(self, exchange: Exchange) -> Exchange:
        disguise = self._secrets.disguise
        headers = {name: list(map(disguise, values)) for name, values in exchange.headers.items()}
        body = disguise(exchange.body)
        return msgspec.structs.replace(exchange, headers=headers, body=body)

    def _share(self, tokens: set[str], parent: Attempt | None) -> None:
        if not (new := tokens - self._shared_tokens):
            return
        if len(self._shared_tokens) >= _MOST_REMEMBERED:
            self._shared_tokens = set()
        self._shared_tokens |= new
        spellings = self._secrets.spellings_of(new)
        own = [(parent.visit.key, each.body) for each in parent.used] if parent else []
        for key, body in (*own, *self._recent):
            if key and any(spelling in body for spelling in spellings):
                self._bar(key, FetchReason.SECRET)

    def _bar(self, key: int, obstacle: FetchReason) -> None:
        if attempt := self._open.get(key):
            attempt.obstacle = (
                obstacle if attempt.obstacle in _KEPT_FOR_A_FALLBACK else attempt.obstacle
            )
        elif key:
            self._client.later(self._frontier.bar_replay, key, obstacle)


def _cookies(request: Request) -> list[bytes]:
    return b"; ".join(request.headers.getlist(b"Cookie")).split(b"; ")


def _text(exchange: Exchange) -> bytes:
    return msgspec.msgpack.encode(exchange)
