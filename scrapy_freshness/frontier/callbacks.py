"""What is learned of the spider's callbacks: which of their fields tell that a page has changed."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from scrapy_freshness.detection import ages_in
from scrapy_freshness.frontier.sketches import SCRAPE_TIME, FieldChange, Fields
from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.page import Flag, Record
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.terminal import printable

_CB_DATA = "\0handed"  # stands among the fields for the data that a page's requests pass on
_OF_THE_CONNECTION = "ip_address", "protocol", "flags", "url"
_MEMORY = 1000  # comparisons, after which a field's counts are halved
_MOST_FIELDS = 500
_MOST_ITEM_FIELDS = 64
_STEADY = 0.1  # the least share of comparisons in which a field that means something is equal
_AGREEMENTS = 3  # that clear a field, since a coarse age may happen to give the same date
_SURE = 10  # comparisons before a field is named in the log

_Counts = dict[str, tuple[int, int]]  # field -> (equal, compared)


class Edition(NamedTuple):
    """Digests of the spider that makes an output."""

    code: int
    version: int  # of its code, settings and arguments


class Callbacks(msgspec.Struct):
    """Each is known by its name. The sets are replaced, not edited: another thread saves them."""

    fields: dict[str, _Counts] = {}  # between versions that the detector took for the same
    replays: dict[str, _Counts] = {}  # between two readings of the same bytes
    lists: frozenset[tuple[str, str]] = frozenset()  # one response of the first calls for several
    joins: frozenset[str] = frozenset()  # those whose sibling requests make one item together
    # The last download's run and fields, and those in which two pages of one run have differed
    last: dict[str, tuple[int, Fields]] = {}
    by_page: frozenset[tuple[str, str]] = frozenset()
    # For each download that has borne a replay out: the difference, the spider's code, and whether
    # its settings or the passed data had changed
    agreements: tuple[tuple[str, FieldChange, int, bool], ...] = ()

    def note_agreement(self, name: str, change: FieldChange, code: int, *, has_cause: bool) -> None:
        current = [each for each in self.agreements if each[2] == code][-_MOST_FIELDS:]
        self.agreements = (*current, (name, change, code, has_cause))

    def is_cleared(self, name: str, change: FieldChange, code: int, *, has_cause: bool) -> bool:
        """Whether enough downloads have borne out replays with this difference."""
        is_explained = has_cause and (name, change, code, True) in self.agreements
        return is_explained or self.agreements.count((name, change, code, False)) >= _AGREEMENTS

    def varies(self, name: str, field: str) -> bool:
        """Whether a field differs nearly every time that the callback reads the same bytes."""
        return _is_unsteady(self.replays.get(name, {}), field)

    def note_several(self, parent: str, child: str) -> None:
        """One response of `parent` has yielded several requests for `child`, and no item."""
        self.lists |= {(parent, child)}

    def note_join(self, name: str, *, joins: bool) -> None:
        self.joins = self.joins | {name} if joins else self.joins - {name}

    def has_changed(
        self, visit: Visit, fields: Fields, edition: Edition, confirm: Callable[[Visit, bool], None]
    ) -> bool:
        """Whether the visit has found a change that the spider would notice.

        `confirm` is told whether the items differ, where they are a fair test of the detector.
        """
        record, download, page = visit.record, visit.download, visit.page
        is_same_spider = record.version == edition.version
        if download:
            self._note_variety(record.callback_name, page.run, visit)
        if visit.is_rebuilt:
            return False
        if download is None or download.not_modified:
            self._note_same_bytes(visit, fields, is_same_spider=is_same_spider)
            return bool(download and visit.new_links)  # which its new headers have brought
        if visit.failed or not visit.known or page.has(Flag.GONE) or download.status == "gone":
            return False
        # The status may only repeat news that was not delivered. The rate learns what was seen.
        looks_changed = ((verdict := download.verdict) or download).status == "changed"
        if visit.error or not verdict:
            return looks_changed
        # The detector sees only the page's own body, so all else is compared by its bytes.
        bodies = Counter(each.body for each in visit.kept)
        differing = (bodies - Counter(each.body for each in visit.stored)).total()
        suspected = looks_changed or bool(
            visit.follow_ups and (not bodies or differing > (not verdict.identical))
        )
        has_moved = (
            suspected or download.is_bodiless or _extras(visit.kept) != _extras(visit.stored)
        )
        # No earlier value vouches for a field that new code has added, or reads in a new way.
        if not (is_same_spider or record.code == edition.code or verdict.identical or has_moved):
            has_moved = bool(verdict.differing) or _ages(visit.kept) != _ages(visit.stored)
        has_moved |= page.has(Flag.REBUILT)  # its fingerprint is not that of its stored response
        if not has_moved and (verdict.identical or not is_same_spider):
            self._note_same_bytes(visit, fields, is_same_spider=is_same_spider)
            return False
        old = record.fields
        if not is_same_spider and visit.items:
            old = {name: old[name] for name in old.keys() & fields.keys()}
        differs = self._differ(record.callback_name, old, fields, has_moved=has_moved)
        is_fair = is_same_spider and visit.items and has_moved == looks_changed
        if differs is not None and is_fair and not visit.follow_ups:
            confirm(visit, differs)
        # A product's links to others come and go. Those of a list are its content.
        has_lost = page.role != Role.LEAF and not visit.links.issuperset(visit.links_before)
        is_unread = suspected and differs is None and bool(visit.items or not visit.links)
        return bool(differs or visit.new_links or has_lost or is_unread)

    def _differ(self, name: str, old: Fields, new: Fields, *, has_moved: bool) -> bool | None:
        """Whether a download's output differs because of the page. None if the fields cannot tell.

        `has_moved` says that the response differs in more than noise. A field that differs on
        replays may still hide that, as a price at the day's exchange rate would, unless it is the
        same on all pages.
        """
        names = [f for f in old.keys() | new.keys() if SCRAPE_TIME not in (old.get(f), new.get(f))]
        telling = [field for field in names if not self.varies(name, field)]
        differing = [field for field in telling if old.get(field) != new.get(field)]
        if has_moved:
            may_hide = any((name, field) in self.by_page for field in {*names}.difference(telling))
            return None if (may_hide or not telling) and not differing else bool(differing)
        # Either the detector has missed a change, or the field carries the page's noise.
        quiet = self.fields.setdefault(name, {})
        missed = any(
            (field in quiet and not _is_unsteady(quiet, field)) or (field in old) != (field in new)
            for field in differing
        )
        _count(quiet, old, new)
        return missed if telling else None

    def restless(self) -> set[str]:
        """The fields that differ whenever a callback runs."""
        return {
            printable(field)
            for counts in self.replays.values()
            for field, (_, compared) in counts.items()
            if compared >= _SURE and _is_unsteady(counts, field) and field not in ("", _CB_DATA)
        }

    def _note_same_bytes(self, visit: Visit, fields: Fields, *, is_same_spider: bool) -> None:
        """If the spider is the same too, learn that what differs is not from the page."""
        record = visit.record
        if is_same_spider and not (visit.error or visit.incomplete):
            _count(self.replays.setdefault(record.callback_name, {}), record.fields, fields)
            if visit.download:  # a field that only carried noise would rarely see the same bytes
                _count(self.fields.setdefault(record.callback_name, {}), record.fields, fields)

    def _note_variety(self, name: str, run: int, visit: Visit) -> None:
        """Note the fields in which two downloaded items of one run differ."""
        for item in visit.items[:2]:
            last_run, last = self.last.get(name, (0, {}))
            if last_run == run and len(self.by_page) < _MOST_FIELDS:
                found = {
                    (name, f) for f, digest in last.items() if item.fields.get(f, digest) != digest
                }
                self.by_page = self.by_page if found <= self.by_page else self.by_page | found
            self.last[name] = run, item.fields


def item_fields(record: Record) -> set[str]:
    """The names of the fields in a page's last items."""
    return record.fields.keys() - {_CB_DATA}


