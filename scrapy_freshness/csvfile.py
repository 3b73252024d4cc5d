"""Finds the table in a CSV file as people save it: its delimiter, its header and its rows."""

import csv
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice, tee
from pathlib import Path
from typing import NamedTuple

from w3lib.encoding import read_bom

from scrapy_freshness.errors import InputError

DELIMITERS = ",;\t|"

_LONGEST_LINE = 65_536
_TITLE_LINES = 50  # that may stand above the header
_PACKED = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b"  # zip and xlsx, xls, gzip
_BLANKS = " \t\r\n\xa0\u2007\u200b\u200e\u200f\u202f\u3000\ufeff\x1a"


class CsvRow(NamedTuple):
    line: int
    cells: list[str]  # at least as many as the header has


class CsvHeader(NamedTuple):
    line: int  # 0 if the file has none
    delimiter: str
    cells: list[str]
    columns: dict[str, int]  # by what they hold

    @property
    def subject(self) -> int:
        """The column that says what a row is about, which is the first of `columns`."""
        return next(iter(self.columns.values()))


class CsvFile:
    """The lines of a file. Find its `header` first, and then read its `rows` once."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, ahead = tee(lines)
        filled = ((number, line) for number, line in enumerate(ahead, 1) if line.strip())
        self.top = list(islice(filled, _TITLE_LINES))
        """The first lines that are not blank, with their numbers."""
        if not self.top:
            raise InputError("it is empty")

    def header(self, columns: Callable[[list[str], list[str]], dict[str, int]]) -> CsvHeader | None:
        """Find the header among the first lines.

        `columns` is given the cells of a line and of the next. If the line is a header, it returns
        the index of each column that it knows. Otherwise it returns an empty dict.
        """
        header = None
        for place, (number, line) in enumerate(self.top):
            delimiter = max(DELIMITERS, key=lambda delimiter: len(split(line, delimiter)))
            cells, later = split(line, delimiter), self.top[place + 1 :]
            below = next(filter(any, (split(text, delimiter) for _, text in later)), [])
            try:
                found = columns(cells, below)
            except ValueError as error:
                raise InputError(f"line {number}: {error}") from None
            if found and not (header and header.cells == cells):
                header = CsvHeader(number, delimiter, cells, found)
                # A title like "Top pages, by clicks" reads like a header, but is above no number.
                if any(cell[:1].isdigit() for cell in below):
                    break
        return header

    def rows(self, header: CsvHeader) -> Iterator[CsvRow]:
        """Yield the rows below the header, empty ones too. Repeats of the header are left out."""
        above, delimiter, names, _ = header
        lines = islice(self._lines, above, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        width = max(column for column, name in enumerate(names, 1) if name)
        subject, line = header.subject, above + 1
        try:
            for row in reader:
                cells = [cell.strip(_BLANKS) for cell in row] + [""] * (len(names) - len(row))
                # Comments hold anything, and Google Analytics labels totals past the last column.
                if any(cells[width:]) and cells[subject] and not cells[0].startswith("#"):
                    raise InputError(
                        f"line {line} has more fields than the header's {width}. "
                        f"Put quotes around a field that holds {delimiter!r}"
                    )
                if cells[:width] != names[:width]:
                    yield CsvRow(line, cells)
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"line {line} has a stray quote ({error})") from None


@contextmanager
def open_csv(
    path: Path, most_megabytes: int, encoding: str = "utf-8", errors: str = "strict"
) -> Iterator[CsvFile]:
    """Open a plain or .gz file. An `InputError` raised in the block gets the file's name."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            buffer = io.BufferedReader(file)
            if (start := buffer.peek(4)).startswith(_PACKED):
                raise InputError("it is a workbook or an archive: unpack it, or save it as CSV")
            try:
                text = io.TextIOWrapper(buffer, read_bom(start)[0] or encoding, errors)
            except LookupError:
                raise InputError(f"--encoding {encoding} is not a known text encoding") from None
            with closing(text):
                yield CsvFile(_lines(text, most_megabytes))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def split(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line, or none if it is not valid CSV."""
    with suppress(csv.Error):
        cells = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        return [cell.strip(_BLANKS) for cell in next(cells)]
    return []


def _lines(text: io.TextIOWrapper, most_megabytes: int) -> Iterator[str]:
    """Yield the lines, and refuse a file that is too large or in another encoding."""
    number = size = 0
    try:
        while line := text.readline(_LONGEST_LINE + 1):
            number, size = number + 1, size + len(line)
            if len(line) > _LONGEST_LINE:
                raise InputError(f"line {number} is longer than {_LONGEST_LINE:,} characters")
            if size > most_megabytes << 20:
                raise InputError(f"it is larger than {most_megabytes:,} MB: keep fewer rows")
            yield line.strip(" \n\ufeff") + "\n"
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {number} is not in {error.encoding}. Save the file as CSV UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding gb18030"
        ) from None
