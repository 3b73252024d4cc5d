"""Recognises a field whose value is the time of the scrape, and so says nothing about its page."""

import re
import time
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime
from functools import lru_cache

from scrapy_freshness.units import DAY, HOUR, MINUTE

_TELLING_NAME = re.compile(
    r"scrap|crawl|fetch|retriev|collect|extract|download|ingest|snapshot|today|(?<![a-z])"
    r"(seen|visited|checked|observed|run|now)(?![a-z])",
    re.IGNORECASE,
)
_LIKE_A_TIME = re.compile(r"\d{4}[-/.]?\d\d[-/.]?\d\d|\d\d[-/.]\d\d[-/.]\d{4}|\d{10}")
_PARTS = re.compile(r"(\d\d)[-/.](\d\d)[-/.](\d{4})")
_LEAST_STAMP = 1e9
_LONGEST_TEXT = 40
_CALLBACK_SECONDS = 2 * MINUTE  # for which an item may be under way to its last follow-up


class ScrapeTimes:
    """A precise time is the scrape's when it is now. A rough one needs a name that says so.

    A value that the response's body contains is the page's, whatever its name.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._started = {each: each() for each in (clock, time.time)}

    def __call__(self, name: object, value: object, body: bytes = b"") -> bool:
        return self._is_now(name, value) and not (body and _text(value).encode() in body)

    def _is_now(self, name: object, value: object) -> bool:
        if isinstance(value, str):
            if len(value) > _LONGEST_TEXT or not _LIKE_A_TIME.match(value):
                return False
        elif not (
            value >= _LEAST_STAMP if isinstance(value, int | float) else isinstance(value, date)
        ):
            return False
        is_named = isinstance(name, str) and _is_telling(name)
        for moment in _readings(value):
            for clock, started in self._started.items():
                now = clock()
                if is_named and started - DAY - 14 * HOUR <= moment <= now + 14 * HOUR:
                    return True
                if -_CALLBACK_SECONDS <= moment - now <= 1 or -MINUTE <= moment - started <= 1:
                    return True
        return False


def _text(value: object) -> str:
    """A time as a page would spell it, to the second."""
    return value.isoformat()[:19] if isinstance(value, date) else str(value)


@lru_cache(maxsize=1024)
def _is_telling(name: str) -> bool:
    return bool(_TELLING_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name)))


def _readings(value: object) -> Iterator[float]:
    """The Unix times that a value may stand for."""
    try:
        if isinstance(value, str):
            yield from _read_text(value)
        elif isinstance(value, datetime):
            yield from (value.timestamp(), value.replace(tzinfo=value.tzinfo or UTC).timestamp())
        elif isinstance(value, date):
            yield datetime(value.year, value.month, value.day, tzinfo=UTC).timestamp()
        elif isinstance(value, int | float):
            yield from (value / unit for unit in (1, 1e3, 1e6, 1e9))
    except (ValueError, OverflowError, OSError):
        return


def _read_text(text: str) -> Iterator[float]:
    if parts := _PARTS.match(text):
        first, second, year = parts.groups()
        for month, day in (first, second), (second, first):
            yield from _readings(f"{year}-{month}-{day}{text[parts.end() :]}")
    elif re.fullmatch(r"\d{10,}(\.\d+)?", text):
        yield from _readings(float(text))
    else:
        day = re.sub("[/.]", "-", text[:10])
        yield from _readings(datetime.fromisoformat(day + text[10:].replace(" UTC", "Z")))
