"""Erases the copies that a deleted response leaves: in dictionaries, and in the store's files."""

import logging
import time
from collections.abc import Collection

from scrapy_freshness.errors import StoreError
from scrapy_freshness.pages.page import pack_keys, unpack_keys
from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)

_NOTES = "pages to erase"
_SHARE = 0.05  # of its time that a running crawl may spend erasing


class Erasure:
    """The work is noted in the store, so that any process can finish it after an interruption."""

    def __init__(self, store: Store, archive: ResponseArchive) -> None:
        self._store, self._archive = store, archive
        self._rests_until = 0.0

    def note(self, keys: Collection[int]) -> None:
        """Have these pages' former responses erased. Call both before and after deleting them.

        The first note outlasts a crash. The second is for when another process has already dealt
        with the first.
        """
        if keys:
            self._store.put(_NOTES, {str(values.new_id()): pack_keys(keys)})

    def finish(self) -> None:
        """Erase what is noted, which takes time in proportion to the store's size."""
        self._scrub(self._drop_copies())

    def attempt(self, *, is_last_chance: bool = False) -> None:
        """Finish on behalf of a crawl, which spends little time on it, and may leave it for later.

        A scrub needs disk space and no readers. The crawl does not, and so goes on if it fails.
        """
        if (began := time.monotonic()) < self._rests_until and not is_last_chance:
            return
        notes = self._drop_copies()
        try:
            self._scrub(notes)
        except StoreError as error:
            logger.warning("Deleted responses have yet to be erased for good, because %s", error)
        self._rests_until = began + (time.monotonic() - began) / _SHARE

    def _drop_copies(self) -> list[str]:
        """Delete the dictionaries that were made of noted pages. Returns the notes' names."""
        if notes := dict(self._store.entries(_NOTES)):
            self._archive.drop_copies({key for keys in notes.values() for key in unpack_keys(keys)})
        return list(notes)

    def _scrub(self, notes: list[str]) -> None:
        if notes:
            self._store.scrub()
            self._store.put(_NOTES, dict.fromkeys(notes))
