"""Progress bars for commands. They show on a terminal only, and only once there is a wait."""

from collections.abc import Iterator
from typing import Any, NoReturn, cast

from tqdm import tqdm

from scrapy_freshness.stores.protocol import Part, Store

_DELAY_SECONDS = 0.5
_MANY_PAGES = 50_000
_READING = {"summary": "Reading pages", "record": "Reading URLs", "links": "Reading links"}


def bar(title: str, total: int) -> "tqdm[NoReturn]":
    return tqdm(
        desc=title, total=total, unit=" pages", leave=False, disable=None, delay=_DELAY_SECONDS
    )


def waiting(title: str, pages: int) -> "tqdm[NoReturn]":
    """For work on all pages at once, of which no part is done before the rest."""
    brief = True if pages < _MANY_PAGES else None
    return tqdm(desc=f"{title} {pages:,} pages...", bar_format="{desc}", leave=False, disable=brief)


def with_progress(store: Store) -> Store:
    """The store, with a bar for each scan, whoever starts it."""
    return cast("Store", _Watched(store))


class _Watched:
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def scan(self, part: Part) -> Iterator[list[tuple[int, bytes]]]:
        with bar(_READING.get(part, "Reading"), self._store.count()) as progress:
            for batch in self._store.scan(part):
                yield batch
                progress.update(len(batch))
