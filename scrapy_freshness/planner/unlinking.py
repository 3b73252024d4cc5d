"""Finds the pages that have lost their links, and doubts a run in which many have at once."""

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.health import DOUBTED_RUNS, LINKS, Losses
from scrapy_freshness.model import Listing
from scrapy_freshness.model.arrays import among
from scrapy_freshness.pages.page import Flag, Keys, Mask, read_records
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.pages.unlinked import Unlinked
from scrapy_freshness.planner.turnover import PageUrl, turned_over
from scrapy_freshness.stores import values
from scrapy_freshness.stores.encoding import batched
from scrapy_freshness.stores.protocol import Store

_LOSSES, _MISSING = "lost links", "missing pages"
_ASKED = "asked"  # the table in which a worker that leaves puts the keys that its spider asked for
_LEAST_SHARE, _LEAST_CUT_OFF = 0.2, 0.05
_BATCH = 2000


def doubts_loss(last: Losses, lost: int, cut: int, pages: int) -> bool:
    """Whether to doubt a run that has `lost` so many of its `pages`, and `cut` of them off."""
    is_many = lost > _LEAST_SHARE * pages or cut > _LEAST_CUT_OFF * pages
    return is_many and last.is_unusual(lost, pages) and last.doubted < DOUBTED_RUNS


