"""How far a change of a page moves search results (Pandey and Olston, User-Centric Web Crawling).

The stored versions are ranked by BM25 for each query of a log. Only the best scores are kept, so
any worker can tell where an old and a new version stand without seeing the other pages.
"""

import struct
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.importance.terms import page_terms, query_terms
from scrapy_freshness.importance.traffic import RESULTS, attention
from scrapy_freshness.model.arrays import find
from scrapy_freshness.stores.encoding import batched

MOST_QUERIES = 10_000

_K1, _B = 1.2, 0.75
_HEADER = struct.Struct("<II")
_COUNT = np.dtype([("term", "<u4"), ("count", "<u2")])
_SCORES_AT_ONCE = 2_000_000


@dataclass(frozen=True, slots=True)
class TermCounts:
    """One version of a page, reduced to the terms of one edition of the log."""

    edition: int
    length: int
    counts: NDArray[np.void]

    @classmethod
    def load(cls, data: bytes) -> "TermCounts | None":
        if len(data) < _HEADER.size or (len(data) - _HEADER.size) % _COUNT.itemsize:
            return None
        edition, length = _HEADER.unpack_from(data)
        return cls(edition, length, np.frombuffer(data, _COUNT, offset=_HEADER.size))

    def dump(self) -> bytes:
        return _HEADER.pack(self.edition, self.length) + self.counts.tobytes()


@dataclass(frozen=True)
class QueryLog:
    """The most frequent queries, as hashes of their terms.

    Query q is made of `terms[members[starts[q] : starts[q + 1]]]`.
    """

    edition: int  # grows with each import
    terms: NDArray[np.uint32]  # sorted
    since: NDArray[np.uint32]  # the edition from which each term has been counted
    starts: NDArray[np.int32]
    members: NDArray[np.int32]
    shares: NDArray[np.float64]  # of all searches

    @classmethod
    def build(
        cls, counts: Mapping[str, float], edition: int, earlier: "QueryLog | None" = None
    ) -> "QueryLog":
        """Keep the most frequent queries. Those that differ in case or word order are one."""
        merged: Counter[frozenset[int]] = Counter()
        for query, count in counts.items():
            if count and (members := query_terms(query)):
                merged[members] += count  # type: ignore[assignment]
        kept = dict(merged.most_common(MOST_QUERIES))
        used = np.fromiter(chain.from_iterable(map(sorted, kept)), np.uint32)
        terms, places = np.unique(used, return_inverse=True)
        since = np.full(len(terms), edition, np.uint32)
        if earlier:
            before, known = find(earlier.terms, terms)
            since[known] = earlier.since[before[known]]
        starts = np.cumsum([0, *map(len, kept)], dtype=np.int32)
        shares = np.fromiter(kept.values(), float) / merged.total()
        return cls(edition, terms, since, starts, places.astype(np.int32), shares)

    def count(self, text: str) -> TermCounts:
        """Count the log's terms in the text of a page."""
        found, length = page_terms(text)
        terms = np.fromiter(found, np.uint32, len(found))
        _, logged = find(self.terms, terms)
        counts = np.empty(int(logged.sum()), _COUNT)
        counts["term"] = terms[logged]
        counts["count"] = np.fromiter(found.values(), int, len(found))[logged].clip(max=0xFFFF)
        return TermCounts(self.edition, length, counts)

    def covers(self, page: TermCounts | None) -> bool:
        """Tell whether every term of the log was looked for in the page."""
        return page is not None and page.edition >= int(self.since.max())


