"""Changes to items, as old and new values."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scrapy.utils.serialize import ScrapyJSONEncoder

from scrapy_freshness.changes.entries import ItemChange, Kind
from scrapy_freshness.changes.held import CAUSES, Cause
from scrapy_freshness.changes.log import Latest
from scrapy_freshness.detection.explanation import excerpt
from scrapy_freshness.report import words
from scrapy_freshness.terminal import printable

FeedRecord = dict[str, Any]

_KINDS: tuple[Kind, ...] = "changed", "removed", "added"
_MOST_FIELDS = 6
_VALUE_WIDTH, _ITEM_WIDTH = 60, 90
_ENCODER = ScrapyJSONEncoder()


def record(change: ItemChange) -> FeedRecord:
    """Return the change feed's record of a change, in the types of JSON."""
    return {name: _plain(value) for name, value in change.record().items()}


def summary(record: FeedRecord) -> str:
    """Name a record's item in one line, by the first of its unchanged fields."""
    fields = [
        f"{name}: {excerpt(_shown(value), [], _VALUE_WIDTH)}"
        for name, value in record["item"].items()
        if name not in record["before"] and value not in (None, "", [], record["url"])
    ]
    return excerpt(", ".join(fields).replace("\n", " "), [], _ITEM_WIDTH)


def differences(record: FeedRecord) -> Iterator[tuple[str, str, str]]:
    """Yield the name, old value and new value of a record's first changed fields, shortened."""
    for name, value in list(record["before"].items())[:_MOST_FIELDS]:
        old, new = _shown(value), _shown(record["item"].get(name))
        sides = excerpt(old, [new], _VALUE_WIDTH), excerpt(new, [old], _VALUE_WIDTH)
        yield excerpt(name.replace("\n", " "), [], _VALUE_WIDTH), *sides


def lines(record: FeedRecord) -> list[str]:
    """Return a line that names a record's item, and one for each of its changed fields."""
    changed = [f"{name}: {old} -> {new}" for name, old, new in differences(record)]
    if (more := len(record["before"]) - _MOST_FIELDS) > 0:
        changed.append(f"and {words.count(more, 'more field')}")
    return list(filter(None, [summary(record), *changed]))


def describe(latest: Latest, subject: str) -> str:
    """List changes by kind, for a terminal. `subject` says whose items they are."""
    if not latest.changes:
        return printable(f"No item of {subject} was added, changed or removed.")
    totals = ", ".join(f"{latest.counts[kind]:,} {kind}" for kind in _KINDS)
    text = [f"Items of {subject}: {totals}."]
    for kind in filter(latest.counts.get, _KINDS):
        changes = [change for change in latest.changes if change.event.kind == kind]
        text += ["", kind.capitalize(), *_listed(changes, latest.counts[kind])]
    return printable("\n".join(text))


def describe_held(held: Sequence[tuple[ItemChange, Cause]], limit: int | None) -> str:
    """List the records that are held back, by kind and cause, with at most `limit` of each."""
    groups = defaultdict[tuple[Kind | None, Cause], list[ItemChange]](list)
    for change, cause in held:
        groups[change.event.kind, cause].append(change)
    sections = (
        [f"Held back: {held_group(len(changes), *group)}", *_listed(changes[:limit], len(changes))]
        for group, changes in groups.items()
    )
    return printable("\n\n".join(map("\n".join, sections)))


def held_group(count: int, kind: Kind | None, cause: Cause) -> str:
    return f"{count:,} {kind}, because {CAUSES[cause]}"


def _listed(changes: Sequence[ItemChange], total: int) -> Iterator[str]:
    for change in changes:
        yield f"  {words.moment(change.event.time)}  {change.event.version.url}".rstrip()
        yield from (f"    {line}" for line in lines(record(change)))
    yield from words.more(total - len(changes), "  and {} more (see --limit)")


def _shown(value: Any) -> str:
    """Write a value on one line, in quotes if it is text."""
    return json.dumps(value, ensure_ascii=False)


def _plain(value: Any) -> Any:
    """Convert a value to the types of JSON. What JSON cannot hold becomes text."""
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