def missing_pages(store: Store) -> tuple[float, Keys]:
    """When the last whole run ended, and the pages that it doubted and was not asked for."""
    time, keys = values.load(store, _MISSING, tuple[float, bytes]) or (0.0, b"")
    return time, np.frombuffer(keys, np.uint64, len(keys) // 8)


class Unlinking:
    def __init__(self, context: Context, table: PageTable, unlinked: Unlinked) -> None:
        self._context, self._store, self._table = context, context.store, table
        self._unlinked = unlinked
        self._losses, self._pages = Losses(), 0
        self.missing: Keys = np.zeros(0, np.uint64)
        """The pages that a doubted run has not asked for."""

    def report_asked(self, asked: Keys) -> None:
        """Tell the run's last worker what this one's spider has asked for."""
        fleet = self._context.fleet
        values.save(self._store, str(fleet.worker), (fleet.run.id, asked.tobytes()), _ASKED)

    def unlink(self, asked: Keys, since: float, *, spare: int = 0) -> None:
        """Call the pages that were not `asked` for unlinked, but for those with a `spare` flag."""
        table, unlinked, run = self._table, self._unlinked, self._context.fleet.run.id
        table.refresh()
        before = table.mask(unlinked.saved["key"])
        linked = table.mask(asked) | (table.has(spare) & ~before)
        for _, (reported_in, keys) in values.load_all(self._store, _ASKED, tuple[int, bytes]):
            linked |= table.mask(np.frombuffer(keys, np.uint64, len(keys) // 8)) & (
                reported_in == run
            )
        absorbed, cut_off = self._left_behind(linked)
        # Pages that are kept lose nothing with their links.
        lost = ~(linked | before | absorbed | bool(self._context.config.keep_unlinked))
        downloaded = (table.rows["run"] == run) & (table.rows["reason"] != FetchReason.REPLAY)
        is_new = before | (table.has(Flag.FIRST) & downloaded)
        replaced = self._replaced(lost, linked & is_new)
        lost &= ~replaced
        losses = values.load(self._store, _LOSSES, Losses) or Losses()
        self._pages = int((~before).sum())
        count, cut = int(lost.sum()), int((lost & cut_off).sum())
        is_doubted = doubts_loss(losses, count, cut, self._pages)
        self._losses = losses.after(count, self._pages, is_doubted=is_doubted)
        if losses.doubted >= DOUBTED_RUNS and losses.is_unusual(count, self._pages):
            self._context.health.believe()
        linked |= (missing := lost & bool(self._losses.doubted))
        self.missing = table.keys[missing]
        self.suspect(table.keys[~(linked | replaced | unlinked.mask(table))])
        unlinked.replace(table.keys[~linked], since)
        unlinked.note_checked(table.keys[replaced])

    def suspect(self, keys: Keys) -> None:
        """Hint to the model that these pages, having lost links, may well be gone."""
        pages, now, listings = self._table.find(keys), self._context.now(), []
        pages = np.unique(pages[pages >= 0])
        hosts, addresses = self._table.rows["host"][pages], self._table.details["address"][pages]
        order = np.argsort(hosts, kind="stable")
        for some in filter(len, np.split(order, np.flatnonzero(np.diff(hosts[order])) + 1)):
            host = int(hosts[some[0]])
            listings.append(Listing("unlinked", 0, host, now, addresses[some], np.zeros(len(some))))
        self._context.hints.add(listings)

    def unchecked(self, in_plan: Mask) -> Mask:
        """The pages that a run cannot vouch for, since they are missing or cut off."""
        missing = self._table.mask(self.missing)
        return missing | self._left_behind(in_plan & ~missing)[1]

    def save(self) -> None:
        """Let the last `unlink` stand."""
        if self._losses.doubted:
            count = f"{self._losses.missing:,} of its {self._pages:,}"
            finding = f"The spider did not ask for {count} pages."
            self._context.health.doubt(LINKS, finding, "They count as missing, not as removed,")
        values.save(self._store, _LOSSES, self._losses)
        values.save(self._store, _MISSING, (self._context.now(), self.missing.tobytes()))
        self._context.count("pages/unlinked", self._unlinked.expire(self._context.now()))
        self._store.put(_ASKED, dict.fromkeys(dict(self._store.entries(_ASKED))))

    def _replaced(self, lost: Mask, new: Mask) -> Mask:
        """The `lost` pages whose URLs have turned over, and whose places `new` pages have."""
        lists = self._table.rows["pagination_id"]
        # The URLs of a list's pages may hold cursors, which move with its rows.
        replaced = lost & (lists != 0) & among(lists, np.unique(lists[new]))
        if (rest := lost & ~replaced).any() and new.any():
            now = self._context.now()
            replaced[rest] = turned_over(self._addresses(rest), self._addresses(new), now)
        return np.asarray(replaced)

    def _addresses(self, pages: Mask) -> list[PageUrl]:
        keys, rows = self._table.keys[pages].tolist(), self._table.rows
        records = (r for some in batched(keys, _BATCH) for r in read_records(self._store, some))
        are_lists = (rows["role"][pages] != Role.LEAF) | (rows["pagination_id"][pages] != 0)
        return [
            PageUrl(record.url, record.callback_name, is_list)
            for record, is_list in zip(records, are_lists.tolist(), strict=True)
        ]

    def _left_behind(self, linked: Mask) -> tuple[Mask, Mask]:
        """Of the pages that are not `linked`, those that are absorbed and those that are cut off.

        An absorbed page's parent now has items and follow-ups in place of links. A page is cut off
        if it was last linked from one that is gone or has no links left. That parent is more likely
        broken than right, so it shows no removal, and is itself among the pages that are cut off.
        """
        table, rows, pages = self._table, self._unlinked.rows, np.flatnonzero(~linked)
        parents = table.find(table.details["parent"][pages])
        pages, parents = pages[parents >= 0], parents[parents >= 0]
        is_bare = linked & ~table.has(Flag.HAS_LINKS)
        absorbs = is_bare & table.has(Flag.HAS_FOLLOW_UPS) & (table.rows["items"] > 0)
        absorbed = table.mask(table.keys[pages[absorbs[parents]]])
        behind = ((is_bare | (linked & table.has(Flag.GONE))) & ~absorbs)[parents]
        pages, parents = pages[behind], parents[behind]
        since = table.spread(rows["key"], rows["since"], np.inf)[pages]
        np.maximum.at(latest := np.zeros(len(table)), parents, since)
        return absorbed, table.mask(table.keys[np.append(pages[since == latest[parents]], parents)])
