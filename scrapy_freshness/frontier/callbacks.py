"""What is learned of the spider's callbacks: which of their fields tell that a page has changed."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from scrapy_freshness.frontier.visit import Visit
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.pages.roles import Role
from scrapy_freshness.terminal import printable

Fields = dict[str, int]
"""A digest of each field, over all of a page's items."""

_CB_DATA = "\0handed"  # stands among the fields for the data that a page's requests pass on
_MEMORY = 1000  # comparisons, after which a field's counts are halved
_MOST_FIELDS = 500
_MOST_ITEM_FIELDS = 64
_STEADY = 0.1  # the least share of comparisons in which a field that means something is equal
_SURE = 10  # comparisons before a field is named in the log

_Counts = dict[str, tuple[int, int]]  # field -> (equal, compared)


class Callbacks(msgspec.Struct):
    """Each is known by its name. The sets are replaced, not edited: another thread saves them."""

    fields: dict[str, _Counts] = {}  # between versions that the detector took for the same
    replays: dict[str, _Counts] = {}  # between two readings of the same bytes
    lists: frozenset[tuple[str, str]] = frozenset()  # one response of the first calls for several
    joins: frozenset[str] = frozenset()  # those whose sibling requests make one item together

    def note_several(self, parent: str, child: str) -> None:
        """One response of `parent` has yielded several requests for `child`, and no item."""
        self.lists |= {(parent, child)}

    def note_join(self, name: str, *, joins: bool) -> None:
        self.joins = self.joins | {name} if joins else self.joins - {name}

    def has_changed(
        self, visit: Visit, fields: Fields, version: int, confirm: Callable[[Visit, bool], None]
    ) -> bool:
        """Whether the visit has found a change that the spider would notice.

        `confirm` is told whether the items differ, where they are a fair test of the detector.
        """
        record, download, old = visit.record, visit.download, visit.record.fields
        is_same_code, verdict = record.version == version, download and download.verdict
        if download is None or download.not_modified:
            return self._note_same_bytes(visit, fields, version)
        if (
            visit.failed
            or not visit.known
            or visit.page.has(Flag.GONE)
            or download.status == "gone"
        ):
            return False
        # The status may only repeat news that was not delivered. The rate learns what was seen.
        looks_changed = (verdict or download).status == "changed"
        if visit.error or not verdict:
            return looks_changed
        # The detector sees only the page's own response, so follow-ups are compared by their bytes.
        bodies = Counter(each.body for each in visit.kept)
        differing = (bodies - Counter(each.body for each in visit.stored)).total()
        suspected = looks_changed or bool(
            visit.follow_ups and (not bodies or differing > (not verdict.identical))
        )
        if not suspected and (verdict.identical or not is_same_code):
            return self._note_same_bytes(visit, fields, version)
        if not is_same_code and visit.items and old.keys() - {_CB_DATA}:
            # A field that new code has added or removed says nothing about the page.
            shared = old.keys() & fields.keys()
            old, fields = ({name: each[name] for name in shared} for each in (old, fields))
        differs = self.differ(record.callback_name, old, fields, visit.varied, suspected=suspected)
        if differs is not None and is_same_code and visit.items and not visit.follow_ups:
            confirm(visit, differs)
        # A product's links to others come and go. Those of a list are its content.
        has_lost = visit.page.role != Role.LEAF and not visit.links.issuperset(visit.links_before)
        is_unread = suspected and differs is None and bool(visit.items or not visit.links)
        return bool(differs or visit.new_links or has_lost or is_unread)

    def differ(
        self, name: str, old: Fields, new: Fields, varied: Iterable[str], *, suspected: bool
    ) -> bool | None:
        """Whether a download's output differs because of the page. None if the fields cannot tell.

        `suspected` says that the detector has seen a change too. One of the `varied` fields that
        differs on replays may still hide it, as a price at the day's exchange rate would.
        """
        replays = self.replays.get(name, {})
        telling = [field for field in old.keys() | new.keys() if not _is_unsteady(replays, field)]
        differing = [field for field in telling if old.get(field) != new.get(field)]
        if suspected:
            may_hide = not telling or any(_is_unsteady(replays, field) for field in varied)
            return None if may_hide and not differing else bool(differing)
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

    def _note_same_bytes(self, visit: Visit, fields: Fields, version: int) -> bool:
        """If the code is the same too, learn that what differs is not from the page. False."""
        record = visit.record
        if record.version == version and not (visit.error or visit.incomplete):
            _count(self.replays.setdefault(record.callback_name, {}), record.fields, fields)
            if visit.download:  # a field that only carried noise would rarely see the same bytes
                _count(self.fields.setdefault(record.callback_name, {}), record.fields, fields)
        return False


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


def _count(counts: _Counts, old: Fields, new: Fields) -> None:
    for name in old.keys() & new.keys():
        equal, compared = counts.get(name, (0, 0))
        if compared >= _MEMORY:
            equal, compared = equal // 2, compared // 2
        if name in counts or len(counts) < _MOST_FIELDS:
            counts[name] = equal + (old[name] == new[name]), compared + 1


def _is_unsteady(counts: _Counts, name: str) -> bool:
    equal, compared = counts.get(name, (1, 0))
    return equal <= _STEADY * compared
