"""What the last run did with each paginated list, for `status` and `explain`."""

from collections.abc import Collection

import msgspec

from scrapy_freshness.lists.positions import own_place
from scrapy_freshness.lists.state import ListState
from scrapy_freshness.pages.page import Indices, Record
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.report import words
from scrapy_freshness.report.snapshot import Snapshot


class ListFacts(msgspec.Struct):
    """The fields are described in docs/reference/commands.md."""

    url: str
    pages: int
    rows: int | None
    items: int
    downloaded: int
    rebuilt: int
    by_rows: bool
    why_whole: str | None
    why_not_rebuilt: str | None
    expected_freshness: float | None


def facts(snapshot: Snapshot, list_ids: Collection[int]) -> list[ListFacts]:
    """Describe some of the snapshot's lists, those with the most pages first."""
    table, rows = snapshot.table, snapshot.table.details["rows"][:]
    is_downloaded = snapshot.answered & (table.rows["reason"] != FetchReason.REPLAY)
    heads = snapshot.records(table.find([snapshot.lists[each].keys[0] for each in list_ids]))
    found = []
    for list_id, head in zip(list_ids, heads, strict=True):
        members, state = snapshot.lists[list_id], snapshot.last_reading(list_id)
        pages = table.find(members.keys)
        is_measured = not members.why_whole and state and state.changes.exposure
        found.append(
            ListFacts(
                url=_first_url(snapshot, pages, head),
                pages=len(pages),
                rows=int(rows[pages].sum()) or None,
                items=int(table.rows["items"][pages].sum()),
                downloaded=int(is_downloaded[pages].sum()),
                rebuilt=state.rebuilt if state else 0,
                by_rows=not members.why_whole,
                why_whole=members.why_whole or (state and state.why_whole) or None,
                why_not_rebuilt=_why_not_rebuilt(snapshot, state) if state else None,
                expected_freshness=state.freshness(snapshot.now) if state and is_measured else None,
            )
        )
    return sorted(found, key=lambda each: (-each.pages, each.url))


def of_page(snapshot: Snapshot, index: int) -> ListFacts | None:
    """Describe the list that a page belongs to, if it does."""
    list_id = int(snapshot.table.rows["pagination_id"][index])
    members = snapshot.lists.get(list_id)
    is_member = members and snapshot.table.keys[index] in members.keys
    return facts(snapshot, [list_id])[0] if is_member else None


def describe(one: ListFacts) -> str:
    """Give a list's figures in a sentence, and the causes of its downloads in further ones."""
    size = (
        words.count(one.rows, "row") if one.rows else one.items and words.count(one.items, "item")
    )
    pages = words.join(" on ", size, words.count(one.pages, "page"))
    whole = "It was downloaded whole" if one.by_rows else "It is downloaded whole or not at all"
    return words.join(
        " ",
        f"{one.url} has {pages}: {one.downloaded:,} downloaded, {one.rebuilt:,} rebuilt.",
        one.why_whole and f"{whole}, because {one.why_whole}.",
        one.why_not_rebuilt and f"Shifted pages are downloaded, because {one.why_not_rebuilt}.",
    )


def _first_url(snapshot: Snapshot, pages: Indices, head: Record) -> str:
    """Return the URL of a list's first page, which is `head` if the pages have positions.

    Those of format 2 have none until they are crawled. They go by the numbers in their URLs, and
    else by their depths.
    """
    details = snapshot.table.details[pages]
    if len(pages) == 1 or details["position"].any():
        return head.url
    urls = [record.url for record in snapshot.records(pages)]
    depths = dict(zip(urls, details["depth"], strict=True))
    return min(urls, key=lambda url: (own_place(url).position, depths[url]))


def _why_not_rebuilt(snapshot: Snapshot, state: ListState) -> str | None:
    """Say why the pages whose rows have shifted are downloaded, if any have shifted."""
    if state.rest:
        return "a rebuilt page gave another output than its rows had"
    if state.why_whole or not state.shifts.exposure:
        return None
    if not snapshot.config.rebuild_lists:
        return "FRESHNESS_REBUILD_LISTS is off"
    return None if state.is_trusted else "too few rows have given the same output in a new place"
