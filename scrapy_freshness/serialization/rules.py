"""Whether a CrawlSpider's or a SitemapSpider's current rules still lead to a stored request."""

from collections.abc import Callable
from typing import Any, NamedTuple

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from scrapy_freshness.serialization.callbacks import Callback, CallbackNames
from scrapy_freshness.serialization.errors import UnstorableError

_PLAIN_RULE = Rule()


class Signature(NamedTuple):
    """A rule, known by what it does, since its index moves when rules are reordered."""

    kind: str
    digest: int


class Rules:
    """The rules of one spider. A plain spider has none."""

    def __init__(
        self, spider: Spider, callbacks: CallbackNames, digest: Callable[[Any], int]
    ) -> None:
        self._spider = spider
        self._callbacks = callbacks
        self._digest = digest
        self._signatures: dict[Rule, Signature] = {}
        self.exist = isinstance(spider, CrawlSpider)

    def signature(self, request: Request) -> Signature | None:
        """The rule that will handle this request's response or failure, if any."""
        if not self.exist or not (
            self._callbacks.own_name(request.callback) == "_callback"
            or self._callbacks.own_name(request.errback) == "_errback"
        ):
            return None
        try:
            return self._sign(self._rules[request.meta["rule"]])
        except (LookupError, TypeError):
            return None

    def index(self, signature: Signature, url: str) -> int:
        """The index of the current rule that gives this URL to the same callback."""
        candidates = []
        for index, rule in enumerate(self._rules):
            matches = getattr(rule.link_extractor, "matches", None)
            if matches and not matches(url):
                continue
            current = self._sign(rule)
            if current == signature:
                return index
            if current.kind == signature.kind:
                candidates.append(index)
            if _takes_every_match(rule):
                break
        if not candidates:
            raise UnstorableError("rule", f"no rule gives the URL to {signature.kind}")
        return candidates[0]

    def sitemap_leads_to(self, url: str, callback: Callback | None) -> bool:
        """Whether a SitemapSpider that met this URL in a sitemap would give it to this callback."""
        spider = self._spider
        if not isinstance(spider, SitemapSpider):
            return False
        if callback == spider._parse_sitemap:
            return url in spider.sitemap_urls or any(rule.search(url) for rule in spider._follow)
        return next((each == callback for rule, each in spider._cbs if rule.search(url)), False)

    @property
    def _rules(self) -> list[Rule]:
        # Read each time: spiders that build their rules from arguments compile them again.
        return getattr(self._spider, "_rules", [])

    def _sign(self, rule: Any) -> Signature:
        if rule not in self._signatures:
            callback, errback = (
                each and self._callbacks.identify(each) for each in (rule.callback, rule.errback)
            )
            digest = self._digest(
                [*(callback or ()), *(errback or ()), rule.cb_kwargs, rule.follow]
            )
            self._signatures[rule] = Signature(callback.name if callback else "follow", digest)
        return self._signatures[rule]


def _takes_every_match(rule: Rule) -> bool:
    """Whether a rule claims a matching link wherever it stands, so that no later rule gets it."""
    extractor, plain = rule.link_extractor, _PLAIN_RULE.link_extractor
    return (
        type(extractor) is type(plain)
        and not (extractor.restrict_xpaths or extractor.restrict_text)
        and extractor.deny_extensions == plain.deny_extensions
        and bool(
            extractor.link_extractor.scan_tag("a") and extractor.link_extractor.scan_attr("href")
        )
        and getattr(rule, "from_rules", None) is None
        and rule.process_links is _PLAIN_RULE.process_links
    )
