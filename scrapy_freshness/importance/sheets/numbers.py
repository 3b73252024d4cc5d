"""Numbers as each country writes them. Only a number like 1.234 can be read in two ways."""

import re
import unicodedata
from collections.abc import Iterable

MOST = 1e12

_SPACING = re.compile(r"(?<=\d)[ '’_](?=\d{3}(?!\d))|^['+]| (?=%)")
_TWO_WAYS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}%?", re.ASCII)
_OTHER = {".": ",", ",": "."}
_FORMS = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{2}})*(?:[{group}]\d{{3}})+)"
        rf"(?:[{mark}]\d*)?(?<=[\d{mark}])(?:[eE][-+]?\d{{1,3}})?%?",
        re.ASCII,
    )
    for mark, group in _OTHER.items()
}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark that cells show, if they agree on one."""
    marks = set()
    for cell in cells:
        if not cell.isdigit() and len(possible := _marks(_clean(cell))) == 1:
            marks.update(possible)
    return marks.pop() if len(marks) == 1 else None


def parse_number(cell: str, mark: str | None, *, whole: bool = False) -> float:
    """Read a number from 0 to `MOST`, or raise `ValueError`.

    If it has two readings, the decimal `mark` decides, or else that the number is `whole`.
    """
    number = float(cell) if cell.isascii() and cell.isdigit() else _parse(cell, mark, whole)
    if number > MOST:
        raise ValueError(f"is larger than {MOST:g}")
    return number


def _parse(cell: str, mark: str | None, whole: bool) -> float:
    text = _clean(cell)
    if not (any(map(str.isdigit, text)) and (marks := _marks(text))):
        raise ValueError("is not a number of 0 or more")
    if not (two_ways := _TWO_WAYS.fullmatch(text)):
        mark = marks[0]
    elif mark is None and whole:
        mark = _OTHER[two_ways[1]]
    elif mark is None:
        raise ValueError("can be read in two ways: pass --decimal . or --decimal ,")
    number = float(text.rstrip("%").replace(_OTHER[mark], "").replace(mark, "."))
    return number / 100 if text.endswith("%") else number


def _clean(cell: str) -> str:
    return _SPACING.sub("", unicodedata.normalize("NFKC", cell))


def _marks(text: str) -> list[str]:
    return [mark for mark, form in _FORMS.items() if form.fullmatch(text)]
