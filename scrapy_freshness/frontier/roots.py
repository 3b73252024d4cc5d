"""The pages that the spider asks for by itself: in `start()`, or when it is idle."""

from collections.abc import Collection

import msgspec
import numpy as np

from scrapy_freshness.frontier import documents
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.page import Keys

_STARTS, _IDLE = "starts", "idle"


class _Starts(msgspec.Struct):
    run: int
    complete: bool
    keys: bytes


def note_starts(context: Context, keys: Collection[int], *, complete: bool) -> None:
    """Store this worker's start pages. Only a complete set replaces those of earlier runs."""
    store, name = context.store, str(context.worker)
    known = dict(documents.load_all(store, _STARTS, _Starts))
    packed = np.fromiter(keys, "<u8", len(keys))
    current = set(map(str, context.fleet.others if context.config.continuous else ()))
    if not context.config.continuous:
        current = {other for other, starts in known.items() if starts.run == context.run.id}
    earlier = known.keys() - (current - {name})
    if not complete:
        kept = [np.frombuffer(known[other].keys, "<u8") for other in earlier]
        packed = np.unique(np.concatenate([packed, *kept]))
    starts = _Starts(context.run.id, complete, packed.tobytes())
    # Two calls, so that no moment is without roots.
    documents.save(store, name, starts, _STARTS)
    if stale := earlier - {name}:
        store.put(_STARTS, dict.fromkeys(stale))


def note_idle_roots(context: Context, keys: Collection[int]) -> None:
    if keys:
        context.store.put(_IDLE, dict.fromkeys(map(str, keys), documents.encode(context.now())))


def load_roots(context: Context, all_visited_since: float) -> Keys:
    """What a spider asks for when idle may depend on any page that a run skipped.

    So such a root lasts until every page has been fetched again without it being asked for.
    """
    store = context.store
    idle = dict(documents.load_all(store, _IDLE, float))
    expired = {name for name, asked in idle.items() if asked < all_visited_since}
    if expired:
        store.put(_IDLE, dict.fromkeys(expired))
    parts = [np.array([int(name) for name in idle.keys() - expired], "<u8")]
    parts += [np.frombuffer(s.keys, "<u8") for _, s in documents.load_all(store, _STARTS, _Starts)]
    return np.unique(np.concatenate(parts))
