"""Tells which requests are for pages of one list, and in what order those stand.

Each function takes a request as one text: its URL, and its body on a second line.
"""

import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

FIRST = -1
"""The position of a first page whose request names none."""

_PAGE = r"\w*(?<!per)(?<!per_)page(?:d|_?(?:num(?:ber)?|no|nr|index))?|pg"
_OFFSET = r"\w*offset|start_?(?:row|index|at)?|skip|from"
_CURSOR = r"\w*cursor|after|before|\w*token"
_POSITION = re.compile(
    rf'(?:[?&;\n]|(")\b)(?:({_PAGE})|({_OFFSET})|{_CURSOR})(?(1)": ?"?|=)([^&#",}}\n]*)'
    r"|/(?:page|seite|pagina)[-_/]?(\d+)(?:\.\w+)?/?",
    re.IGNORECASE,
)
_TAIL = re.compile(r"(?:/(?:index(?:\.\w+)?)?)?[?&]?(?:#.*)?$")
_NUMBER = re.compile(r"\d+")
_SECOND = re.compile(r"(?:[-_/]|[?&]p=)2(?=(?:\.\w+|/)?$)")
_PIECE = re.compile(r"""[^\s/?&=:,"'{}\[\];#]+(?:=+(?![^&"\s]))?""")
_MOST_DIGITS = 7  # of a page number or an offset. A longer number is an id or a time
_LONGEST_MARKER = 512
_MOST_SERIES_NUMBERS = 3


class Place(NamedTuple):
    """Where a page stands in a paginated list."""

    list_id: int
    position: int
    marker: str = ""  # the piece of its request that says so


class Number(NamedTuple):
    """A page number or an offset that a request names as one."""

    value: int
    is_offset: bool

    def is_next_to(self, other: "Number") -> bool:
        step = abs(self.value - other.value)
        return step > 0 if self.is_offset else step == 1


@lru_cache(64)  # since a page's own request is compared with each that it yields
def number_in(text: str) -> Number | None:
    for found in _POSITION.finditer(text):
        digits = found[5] or ((found[2] or found[3]) and found[4]) or ""
        if digits.isdecimal() and len(digits) <= _MOST_DIGITS:
            return Number(int(digits), bool(found[3]))
    return None


def names_position(text: str) -> bool:
    return bool(_POSITION.search(text))


def own_place(text: str) -> Place:
    """The place of a page that continues no other, if it is a page of a list."""
    list_id, number = zlib.crc32(_without_position(text).encode()) or 1, number_in(text)
    return Place(list_id, number.value, str(number.value)) if number else Place(list_id, FIRST)


def place_after(text: str, previous: str, place: Place | None, *, is_only: bool) -> Place | None:
    """The place of a request that a page has yielded, if it continues that page's list.

    The page was asked for by `previous`, and has the `place` unless it is the first. `is_only` says
    that it has yielded rows, and no other request.
    """
    if text == previous:
        return None
    is_named = names_position(text) and _is_same_list(text, previous)
    if not (is_named or is_only or _has_next_number(text, previous)):
        return None
    list_id, position, _ = place or own_place(previous)
    if is_named and (number := number_in(text)):
        return Place(list_id, number.value, str(number.value))
    pieces = set(_PIECE.findall(text)).difference(_PIECE.findall(previous))
    return Place(list_id, position + 1, max(sorted(pieces), key=len, default="")[:_LONGEST_MARKER])


def is_cursor(url: str, marker: str, previous_marker: str) -> bool:
    """Whether a list's page goes by something else than a page number or a named offset."""
    return not (number_in(url) or _has_next_number(marker, previous_marker))


def with_marker(text: str, marker: str, other: str) -> Iterator[str]:
    """The texts that may ask for the page with the `other` marker, given one that has `marker`."""
    if marker and other:
        for found in re.finditer(rf"(?<!\d){re.escape(marker)}(?!\d)", text):
            yield text[: found.start()] + other + text[found.end() :]


def in_series(callback_name: str, url: str) -> tuple[int, float]:
    """The numbered or dated series that a URL may belong to, and its order there. Else zeros."""
    start = len("/".join(url.split("/", 3)[:3]))
    numbers = _NUMBER.findall(url, start)
    if not numbers:
        return 0, 0.0
    if len(numbers[-1]) == 4 and len(numbers[0]) <= 2:  # a date that ends with its year
        numbers.reverse()
    order = 0.0
    for number in numbers[-_MOST_SERIES_NUMBERS:]:
        order = order * 10_000 + int(number[-9:])
    shape = f"{callback_name} {url[:start]}{_NUMBER.sub('', url[start:])}"
    return zlib.crc32(shape.encode(errors="replace")) or 1, order


def _is_same_list(text: str, previous: str) -> bool:
    """Whether two requests differ only in a position, and in a page size that the first lacks."""
    new, old = _without_position(text), _without_position(previous)
    if new == old:
        return True
    (path, rest), (old_path, old_rest) = _split(new), _split(old)
    pieces, old_pieces = set(_PIECE.findall(rest)), set(_PIECE.findall(old_rest))
    added, number = pieces - old_pieces, number_in(text)
    is_size = len(added) <= 2 and any(map(str.isdecimal, added)) and number and number.value > 1
    return path == old_path and old_pieces <= pieces and bool(is_size or not added)


def _has_next_number(text: str, previous: str) -> bool:
    """A number without a name counts only when it is the next one."""
    if not 0 <= len(text) - len(previous) <= len("?p=2/"):
        return False
    if _TAIL.sub("", _SECOND.sub("", text)) == _TAIL.sub("", previous):
        return bool(_SECOND.search(text))
    numbers = zip(_NUMBER.findall(text), _NUMBER.findall(previous), strict=False)
    steps = [int(new[-18:]) - int(old[-18:]) for new, old in numbers if new != old]
    return steps == [1] and _NUMBER.sub("", text) == _NUMBER.sub("", previous)


def _split(text: str) -> tuple[str, str]:
    path, _, rest = text.replace("\n", "&", 1).partition("&")
    return _TAIL.sub("", path), rest


def _without_position(text: str) -> str:
    return _TAIL.sub("", _POSITION.sub("", text).replace("?", "&"))
