"""Turns a table's rows into page weights or a query log."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.csvfile import CsvHeader, CsvRow, open_csv
from scrapy_freshness.errors import InputError
from scrapy_freshness.importance.sheets.columns import as_url, find_header
from scrapy_freshness.importance.sheets.numbers import decimal_mark, parse_number
from scrapy_freshness.importance.traffic import traffic_weights

MOST_MEGABYTES = 100

# What analytics tools put in place of a page or a query
_UNKNOWN = re.compile(r"(\((not set|not provided|none|other)\))?", re.IGNORECASE)
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|others|gesamt\w*|summe|[总合總][计計]):?", re.IGNORECASE
)
_NO_FIGURE = frozenset({"", "-", "--", "–", "—", "n/a", "na", "null"})


@dataclass(frozen=True)
class PageWeights:
    """A file's weights or traffic, with one entry for each row. A URL may be only a path."""

    kind: Literal["weights", "traffic"]
    lines: list[int]
    urls: list[str]
    weights: NDArray[np.float64]
    skipped: int  # totals and notes


@dataclass(frozen=True)
class Queries:
    """A file's queries, each with its number of searches."""

    counts: dict[str, float]
    rows: int
    skipped: int


def read_file(
    path: Path, encoding: str = "utf-8", decimal: str | None = None
) -> PageWeights | Queries:
    """Read a file of the kind that its header tells. A bad row raises `InputError`."""
    with open_csv(path, MOST_MEGABYTES, encoding) as file:
        header = find_header(file)
        pick = _query_rows if "query" in header.columns else _page_rows
        rows, skipped = pick(header, file.rows(header))
        if not rows:
            raise InputError("it has no rows with a page or a query below its header")
        figures = _figures(header, rows, decimal)
        if "weight" not in figures and not any(column.any() for column in figures.values()):
            raise InputError("every number in it is 0")
    lines, subjects = [row.line for row in rows], [row.cells[header.subject] for row in rows]
    if "count" in figures:
        return _queries(subjects, figures["count"].tolist(), skipped)
    if "weight" in figures:
        return PageWeights("weights", lines, subjects, figures["weight"], skipped)
    # With positions alone, every page counts as shown equally often.
    impressions = figures.get("impressions", np.full(len(rows), float("clicks" not in figures)))
    zeros = np.zeros(len(rows))
    weights = traffic_weights(
        figures.get("clicks", zeros), impressions, figures.get("position", zeros)
    )
    return PageWeights("traffic", lines, subjects, weights, skipped)


def _queries(queries: list[str], counts: list[float], skipped: int) -> Queries:
    merged: defaultdict[str, float] = defaultdict(float)
    half, totals = sum(counts) / 2, 0
    for query, count in zip(queries, counts, strict=True):
        # People search for "total" too, but not just as often as for everything else together.
        if math.isclose(count, half) and _TOTAL.fullmatch(query):
            totals += 1
        else:
            merged[" ".join(query.split())] += count
    return Queries(dict(merged), len(queries) - totals, skipped + totals)


def _page_rows(header: CsvHeader, table: Iterator[CsvRow]) -> tuple[list[CsvRow], int]:
    """Return the rows that are about a page, and the number of the others."""
    subject, figures = header.subject, set(header.columns.values()) - {header.subject}
    rows: list[CsvRow] = []
    skipped, after_gap = 0, False
    for row in table:
        cells, name = row.cells, row.cells[subject]
        if not any(cells) or cells[0].startswith("#"):
            after_gap = True
            continue
        if url := as_url(name):
            cells[subject] = url
            rows.append(row)
        elif any(char.isdigit() for column in figures for char in cells[column]):
            if not (_UNKNOWN.fullmatch(name) or _TOTAL.fullmatch(name)):
                raise InputError(f"line {row.line}: {name[:60]!r} is not a URL or a path")
            skipped += 1
        elif rows and after_gap and sum(map(bool, cells)) > 1:
            # Google Analytics adds further tables, such as views by day.
            return rows, skipped + 1 + sum(any(later.cells) for later in table)
        else:
            skipped += 1
        after_gap = False
    return rows, skipped


def _query_rows(header: CsvHeader, table: Iterator[CsvRow]) -> tuple[list[CsvRow], int]:
    """Return the rows that hold a query, and the number of the others.

    A query may start with # or read like a note, so only a row without a count can be a note.
    """
    rows: list[CsvRow] = []
    skipped, after_gap = 0, False
    for row in table:
        query, count = row.cells[header.subject], row.cells[header.columns["count"]]
        is_note = not count and (after_gap or query.startswith("#"))
        if is_note or _UNKNOWN.fullmatch(query):
            skipped += any(row.cells)
        else:
            rows.append(row)
        after_gap = not any(row.cells)
    return rows, skipped


def _figures(
    header: CsvHeader, rows: list[CsvRow], decimal: str | None
) -> dict[str, NDArray[np.float64]]:
    """Parse each column of numbers, with the decimal mark that it or else the file shows."""
    texts = {
        role: [row.cells[column] for row in rows]
        for role, column in header.columns.items()
        if role not in ("url", "query")
    }
    of_file = decimal_mark(chain.from_iterable(texts.values()))
    figures: dict[str, NDArray[np.float64]] = {}
    for role, cells in texts.items():
        mark, whole = decimal or decimal_mark(cells) or of_file, role not in ("weight", "position")
        if mark is None and not whole and header.delimiter == "," and "," not in "".join(cells):
            mark = "."
        figures[role] = np.zeros(len(rows))
        for place, cell in enumerate(cells):
            # Traffic reports leave a cell blank for none. A weight or a count must be given.
            if role in ("weight", "count") or cell.lower() not in _NO_FIGURE:
                try:
                    figures[role][place] = parse_number(cell, mark, whole=whole)
                except ValueError as error:
                    column = header.cells[header.columns[role]]
                    where = f"line {rows[place].line}: {cell[:40]!r} under {column[:40]!r}"
                    raise InputError(f"{where} {error}") from None
    return figures
