"""Progress bars for commands. They show on a terminal only, and only once there is a wait."""

from collections.abc import Iterator
from typing import Any, NoReturn, cast

from tqdm import tqdm

from scrapy_freshness.stores.protocol import Part, Store

_DELAY_SECONDS = 0.5
_MANY_PAGES = 50_000
_READING = {"summary": "Reading pages", "record": "Reading URLs", "links": "Reading links"}


def bar(title: str, total: int, unit: str = "pages") -> "tqdm[NoReturn]":
    return tqdm(
        desc=title, total=total, unit=f" {unit}", leave=False, disable=None, delay=_DELAY_SECONDS
    )


def waiting(title: str, pages: int) -> "tqdm[NoReturn]":
    """Show a title without a bar, for one long step over many pages."""
    brief = True if pages < _MANY_PAGES else None
    return tqdm(desc=f"{title} {pages:,} pages...", bar_format="{desc}", leave=False, disable=brief)


def with_scan_bars(store: Store) -> Store:
    """Wrap a store so that each scan shows a bar, whichever code starts it."""
    return cast("Store", _ScanBars(store))


class _ScanBars:
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def scan(self, part: Part) -> Iterator[list[tuple[int, bytes]]]:
        with bar(_READING.get(part, "Reading"), self._store.count()) as progress:
            for batch in self._store.scan(part):
                yield batch
                progress.update(len(batch))
