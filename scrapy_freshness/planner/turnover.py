"""Tells which lost URLs have only turned over: a new URL differs in a date, a stamp or a cursor."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scrapy_freshness.units import DAY

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_GAP = r"(?:[-/._]|%2F)"
_DATE = re.compile(
    rf"(?<!\d)(?:{_YEAR}(?:{_GAP}{_MONTH}{_GAP}{_DAY}|(?:0[1-9]|1[0-2])[0-3]\d)"
    rf"(?:(?:[T+_]|%20)\d\d(?:(?::|%3A|\.)?\d\d+)*)?"
    rf"|{_DAY}{_GAP}{_DAY}{_GAP}{_YEAR})(?!\d)",
    re.IGNORECASE,
)
_UNIX_TIME = re.compile(r"(?<![\d.])(\d{10})(?:\d{3}|\.\d+)?(?!\d)")
_PIECE = re.compile(r"(?<=[/=])[^/?&=;#]+")
_DIGIT = re.compile(r"\d")
_NEAR = 400 * DAY  # a number that is further from now is no time
_FEWEST_SHARING = 3


class PageUrl(NamedTuple):
    url: str
    callback_name: str
    is_list: bool


def turned_over(lost: Sequence[PageUrl], new: Sequence[PageUrl], now: float) -> list[bool]:
    """For each lost address, whether one of the `new` ones has taken its place, one for one.

    Two match if they are equal but for their times, and for values that the other side lacks and
    that name no page: one that several URLs share, or one in a list's query.
    """
    sides = [[each._replace(url=_without_times(each.url, now)) for each in s] for s in (lost, new)]
    before, after = (Counter(p for each in side for p in {*_pieces(each.url)}) for side in sides)
    successors, found = Counter(_shape(each, after, before) for each in sides[1]), []
    for each in sides[0]:
        found.append(successors[shape := _shape(each, before, after)] > 0)
        successors[shape] -= 1
    return found


def _without_times(url: str, now: float) -> str:
    url = _UNIX_TIME.sub(lambda found: "@" if abs(int(found[1]) - now) < _NEAR else found[0], url)
    return _DATE.sub("@", url)


def _pieces(url: str) -> list[str]:
    return _PIECE.findall(url, _path_start(url))


def _path_start(url: str) -> int:
    return len("/".join(url.split("/", 3)[:3]))


def _shape(address: PageUrl, own: Counter[str], other: Counter[str]) -> tuple[str, str]:
    """An address without the pieces that have turned over. The counters have each side's pieces."""
    url, start = address.url, _path_start(address.url)

    def mask(found: re.Match[str]) -> str:
        piece, is_value = found[0], found.string[found.start() - 1] == "="
        is_stamp = own[piece] >= _FEWEST_SHARING and _DIGIT.search(piece)
        return "@" if piece not in other and (is_stamp or (is_value and address.is_list)) else piece

    return url[:start] + _PIECE.sub(mask, url[start:]), address.callback_name
