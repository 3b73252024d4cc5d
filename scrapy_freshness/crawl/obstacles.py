"""Finds out which responses can be replayed truly, and what may be stored of each."""

from collections import Counter, defaultdict
from functools import partial

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from scrapy_freshness.config import Config
from scrapy_freshness.crawl.records import CrawlVisit
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.crawl.tokens import Tokens
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import State
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.serialization import Secrets
from scrapy_freshness.serialization.sent import sent_cookies

_MOST_REMEMBERED = 50_000
_FIRST_GIVERS = 2  # of one cookie. One that more pages set is renewed by whichever comes
_FEW = 3  # requests from a page that exists to set a cookie
_KEPT_FOR_A_FALLBACK = (FetchReason.REPLAY, FetchReason.COOKIE, FetchReason.UNTRUE)

_Cookie = tuple[str | None, str, bytes]
"""A cookie's host, jar and name."""


class Obstacles:
    def __init__(
        self,
        settings: BaseSettings,
        config: Config,
        secrets: Secrets,
        frontier: Frontier,
        client: StoreClient,
    ) -> None:
        self._has_cookies, self._config = settings.getbool("COOKIES_ENABLED"), config
        self.secrets, self._frontier, self._client = secrets, frontier, client
        self._open: dict[int, CrawlVisit] = {}
        self._repeated: set[int] = set()
        self.tokens = Tokens(secrets, partial(self._bar, obstacle=FetchReason.SECRET), self._open)
        self._cookie_givers: Counter[_Cookie] = Counter()
        self._first_givers = defaultdict[tuple[_Cookie, str], list[int]](list)  # by their callback
        # By page: the cookies that it was among the first to set, less those that its like set too
        self._own_cookies: dict[int, set[_Cookie]] = {}
        self._unsent_cookies: dict[bytes, int] = {}  # -> the page that set it

    def begin(self, visit: CrawlVisit) -> None:
        if visit.key and visit.state is State.ANSWERING:
            self._open[visit.key] = visit

    def note_repeat(self, key: int) -> None:
        """A page is asked for a second time in this run."""
        if key not in self._repeated:
            self._repeated.add(key)
            self._bar(key, FetchReason.REPEATED)

    def note_request(self, request: Request, visit: CrawlVisit) -> None:
        """Look at a request that has its cookies and auth headers, which a page may repeat."""
        self.tokens.note_request(request)
        # A 304 is of no use without a response to give for it.
        visit.conditional = visit.conditional and self.tokens.can_fill(visit.stored, request)
        for pair in sent_cookies(request) if self._unsent_cookies else ():
            if self._unsent_cookies.get(pair, visit.key) != visit.key:
                self._bar(self._unsent_cookies.pop(pair), FetchReason.COOKIE)

    def note_response(self, request: Request, response: Response, visit: CrawlVisit) -> None:
        """Note the cookies that a downloaded response sets, before any middleware has seen it."""
        if len(self._cookie_givers) >= _MOST_REMEMBERED:
            self._cookie_givers, self._unsent_cookies, self._own_cookies = Counter(), {}, {}
            self._first_givers.clear()
        for header in response.headers.getlist(b"Set-Cookie"):
            self.secrets.is_secret_header(b"Cookie", pair := header.partition(b";")[0].strip())
            if self._has_cookies and pair not in sent_cookies(request):
                host, jar = urlparse_cached(request).hostname, repr(request.meta.get("cookiejar"))
                self._cookie_givers[name := (host, jar, pair.partition(b"=")[0])] += 1
                rank = self._cookie_givers[name]
                visit.cookie_rank = min(visit.cookie_rank or rank, rank)
                if rank <= _FIRST_GIVERS:
                    self._unsent_cookies[pair] = visit.key
                if not request.meta.get("playwright"):  # whose scripts may set others
                    self._note_giver(name, visit, is_first=rank <= _FIRST_GIVERS)

    def seal(self, visit: CrawlVisit) -> None:
        """Decide what is stored of an ended visit's responses, and what bars their replay."""
        self.tokens.end(visit)
        self._open.pop(visit.key, None)
        page, is_repeated = visit.page, visit.is_repeat or visit.key in self._repeated
        obstacle = visit.obstacle = FetchReason.REPEATED if is_repeated else visit.obstacle
        if obstacle in (FetchReason.REFUSED, FetchReason.CUT_SHORT):
            page.obstacle = obstacle
        elif visit.failed and not visit.is_replay:
            # The spider's output of a failure is not that of the last good response.
            page.obstacle = FetchReason.ERROR_HANDLED if visit.is_used else page.obstacle
        elif visit.is_downloaded and visit.reached_spider:
            exchanges, obstacle = self._storable(visit)
            visit.exchanges = exchanges if page.obstacle or exchanges != visit.stored else None
            page.obstacle = obstacle
        elif obstacle:
            page.obstacle = obstacle
            visit.exchanges = None if obstacle in _KEPT_FOR_A_FALLBACK else []

    def _storable(self, visit: CrawlVisit) -> tuple[list[Exchange], FetchReason]:
        """What may be stored of downloaded responses, and the obstacle to their replay."""
        page = visit.page
        # A page that leads nowhere is barred only once another's request has sent its cookie.
        is_step = visit.cookie_rank and not visit.items and 0 < len(visit.links) <= _FEW
        gives = 0 < visit.cookie_rank <= _FIRST_GIVERS and (
            visit.links or page.obstacle == FetchReason.COOKIE
        )
        obstacle = visit.obstacle or (
            FetchReason.COOKIE if is_step or gives else FetchReason.REPLAY
        )
        if obstacle is FetchReason.COOKIE and visit.items and not visit.links:
            obstacle = FetchReason.REPLAY if self._own_cookies.get(visit.key) == set() else obstacle
        is_needed = (
            self._config.replay == "all" or visit.links or visit.entry or page.role >= Role.LIST
        )
        is_kept = obstacle in _KEPT_FOR_A_FALLBACK or (
            visit.entry and obstacle is FetchReason.SECRET
        )
        if not (visit.used and is_needed and is_kept):
            return [], obstacle or FetchReason.NOT_STORED
        exchanges, for_secrets = self.tokens.disguise(visit)
        if for_secrets is FetchReason.NOT_STORED:
            return exchanges, obstacle or for_secrets
        return exchanges, for_secrets or obstacle

    def _note_giver(self, cookie: _Cookie, visit: CrawlVisit, *, is_first: bool) -> None:
        """Clear the first pages to set a cookie once later ones of their callback set it too.

        A product that sets "recently viewed" would otherwise be downloaded for it in every run.
        """
        if is_first:
            self._first_givers[cookie, visit.callback_name].append(visit.key)
            self._own_cookies.setdefault(visit.key, set()).add(cookie)
            return
        for key in self._first_givers.pop((cookie, visit.callback_name), ()):
            self._own_cookies[key].discard(cookie)
            if not self._own_cookies[key]:
                self._unsent_cookies = {c: k for c, k in self._unsent_cookies.items() if k != key}
                self._client.later(self._frontier.lift_cookie_bar, key)

    def _bar(self, key: int, obstacle: FetchReason) -> None:
        if visit := self._open.get(key):
            visit.obstacle = obstacle if visit.obstacle in _KEPT_FOR_A_FALLBACK else visit.obstacle
        elif key:
            self._client.later(self._frontier.bar_replay, key, obstacle)
