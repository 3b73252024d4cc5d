"""Finds the table in a CSV file: its delimiter, its header and its rows."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from w3lib.encoding import read_bom

from scrapy_freshness.importance.sheets.columns import Columns, as_url, find_columns
from scrapy_freshness.errors import InputError

MOST_BYTES = 100 * 2**20

_TITLE_LINES = 50  # that may stand above the header
_DELIMITERS = ",;\t|"
_PACKED = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b"  # zip and xlsx, xls, gzip
_BLANKS = " \t\r\n\xa0\u2007\u200b\u200e\u200f\u202f\u3000\ufeff\x1a"


class Row(NamedTuple):
    line: int
    cells: list[str]  # at least as many as the header has


@dataclass(frozen=True)
class Table:
    delimiter: str
    header: list[str]
    columns: Columns
    rows: Iterator[Row]  # empty ones too


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    columns: Columns


def read_table(path: Path, encoding: str) -> Table:
    lines = io.StringIO(_read_text(path, encoding), newline=None).readlines()
    top = list(islice(((n, line) for n, line in enumerate(lines, 1) if line.strip()), _TITLE_LINES))
    if not top:
        raise InputError("it is empty")
    header = _find_header(top) or _implied_header(top[0][1])
    if header is None:
        raise InputError(
            f"line {top[0][0]}: no header names the columns. Write url,weight or query,count, or "
            "name a column of URLs and any of clicks, impressions, position and views"
        )
    return Table(header.delimiter, header.cells, header.columns, _rows(lines, header))


def _find_header(top: list[tuple[int, str]]) -> _Header | None:
    header = None
    for place, (number, line) in enumerate(top):
        delimiter = max(_DELIMITERS, key=lambda delimiter: len(_split(line, delimiter)))
        cells = _split(line, delimiter)
        below = next(filter(any, (_split(later, delimiter) for _, later in top[place + 1 :])), [])
        try:
            columns = None if _is_page(cells) else find_columns(cells, below)
        except ValueError as error:
            raise InputError(f"line {number}: {error}") from None
        if columns:
            header = _Header(number, delimiter, cells, columns)
            # A title such as "Top pages, by clicks" reads like a header, but is above no numbers.
            if any(cell[:1].isdigit() for cell in below):
                break
    return header


def _implied_header(line: str) -> _Header | None:
    """A URL and one number need no header."""
    for delimiter in reversed(_DELIMITERS):
        if len(cells := _split(line, delimiter)) == 2 and _is_page(cells):
            return _Header(0, delimiter, ["url", "weight"], {"url": 0, "weight": 1})
    return None


def _read_text(path: Path, encoding: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"it is larger than {MOST_BYTES >> 20} MB: keep the rows that weigh most")
    if data.startswith(_PACKED):
        raise InputError("it is a workbook or an archive: unpack it, or save the sheet as CSV")
    try:
        return data.decode(read_bom(data)[0] or encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line} is not in {error.encoding}. Save the file as CSV UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding gb18030"
        ) from None


def _is_page(cells: list[str]) -> bool:
    return len(cells) > 1 and bool(as_url(cells[0])) and cells[1][:1].isdigit()


def _split(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        cells = csv.reader([line.strip("\ufeff\n")], delimiter=delimiter, skipinitialspace=True)
        return [cell.strip(_BLANKS) for cell in next(cells)]
    return []


def _rows(lines: list[str], found: _Header) -> Iterator[Row]:
    above, delimiter, header = found.line, found.delimiter, found.cells
    trimmed = (line.strip(" \n\ufeff") + "\n" for line in islice(lines, above, None))
    reader = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = max(column for column, name in enumerate(header, 1) if name)
    subject, line = found.columns.get("url", found.columns.get("query", 0)), above + 1
    try:
        for row in reader:
            cells = [cell.strip(_BLANKS) for cell in row]
            cells += [""] * (len(header) - len(cells))
            # Comments hold anything, and Google Analytics labels its totals past the last column.
            if any(cells[width:]) and cells[subject] and not cells[0].startswith("#"):
                raise InputError(
                    f"line {line} has more fields than the header's {width}. "
                    f"Put quotes around a field that holds {delimiter!r}"
                )
            if cells[:width] != header[:width]:
                yield Row(line, cells)
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} has a stray quote or too long a field ({error})") from None
