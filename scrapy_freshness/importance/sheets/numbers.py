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
    """The decimal mark that these cells show, if they agree on one."""
    marks = set()
    for cell in cells:
        if not cell.isdigit() and len(possible := _marks(_clean(cell))) == 1:
            marks.update(possible)
    return marks.pop() if len(marks) == 1 else None


def parse_number(cell: str, mark: str | None, *, whole: bool = False) -> float:
    """`mark` decides between two readings, or else that the number is `whole`."""
    if cell.isascii() and cell.isdigit():
        return _checked(float(cell))
    text = _clean(cell)
    marks = _marks(text) if any(map(str.isdigit, text)) else []
    if not marks:
        raise ValueError("is not a number of 0 or more")
    if not (two_ways := _TWO_WAYS.fullmatch(text)):
        mark = marks[0]
    elif mark is None and whole:
        mark = _OTHER[two_ways[1]]
    elif mark is None:
        raise ValueError("can be read in two ways: pass --decimal . or --decimal ,")
    number = float(text.rstrip("%").replace(_OTHER[mark], "").replace(mark, "."))
    return _checked(number / 100 if text.endswith("%") else number)


def _clean(cell: str) -> str:
    return _SPACING.sub("", unicodedata.normalize("NFKC", cell))


def _marks(text: str) -> list[str]:
    return [mark for mark, form in _FORMS.items() if form.fullmatch(text)]


def _checked(number: float) -> float:
    if number > MOST:
        raise ValueError(f"is larger than {MOST:g}")
    return number
