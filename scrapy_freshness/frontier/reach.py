"""Finds the pages that the spider would no longer reach.

A page that has lost its last link may only have moved to a list page that this run skipped. So it
counts as unlinked only once every page that might have taken it in has been fetched since.
"""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from scrapy_freshness.frontier import documents
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.edits import edit_pages
from scrapy_freshness.frontier.graph import LinkGraph, chunks
from scrapy_freshness.frontier.page import ROOT, Flag, Indices, Mask, Summary
from scrapy_freshness.frontier.roots import load_roots
from scrapy_freshness.frontier.table import PageTable
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.units import MINUTE

LOSSES = "losses"
"""The table in which a commit notes the shape of a page that has lost links."""

_NAME = "unlinked"
_HOPELESS = 4  # failures, after which a list page is no longer waited for

ORPHAN = np.dtype([("key", "<u8"), ("since", "<f8"), ("confirmed", "?"), ("left", "?")])
"""A page without links. One that has `left` is out of the plan."""


class _State(msgspec.Struct):
    roots: int = 0
    shapes: set[int] = set()
    orphans: bytes = b""


def load_orphans(store: Store) -> NDArray[np.void]:
    return np.frombuffer((documents.load(store, _NAME, _State) or _State()).orphans, ORPHAN)


class Reach:
    def __init__(self, context: Context, table: PageTable) -> None:
        self._context = context
        self._table = table
        self._state = documents.load(context.store, _NAME, _State) or _State()
        self._orphans = np.frombuffer(self._state.orphans, ORPHAN)
        self.doubtful = False
        """Set when a page could not be fetched through its parent, so that another is sought."""

    @property
    def orphaned(self) -> Mask:
        return self._table.mask(self._orphans["key"])

    @property
    def left(self) -> Mask:
        return self._table.mask(self._orphans["key"][self._orphans["left"]])

    @property
    def dropped(self) -> Mask:
        """Out of the output too."""
        orphans = self._orphans
        return self._table.mask(orphans["key"][orphans["left"] & orphans["confirmed"]])

    def awaited(self) -> Mask:
        """The pages whose fetch would tell whether an orphan has only moved."""
        orphans = self._orphans
        due = self._context.now() - orphans["since"] >= self._context.config.keep_unlinked
        since = orphans["since"][due & ~orphans["confirmed"]]
        if not len(since):
            return np.zeros(len(self._table), bool)
        return self._adopters(~self.orphaned) & (self._looked() < float(since.min()))

    def update(self, *, final: bool = False) -> Indices:
        """Follow the links again if they may have changed. Returns the new orphans.

        The table is refreshed, and needs another refresh afterwards.
        """
        context, table, state = self._context, self._table, self._state
        losses = [name for name, _ in context.store.entries(LOSSES)]
        table.refresh()
        live = table.has(Flag.SEEN) & ~table.has(Flag.GONE) & ~self.orphaned
        oldest = table.rows["attempted"][live].min(initial=math.inf) if final else -math.inf
        roots = load_roots(context, min(oldest, context.run.started))
        digest = xxh3_64_intdigest(roots.tobytes())
        orphans = self._orphans
        kept = orphans["since"][orphans["confirmed"] & ~orphans["left"]]
        expiring = (context.now() - kept >= context.config.keep_unlinked).any()
        if not (
            losses or expiring or self.doubtful or digest != state.roots or (final and len(orphans))
        ):
            return np.zeros(0, np.intp)
        state.shapes |= {int(name.partition(":")[0]) for name in losses}
        state.roots, self.doubtful = digest, False
        graph, is_root = LinkGraph(context.store, table), table.mask(roots)
        distance, before = graph.search(is_root)
        fresh = np.flatnonzero((distance < 0) & ~self.orphaned)
        self._note_orphans(graph, distance >= 0)
        self._find_new_parents(graph, distance, before)
        self._delete_expired()
        if self._orphans["confirmed"].all():
            state.shapes = set()
        state.orphans = self._orphans.tobytes()
        documents.save(context.store, _NAME, state)
        if losses:
            context.store.put(LOSSES, dict.fromkeys(losses))
        return fresh

    def _note_orphans(self, graph: LinkGraph, linked: Mask) -> None:
        context, table, config = self._context, self._table, self._context.config
        now = context.now()
        began = now if config.continuous else context.run.started
        since, confirmed = np.full(len(table), began), np.zeros(len(table), bool)
        found = table.find(self._orphans["key"])
        since[found[found >= 0]] = self._orphans["since"][found >= 0]
        confirmed[found[found >= 0]] = self._orphans["confirmed"][found >= 0]
        # A page just found may be committed before the parent that links to it is.
        found_since = now - 10 * MINUTE if config.continuous else began
        young = ~table.has(Flag.SEEN) | table.has(Flag.FIRST)
        young &= (table.rows["attempted"] >= found_since) & (since >= found_since)
        confirmed |= (
            since <= self._looked()[self._adopters(linked)].min(initial=math.inf)
        ) & ~young
        # What hung from a removed start request is not fetched while the proof is awaited.
        cut_off = graph.search(table.has(Flag.START) & ~linked)[0] >= 0
        left = (confirmed | cut_off) & (now - since >= config.keep_unlinked)
        # Kept or not, a page that the new code cannot ask for would hold old items for ever.
        left |= confirmed & table.has(Flag.UNSTORABLE) & (table.rows["code"] != context.code)
        self._orphans = np.zeros(int((~linked).sum()), ORPHAN)
        for name, column in zip(
            ORPHAN.names or (), (table.keys, since, confirmed, left), strict=True
        ):
            self._orphans[name] = column[~linked]

    def _adopters(self, linked: Mask) -> Mask:
        table, rows = self._table, self._table.rows
        alike = table.has(Flag.HAS_LINKS) & np.isin(rows["shape"], list(self._state.shapes))
        may_list = table.has(Flag.LISTS) | alike | ~table.has(Flag.SEEN)
        return linked & may_list & ~table.has(Flag.GONE) & (rows["failures"] < _HOPELESS)

    def _looked(self) -> NDArray[np.float64]:
        """When each page's links were last seen."""
        table, rows = self._table, self._table.rows
        failing = np.where(rows["failures"] > 0, rows["attempted"], -math.inf)
        known, failed = rows["attempted"].copy(), np.flatnonzero(rows["failures"])
        known[failed] = table.histories["visited"][failed]
        return np.where(table.has(Flag.SEEN), known, failing)

    def _find_new_parents(
        self, graph: LinkGraph, distance: NDArray[np.int32], before: NDArray[np.int32]
    ) -> None:
        table = self._table
        parents, unstorable = table.rows["parent"].copy(), table.has(Flag.UNSTORABLE)
        held = (distance < 0) | ((distance == 0) & (parents == ROOT))
        for chunk in chunks(np.flatnonzero((distance >= 0) & (graph.counts > 0))):
            sources, targets = graph.edges(chunk)
            own = parents[targets] == table.keys[sources]
            # A page that is fetched through its parents needs the shortest chain, and no loop.
            own &= ~unstorable[targets] | (distance[sources] < distance[targets])
            held[targets[own]] = True
        moved = np.flatnonzero(~held)
        new = np.where(before[moved] >= 0, table.keys[before[moved]], np.uint64(ROOT))
        parent_of = dict(zip(table.keys[moved].tolist(), new.tolist(), strict=True))

        def move(key: int, page: Summary) -> None:
            page.parent = parent_of[key]
            if page.has(Flag.CARRIES_DATA) and not page.has(Flag.UNSTORABLE):
                page.request_code = 0  # the new parent may pass it other data

        edit_pages(self._context, list(parent_of), move)

    def _delete_expired(self) -> None:
        context, orphans = self._context, self._orphans
        # A gone page is remembered for a while, so that its return counts as a change.
        gone = self._table.has(Flag.GONE)[self._table.find(orphans["key"])]
        remembered = gone & (context.now() - orphans["since"] < context.config.max_interval)
        expired = orphans["left"] & orphans["confirmed"] & ~remembered
        if expired.any():
            context.store.delete(orphans["key"][expired].tolist())
            context.count("pages/unlinked", int(expired.sum()))
            self._orphans = orphans[~expired]
