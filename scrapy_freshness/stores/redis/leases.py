"""Takes pages by key or from the queue, and remembers those that a lost reply may have taken."""

import heapq
import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from scrapy_freshness.stores.protocol import RECLAIMED, Leased
from scrapy_freshness.stores.redis.shards import BATCH, KEY, Shards, fields


class LeaseMethods:
    """The part of `RedisStore` that hands out pages."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._lock = threading.Lock()
        # For each worker, the due times of the pages that failed claims may have taken.
        self._unconfirmed: defaultdict[int, dict[int, float]] = defaultdict(dict)

    def lease(self, worker: int, keys: Sequence[int]) -> list[Leased | None]:
        pages = self._take(worker, "free", keys)
        if unconfirmed := self._unconfirmed.get(worker):
            with self._lock:
                for key in keys:
                    unconfirmed.pop(key, None)
        return pages

    def claim(self, worker: int, limit: int, until: float) -> list[Leased]:
        """Read the head of each shard's queue, and then lease the earliest pages by key.

        Two steps order the pages across shards, and tell which ones a lost reply may have taken.
        """
        with self._lock:
            unconfirmed = self._unconfirmed[worker]
            earlier = [key for key, due in unconfirmed.items() if due <= until]
            tried = heapq.nsmallest(limit, earlier, key=unconfirmed.__getitem__)
            pages = [
                page._replace(due=unconfirmed[page.key])
                for page in self._take(worker, "again", tried)
                if page
            ]
            # Other workers may be quicker to the pages that were seen: then look again.
            while (wanted := min(limit - len(pages), BATCH)) > 0:
                first = self._peek(worker, wanted, until)
                unconfirmed.update(first)
                tried += first
                taken = [page for page in self._take(worker, "due", list(first), until) if page]
                pages += taken
                if len(taken) == len(first) < wanted:
                    break
            for key in tried:
                unconfirmed.pop(key, None)
        return sorted(pages, key=lambda page: page.due or 0.0)

    def queued(self) -> tuple[int, float | None]:
        with self._lock:
            times = [due for pages in self._unconfirmed.values() for due in pages.values()]
        total = len(times)
        for waiting, earliest, orphans in self._shards.on_each("queued"):
            total += waiting + orphans
            if waiting:
                times.append(float(earliest))
            if orphans:
                times.append(RECLAIMED)
        return total, min(times, default=None)

    def leave(self, worker: int) -> None:
        self._shards.on_each("leave", worker, RECLAIMED)
        with self._lock:
            self._unconfirmed.pop(worker, None)

    def _peek(self, worker: int, limit: int, until: float) -> dict[int, float]:
        heads = self._shards.on_each("peek", worker, RECLAIMED, float(until), limit)
        queued = (
            pair for head in heads for pair in zip(map(float, head[1::2]), head[::2], strict=True)
        )
        return {KEY.unpack(field)[0]: due for due, field in heapq.nsmallest(limit, queued)}

    def _take(
        self,
        worker: int,
        which: Literal["free", "due", "again"],
        keys: Sequence[int],
        until: float = math.inf,
    ) -> list[Leased | None]:
        replies = self._shards.by_key(
            keys,
            lambda shard, at: shard.script("lease", worker, which, float(until), *fields(keys, at)),
        )
        return [
            reply and Leased(key, reply[0], reply[1], reply[2], reply[3] and float(reply[3]))
            for key, reply in zip(keys, replies, strict=True)
        ]
