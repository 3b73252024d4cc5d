"""Changes to items, as old and new values."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from scrapy.utils.serialize import ScrapyJSONEncoder

from scrapy_freshness.changes.entries import Change, Kind
from scrapy_freshness.changes.log import Latest
from scrapy_freshness.detection.explanation import excerpt
from scrapy_freshness.report import words
from scrapy_freshness.terminal import printable

Record = dict[str, Any]

_KINDS: tuple[Kind, ...] = "changed", "removed", "added"
_MOST_FIELDS = 6
_VALUE_WIDTH, _ITEM_WIDTH = 60, 90
_ENCODER = ScrapyJSONEncoder()


class Difference(NamedTuple):
    field: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.field}: {self.old} -> {self.new}"


def record(change: Change) -> Record:
    """The change feed's record, in the types of JSON."""
    return {name: _plain(value) for name, value in change.record().items()}


def summary(record: Record) -> str:
    """Enough of the item to know it by: the first of the fields that are as they were."""
    fields = [
        f"{name}: {excerpt(_shown(value), [], _VALUE_WIDTH)}"
        for name, value in record["item"].items()
        if name not in record["before"] and value not in (None, "", [], record["url"])
    ]
    return excerpt(", ".join(fields).replace("\n", " "), [], _ITEM_WIDTH)


def differences(record: Record) -> list[Difference]:
    found = []
    for name, value in list(record["before"].items())[:_MOST_FIELDS]:
        old, new = _shown(value), _shown(record["item"].get(name))
        sides = excerpt(old, [new], _VALUE_WIDTH), excerpt(new, [old], _VALUE_WIDTH)
        found.append(Difference(excerpt(name.replace("\n", " "), [], _VALUE_WIDTH), *sides))
    return found


def lines(record: Record) -> list[str]:
    """The item, and below it what differs."""
    more = len(record["before"]) - _MOST_FIELDS
    rest = [f"and {words.count(more, 'more field')}"] * (more > 0)
    return [line for line in (summary(record), *map(str, differences(record)), *rest) if line]


def describe(latest: Latest, subject: str) -> str:
    if not latest.changes:
        return printable(f"No item of {subject} was added, changed or removed.")
    totals = ", ".join(f"{latest.counts[kind]:,} {kind}" for kind in _KINDS)
    text = [f"Items of {subject}: {totals}."]
    for kind in filter(latest.counts.get, _KINDS):
        changes = [change for change in latest.changes if change.event.kind == kind]
        text += ["", kind.capitalize()]
        for change in changes:
            text.append(f"  {words.moment(change.event.time)}  {change.event.version.url}".rstrip())
            text += (f"    {line}" for line in lines(record(change)))
        if more := latest.counts[kind] - len(changes):
            text.append(f"  and {more:,} more (see --limit)")
    return printable("\n".join(text))


def _shown(value: Any) -> str:
    """On one line, and in quotes if it is text."""
    return json.dumps(value, ensure_ascii=False)


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # it may have lone surrogates
    if isinstance(value, Mapping):
        return {_plain(str(name)): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_plain, value))
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    try:
        return _plain(_ENCODER.default(value))
    except TypeError:
        return _plain(str(value))
