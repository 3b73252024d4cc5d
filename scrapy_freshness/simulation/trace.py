"""When a site's pages were created, changed and deleted, and the CSV file that records it."""

import csv
import gzip
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from scrapy_freshness.errors import InputError
from scrapy_freshness.hints.dates import parse_date

MAX_LINES = 5_000_000
MAX_LINE_LENGTH = 65_536

_TITLE_LINES = 20  # that may stand above the header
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
    name: str
    pages: Sequence[Life]
    start: float
    end: float


def read_trace(path: Path) -> Trace:
    events: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # A URL is only a name here, so it does no harm if its bytes are in another encoding.
        with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as file:
            for url, time, event in _rows(file):
                events[url].append((time, event))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not events:
        raise InputError(f"{path} has no events below its header")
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


def _rows(file: TextIO) -> Iterator[tuple[str, float, int]]:
    lines = _lines(file)
    above, delimiter, header = _header(lines)
    columns = [header.index(name) for name in ("url", "time", "event") if name in header]
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith("#") and _names(row) != header:
                if len(cells) <= max(columns) or any(cells[len(header) :]):
                    raise ValueError(
                        f"it has {len(cells)} fields and the header has {len(header)}. "
                        f"Put quotes around a field that holds {delimiter!r}"
                    )
                yield _event(*(cells[column] for column in columns))
            line = above + rows.line_num + 1
    except (ValueError, csv.Error) as error:
        raise InputError(f"line {line}: {error}") from None


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"line {number} is longer than {MAX_LINE_LENGTH:,} characters")
        if number > MAX_LINES:
            raise InputError(f"it has more than {MAX_LINES:,} lines: keep a sample of the pages")
        yield line.rstrip(" \n") + "\n"


def _header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the columns' names."""
    for number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            if "url" in names and "time" in names:
                return number, delimiter, names
    raise InputError(
        "line 1: expected the header url,time,event. A trace is a CSV file in UTF-8, "
        "and the name of a gzipped one ends in .gz"
    )


def _names(row: list[str]) -> list[str]:
    return [cell.lstrip("#\ufeff").strip().lower() for cell in row]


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