@dataclass(frozen=True)
class Rankings:
    """For each query, the best pages and their scores, the best first. A score of 0 is no page.

    It holds one more than users see, because a page is left out when it is compared with the rest.
    """

    edition: int
    idf: NDArray[np.float32]
    mean_length: float
    pages: NDArray[np.uint64]
    scores: NDArray[np.float32]

    @classmethod
    def build(
        cls, log: QueryLog, batches: Callable[[], Iterable[Mapping[int, TermCounts]]]
    ) -> "Rankings":
        """Rank the pages that `batches` yields by key. It is called twice, to save memory."""
        from scipy.sparse import csr_array

        holders, size, words = np.zeros(len(log.terms)), 0, 0
        for batch in batches():
            for version in batch.values():
                places, logged = find(log.terms, version.counts["term"])
                holders[places[logged]] += 1
                size, words = size + 1, words + version.length
        idf = np.log1p((size - holders + 0.5) / (holders + 0.5)).astype(np.float32)
        shape = len(log.shares), RESULTS + 1
        pages, scores = np.zeros(shape, np.uint64), np.zeros(shape, np.float32)
        rankings = cls(log.edition, idf, max(words, 1) / max(size, 1), pages, scores)
        queries = csr_array((np.ones(len(log.members), np.float32), log.members, log.starts))
        step = max(1, _SCORES_AT_ONCE // max(len(log.shares), len(log.terms)))
        for batch in batches():
            for keys in batched(batch, step):
                weights = np.stack([rankings._bm25(log, batch[key]) for key in keys], axis=1)
                rankings._admit(np.array(keys, np.uint64), queries @ weights)
        return rankings

    def impact(self, log: QueryLog, key: int, old: TermCounts, new: TermCounts) -> float:
        """Return the attention that a change gains or loses the page, in an average search."""
        before, after = self._bm25(log, old), self._bm25(log, new)
        # A term that joined the log after the old version was counted has not been added to it.
        before = np.where(log.since <= old.edition, before, after)
        scores = np.add.reduceat(np.stack([before, after])[:, log.members], log.starts[:-1], axis=1)
        near = np.flatnonzero(scores.max(axis=0) > self.scores[:, -1])
        rivals = np.where(self.pages[near] == np.uint64(key), 0, self.scores[near])
        scores = scores[:, near]
        seen = attention(1 + (rivals > scores[:, :, None]).sum(axis=2)) * (scores > 0)
        return float(np.abs(seen[1] - seen[0]) @ log.shares[near])

    def exposure(self, log: QueryLog) -> tuple[NDArray[np.uint64], NDArray[np.float64]]:
        """Return the pages that users see, and the attention that each gets in a search."""
        listed = self.scores > 0
        seen = np.outer(log.shares, attention(np.arange(1, RESULTS + 2)))
        keys, owners = np.unique(self.pages[listed], return_inverse=True)
        return keys, np.bincount(owners, seen[listed], len(keys)).astype(float)

    def _bm25(self, log: QueryLog, page: TermCounts) -> NDArray[np.float32]:
        """Return what each term of the log adds to the page's score."""
        places, logged = find(log.terms, page.counts["term"])
        places, counts = places[logged], page.counts["count"][logged].astype(np.float32)
        saturation = _K1 * (1 - _B + _B * page.length / self.mean_length)
        weights = np.zeros(len(log.terms), np.float32)
        weights[places] = self.idf[places] * counts * (_K1 + 1) / (counts + saturation)
        return weights

    def _admit(self, keys: NDArray[np.uint64], scores: NDArray[np.float32]) -> None:
        """Merge more pages in. `scores` has a row for each query and a column for each key."""
        queries, columns = np.nonzero(scores > self.scores[:, -1:])
        moved, rows, counts = np.unique(queries, return_inverse=True, return_counts=True)
        # The few that enter are packed to the left, which leaves far less to sort.
        slots = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows] + RESULTS + 1
        spare = (0, 0), (0, counts.max(initial=0))
        best, pages = np.pad(self.scores[moved], spare), np.pad(self.pages[moved], spare)
        best[rows, slots], pages[rows, slots] = scores[queries, columns], keys[columns]
        order = np.argsort(-best, axis=1)[:, : RESULTS + 1]
        self.scores[moved] = np.take_along_axis(best, order, axis=1)
        self.pages[moved] = np.take_along_axis(pages, order, axis=1)
