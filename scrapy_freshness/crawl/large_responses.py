"""Keeps large responses from piling up in memory."""

import weakref
from collections import UserList
from collections.abc import Sequence
from functools import cached_property

import msgspec
from scrapy.http import Response

from scrapy_freshness.crawl.loop import next_turn
from scrapy_freshness.detection.document import LARGE_BYTES
from scrapy_freshness.pages.responses import Exchange, decode_exchanges, zstd

_MOST_TURNS = 100  # after which a callback or a pipeline is waiting for something else


def put_aside(stored: Sequence[Exchange]) -> Sequence[Exchange]:
    """A page's stored responses in a form that is small while the page is downloaded."""
    is_large = sum(len(each.body) for each in stored) >= LARGE_BYTES
    return _Compressed(stored) if is_large else stored


class _Compressed(UserList[Exchange]):
    """A list that stays compressed until it is first read."""

    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self._packed = zstd.compress(msgspec.msgpack.encode([*exchanges]), 1)

    @cached_property
    def data(self) -> list[Exchange]:  # type: ignore[override]
        return decode_exchanges(zstd.decompress(self._packed))


class LargeResponses:
    """Lets large responses through to the spider one at a time.

    A page is parsed for the detector a few turns of the event loop before its callback runs. Those
    that arrive together would otherwise all be parsed before the first is freed.
    """

    _last: weakref.ref[Response] | None = None

    async def wait_for_turn(self, response: Response) -> None:
        """Wait until the last large response is freed, if this is one too."""
        if len(response.body) < LARGE_BYTES:
            return
        awaited, turns = self._last, 0
        while self._last and self._last() and turns < _MOST_TURNS:
            await next_turn()
            awaited, turns = self._last, turns + 1 if awaited is self._last else 0
        self._last = weakref.ref(response)
