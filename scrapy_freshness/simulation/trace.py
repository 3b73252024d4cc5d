"""When a site's pages were created, changed and deleted, and the CSV file that records it."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from scrapy_freshness.csvfile import open_csv
from scrapy_freshness.errors import InputError
from scrapy_freshness.hints.dates import parse_date

MAX_LINES = 5_000_000

_MOST_MEGABYTES = 2000
_COLUMNS = ["url", "time", "event"]
_SECONDS = re.compile(r"\d{1,11}(?:\.\d+)?", re.ASCII)
# In the order that they take within one second. The add-on's own statuses are accepted too.
_CREATED, _UNCHANGED, _CHANGED, _DELETED = range(4)
_EVENTS = {
    **dict.fromkeys(["created", "new"], _CREATED),
    **dict.fromkeys(["changed", "modified", "updated"], _CHANGED),
    **dict.fromkeys(["deleted", "gone"], _DELETED),
    "unchanged": _UNCHANGED,
}


class Life(NamedTuple):
    """One page's events, in Unix time."""

    url: str
    created: float  # minus infinity if it is older than the trace
    changes: Sequence[float]  # in order, with its deletion
    deleted: float = math.inf


@dataclass(frozen=True)
class Trace:
    """The pages of a site, with their events from `start` to `end`."""

    name: str
    pages: Sequence[Life]
    start: float
    end: float


def read_trace(path: Path) -> Trace:
    """Read a CSV file of url, time and event. A bad row raises `InputError` with its line."""
    events: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
    # A URL is only a name here, so it does no harm if its bytes are in another encoding.
    with open_csv(path, _MOST_MEGABYTES, errors="backslashreplace") as file:
        if not (header := file.header(_columns)):
            raise InputError(f"line {file.top[0][0]}: expected the header url,time,event")
        for line, cells in file.rows(header):
            if line > MAX_LINES:
                raise InputError(f"it has more than {MAX_LINES:,} lines: keep a sample of pages")
            if any(cells) and not cells[0].startswith("#"):
                try:
                    url, time, event = _event(*(cells[at] for at in header.columns.values()))
                except ValueError as error:
                    raise InputError(f"line {line}: {error}") from None
                events[url].append((time, event))
        if not events:
            raise InputError("it has no events below its header")
    times = [time for history in events.values() for time, _ in history]
    pages = [_life(url, sorted(set(history))) for url, history in sorted(events.items())]
    return Trace(path.name, pages, min(times), max(times))


def _life(url: str, history: list[tuple[float, int]]) -> Life:
    created = history[0][0] if history[0][1] == _CREATED else -math.inf
    changes = [time for time, event in history if event != _UNCHANGED and time > created]
    time, last = history[-1]
    # A page that is deleted and created at one moment was replaced, unless that is its only moment.
    replaced = (time, _CREATED) in history and time > created
    return Life(url, created, changes, time if last == _DELETED and not replaced else math.inf)


def _columns(cells: list[str], below: list[str]) -> dict[str, int]:
    names = [cell.lstrip("# ").lower() for cell in cells]
    found = {name: names.index(name) for name in _COLUMNS if name in names}
    return found if "url" in found and "time" in found else {}


def _event(url: str, time: str, event: str = "changed") -> tuple[str, float, int]:
    if not url:
        raise ValueError("the url is empty")
    if event.lower() not in _EVENTS:
        raise ValueError(f"{event[:40]!r} is not an event: write created, changed or deleted")
    return url, _time(time), _EVENTS[event.lower()]


@lru_cache(maxsize=1024)
def _time(text: str) -> float:
    seconds = float(text) if _SECONDS.fullmatch(text) else parse_date(text)
    if seconds is None:
        raise ValueError(
            f"{text[:40]!r} is not a time, or could be two: write Unix seconds, "
            "or an ISO date such as 2026-03-01T08:30:00Z"
        )
    return seconds
