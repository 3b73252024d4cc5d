"""Measures what each change of a page is worth, by the query log or the user's own hook.

Term counts and impacts are kept in the page's record. So they are committed with the version that
they describe, by whichever worker fetched it, and they go when the page goes.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from scrapy_freshness.config import Config
from scrapy_freshness.detection import Detector, Document, Verdict
from scrapy_freshness.importance.expectation import KEPT_IMPACTS
from scrapy_freshness.importance.index import SearchIndex
from scrapy_freshness.importance.search import TermCounts
from scrapy_freshness.pages.page import Record, Summary
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)

_MOST_IMPACT = 1e12
_LOGGED_ERRORS = 3


@dataclass(frozen=True, slots=True)
class Change:
    """What FRESHNESS_IMPACT is called with."""

    url: str
    body: bytes
    text: str  # of the new version, without navigation, ads and other noise
    size: float  # the share of the content that differs
    regions: tuple[str, ...]
    search_impact: float | None = None  # by the query log, if there is one


class Impacts:
    """Keeps the term counts and impacts in a page's record up to date with its downloads."""

    def __init__(self, store: Store, config: Config, count: Callable[[str], None]) -> None:
        self.index = SearchIndex(store)
        self._hook = config.impact
        self._count = count
        self._errors = 0

    def lacks_terms(self, record: Record) -> bool:
        """Tell whether the query log needs the page's body, even if it has not changed."""
        log = self.index.log
        return log is not None and not log.covers(TermCounts.load(record.terms))

    def read(
        self, record: Record, verdict: Verdict, document: Document, detector: Detector
    ) -> tuple[str, bytes] | None:
        """Return the text and body that `note` will need, while the page is still parsed."""
        changed = verdict.status == "changed" and (self._hook or self.index.log)
        if verdict.status not in ("unavailable", "gone") and (changed or self.lacks_terms(record)):
            try:
                return detector.text(document), document.body if self._hook else b""
            except Exception:
                self._report(f"Could not read the text of {record.url}.")
        return None

    def note(
        self,
        key: int,
        page: Summary,
        record: Record,
        verdict: Verdict | None,
        content: tuple[str, bytes] | None,
    ) -> None:
        """Put a download's term counts and the impact of its change into `record` and `page`."""
        log, rankings = self.index.log, self.index.rankings
        old, impact = TermCounts.load(record.terms), None
        if log is None or not verdict:
            record.terms = b""
        if not (content and verdict):
            return
        (text, body), changed = content, verdict.status == "changed"
        if log:
            new = log.count(text)
            record.terms = new.dump()
            if changed and old and rankings:
                impact = rankings.impact(log, key, old, new)
        if changed and self._hook:
            size, regions = verdict.size, verdict.regions
            impact = self._ask(Change(record.url, body, text, size, regions, impact))
        if impact is not None:
            record.impacts = (*record.impacts, impact)[-KEPT_IMPACTS:]
            page.impact = fmean(record.impacts)

    def _ask(self, change: Change) -> float | None:
        assert self._hook
        try:
            if (answer := self._hook(change)) is None:
                return None
            if not 0 <= (impact := float(answer)) < math.inf:
                raise ValueError(f"return None or a number of 0 or more, not {answer!r}")
        except Exception:
            self._report(f"FRESHNESS_IMPACT failed on {change.url}, which keeps its weight.")
            return None
        return min(impact, _MOST_IMPACT)

    def _report(self, message: str) -> None:
        self._count("errors/impact")
        self._errors += 1
        if self._errors <= _LOGGED_ERRORS:
            logger.exception("%s", message)
