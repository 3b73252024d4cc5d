"""Stand-ins for a request's meta and a response's flags, which notice what a callback reads."""

import weakref
from collections.abc import Callable, Collection
from typing import Any

from scrapy_freshness.crawl.records import CrawlVisit, Fetch, current_callback
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.serialization.responses import STORED


def _watching(method: Callable[..., Any]) -> Any:
    """A method of `dict` that first tells `WatchedMeta` which key it is to read."""
    return lambda self, key, *default: method(self, self.note(key), *default)


class WatchedMeta(dict[str, Any]):
    """Notices when a callback reads a key that only a download adds, such as a browser's page."""

    __getitem__, __contains__ = _watching(dict.__getitem__), _watching(dict.__contains__)
    get, pop = _watching(dict.get), _watching(dict.pop)

    def __init__(self, meta: dict[str, Any], keys: Collection[str], fetch: Fetch) -> None:
        super().__init__(meta)
        # The visit holds the request, and its bodies must not last as long as this meta does.
        self._keys, self._is_stored = keys, fetch.is_stored
        self._visit: weakref.ref[CrawlVisit] = weakref.ref(fetch.visit)

    def note(self, key: object) -> object:
        if key in self._keys and self._is_stored and key not in self.keys():
            raise KeyError(key)
        if key in self._keys and not self._is_stored and (visit := self._visit()):
            visit.obstacle = FetchReason.LIVE_OBJECT
        return key

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return dict, (dict(self.items()),)


class WatchedFlags(list[str]):
    """Notices when a callback asks whether its response is a replay."""

    def __contains__(self, flag: object) -> bool:
        if flag == STORED and (fetch := current_callback()):
            fetch.visit.knows_of_replay = True
        return super().__contains__(flag)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return list, (list(self),)
