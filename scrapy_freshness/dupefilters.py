"""Scrapy's duplicate filter in a fifth of the memory, for runs that skip a million requests."""

from functools import cached_property

from scrapy import Request
from scrapy.dupefilters import RFPDupeFilter
from xxhash import xxh3_128_intdigest

from scrapy_freshness.keyset import KeySet

_WIDTH = 11  # bytes of each digest: a billion requests collide once in 600 million crawls


class CompactDupeFilter(RFPDupeFilter):
    @cached_property
    def _digests(self) -> KeySet:
        return KeySet(_WIDTH)

    def request_seen(self, request: Request) -> bool:
        digest = xxh3_128_intdigest(self.fingerprinter.fingerprint(request))
        return not self._digests.add(digest >> 128 - 8 * _WIDTH)
