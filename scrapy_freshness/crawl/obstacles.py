"""Finds out which responses can be replayed truly, and what may be stored of each."""

from functools import partial

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from scrapy_freshness.config import Config
from scrapy_freshness.crawl.cookie_givers import CookieGivers
from scrapy_freshness.crawl.records import CrawlVisit
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.crawl.tokens import Tokens
from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.visit import State
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.serialization import Secrets

_KEPT_FOR_A_FALLBACK = (FetchReason.REPLAY, FetchReason.COOKIE, FetchReason.UNTRUE)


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
        self._cookies = CookieGivers(
            partial(self._bar, obstacle=FetchReason.COOKIE),
            lambda key: client.later(frontier.lift_cookie_bar, key),
        )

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
        self._cookies.note_request(request, visit)

    def note_response(self, request: Request, response: Response, visit: CrawlVisit) -> None:
        """Note the cookies that a downloaded response sets, before any middleware has seen it."""
        for header in response.headers.getlist(b"Set-Cookie"):
            self.secrets.is_secret_header(b"Cookie", pair := header.partition(b";")[0].strip())
            if self._has_cookies:
                self._cookies.note_cookie(pair, request, visit)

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
        page, obstacle, cookie = visit.page, visit.obstacle, FetchReason.COOKIE
        if obstacle in (FetchReason.REPLAY, cookie):
            gives = self._cookies.must_download(
                visit, was_barred=page.obstacle == cookie, is_barred=obstacle is cookie
            )
            obstacle = cookie if gives else FetchReason.REPLAY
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

    def _bar(self, key: int, obstacle: FetchReason) -> None:
        if visit := self._open.get(key):
            visit.obstacle = obstacle if visit.obstacle in _KEPT_FOR_A_FALLBACK else visit.obstacle
        elif key:
            self._client.later(self._frontier.bar_replay, key, obstacle)