def digest_fields(visit: Visit) -> Fields:
    """A digest of each field of the visit's output, whatever the order of its items."""
    digests = {_CB_DATA: visit.cb_data_digest & 0xFFFFFFFF} if visit.cb_data_digest else {}
    for item in visit.items:
        for name, digest in (item.fields or {"": item.digest}).items():
            # Items whose keys are data would otherwise make the record as large as the page.
            if len(item.fields) > _MOST_ITEM_FIELDS:
                name, digest = "", digest ^ zlib.crc32(name.encode(errors="replace"))
            digests[name] = (digests.get(name, 0) + digest) & 0xFFFFFFFF
    return digests


def _extras(exchanges: Sequence[Exchange]) -> list[bytes]:
    """What responses hold beside their headers and bodies, as those of an extraction API do."""
    extras = (
        {k: v for k, v in e.attributes.items() if k not in _OF_THE_CONNECTION} for e in exchanges
    )
    return sorted(map(msgspec.msgpack.encode, extras))


def _ages(exchanges: Sequence[Exchange]) -> list[list[str]]:
    return sorted(ages_in(each.body) for each in exchanges)


def _count(counts: _Counts, old: Fields, new: Fields) -> None:
    for name in old.keys() & new.keys():
        if old[name] == new[name] == SCRAPE_TIME:
            continue
        equal, compared = counts.get(name, (0, 0))
        if compared >= _MEMORY:
            equal, compared = equal // 2, compared // 2
        if name in counts or len(counts) < _MOST_FIELDS:
            counts[name] = equal + (old[name] == new[name]), compared + 1


def _is_unsteady(counts: _Counts, name: str) -> bool:
    equal, compared = counts.get(name, (1, 0))
    return equal <= _STEADY * compared
