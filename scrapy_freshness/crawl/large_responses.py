"""Lets large responses through to the spider one at a time, so that their trees do not pile up.

A page is parsed for the detector a few turns of the event loop before its callback runs. Several
responses that arrive together would otherwise all be parsed before the first is freed.
"""

import weakref

from scrapy.http import Response

from scrapy_freshness.crawl.loop import next_turn

_LARGE_BYTES = 1 << 20
_MOST_TURNS = 100  # after which a callback or a pipeline is waiting for something else


class LargeResponses:
    _last: weakref.ref[Response] | None = None

    async def wait_for_turn(self, response: Response) -> None:
        """Wait until the last large response is freed, if this is one too."""
        if len(response.body) < _LARGE_BYTES:
            return
        awaited, turns = self._last, 0
        while self._last and self._last() and turns < _MOST_TURNS:
            await next_turn()
            awaited, turns = self._last, turns + 1 if awaited is self._last else 0
        self._last = weakref.ref(response)
