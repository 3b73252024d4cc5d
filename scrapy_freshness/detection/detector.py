"""Judges a fetched body against its last usable version."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal
from weakref import WeakKeyDictionary

from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import notices
from scrapy_freshness.detection.comparison import Difference, compare, lacking, look_closer
from scrapy_freshness.detection.content import Block, Content, Zone, digest
from scrapy_freshness.detection.document import Document
from scrapy_freshness.detection.fingerprint import VERSION, Extent, Fingerprint, Header
from scrapy_freshness.detection.reading import Reading
from scrapy_freshness.detection.selectors import Selection, Selectors
from scrapy_freshness.detection.site import Site

Status = Literal["new", "changed", "unchanged", "unavailable", "gone"]

_MOST_REGIONS = 5
_SMALLEST_CHANGE = 0.0001
_PLAIN_LINKS = re.compile(r"(?:\0/[\w/.-]*)*")
_FIRST = "This is the first usable version."
_LOST = "Nothing is left of the last version to compare with."
_UPGRADED = "The detector was upgraded, so this version is the baseline."
_ONLY_NOISE = "At most markup, navigation, ads or other noise differ."


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    fingerprint: bytes  # to store, unless the page is unavailable or gone
    reason: str  # never quotes the page, which may hold secrets
    size: float = 0.0  # the share of the content that differs
    regions: tuple[str, ...] = ()
    content: int = 0  # equal for pages that show the same thing; rougher on a first visit
    login_form: bool = False
    identical: bool = False  # the same bytes as the last version
    # For `Detector.confirm`: the key of each region that differs, and whether that counted. If
    # nothing did, the two versions.
    differing: dict[int, bool] = field(default_factory=dict, repr=False, compare=False)
    versions: tuple[Document, ...] = field(default=(), repr=False, compare=False)


class Detector:
    def __init__(self, selectors: Selectors) -> None:
        self._selectors = selectors
        # `judge` and `text` are called in turn on one document, and share its reading.
        self._readings: WeakKeyDictionary[Document, Reading] = WeakKeyDictionary()

    def judge(
        self,
        document: Document,
        fingerprint: bytes | None,
        site: Site,
        previous: Document | None = None,
    ) -> Verdict:
        """The verdict on a body that came with a 2xx status. It also teaches `site`.

        `fingerprint` is that of the last usable version, and `previous` its stored response.
        """
        body = xxh3_64_intdigest(document.body)
        header = Header.read(fingerprint or b"")
        if fingerprint and header and header.body == body:
            return _as_before(header, fingerprint, body, site)
        reading = self._read(document, site.thorough)
        if not fingerprint:
            if header := reading.glance():
                return Verdict("new", header.onto(), _FIRST, 0.0, (), *header.summary)
            return _unusable(reading, site) or _verdict(reading, "new", _FIRST)
        verdict = _judge_revisit(reading, fingerprint, previous, site)
        if previous and verdict.status == "unchanged":
            return replace(verdict, versions=(previous.bare(), reading.document))
        return verdict

    @staticmethod
    def describes(fingerprint: bytes, body: bytes) -> bool:
        """Whether `body` is the version that the fingerprint was taken of."""
        header = Header.read(fingerprint)
        return header is not None and header.body == xxh3_64_intdigest(body)

    def standalone(self, document: Document, fingerprint: bytes) -> bytes:
        """The fingerprint to store, in place of the verdict's, if the response is not stored."""
        header = Header.read(fingerprint)
        if header and header.version == VERSION and Fingerprint.unpack(fingerprint):
            return fingerprint
        new = self._read(document)
        return new.fingerprint.pack(new.header._replace(rested=bool(header and header.rested)))

    def confirm(self, verdict: Verdict, site: Site, items_differ: bool) -> None:
        """Learn from whether the spider's items differ, because of the page, from the last ones."""
        if verdict.identical or verdict.status not in ("changed", "unchanged"):
            return
        unnoticed = items_differ and verdict.status == "unchanged"
        # Where something counted, that explains the items, and the rest is no suspect.
        keys = [
            key
            for key, counted in verdict.differing.items()
            if counted or unnoticed or not items_differ
        ]
        if unnoticed and verdict.versions:
            old, new = (
                {(r.key, r.digest) for r in self._read(each, thorough=True).content.regions}
                for each in verdict.versions
            )
            keys += {key for key, _ in old ^ new}.difference(keys)
            unnoticed = bool(keys)  # or else reading more of the pages would not help
        site.note_items(keys, items_differ, unnoticed)

    def learn_not_found(self, document: Document, site: Site) -> None:
        """Remember a body that came with 404 or 410, to know it when it comes with 200."""
        content = Reading(document, Selection()).content
        # An application's empty shell is the same for pages that exist and pages that do not.
        if not content.is_empty and any(block.text for block in content.blocks(Zone.MAIN)):
            site.add_not_found(notices.signature(content, document.url))

    def text(self, document: Document) -> str:
        """The text of the content, without navigation, ads and other noise."""
        content = self._read(document).content
        if content.shown:
            return " ".join(" ".join([*content.shown, content.title]).split())
        return " ".join([block.text for block in content.blocks(Zone.MAIN) if block.text])

    def differing(
        self, old: Document, new: Document, verdict: Verdict
    ) -> tuple[list[Block], list[Block]]:
        """The blocks that a change has removed and added, in the regions that counted."""
        thorough = self._read(new).selection.thorough
        before, after = (
            [
                block
                for region in self._read(each, thorough).content.regions
                if region.zone == Zone.MAIN or verdict.differing.get(region.key)
                for block in region.blocks
            ]
            for each in (old, new)
        )
        return lacking(before, after), lacking(after, before)

    def _read(self, document: Document, thorough: bool | None = None) -> Reading:
        reading = self._readings.get(document)
        if not reading or thorough not in (None, reading.selection.thorough):
            reading = Reading(document, self._selectors.for_url(document.url, bool(thorough)))
            self._readings[document] = reading
        return reading


def _as_before(header: Header, fingerprint: bytes, body: int, site: Site) -> Verdict:
    site.note_revisit([])
    identical = header.body == body
    fingerprint = header._replace(body=body, rested=True).onto(fingerprint)
    reason = "The bytes are the same as last time." if identical else _ONLY_NOISE
    return Verdict("unchanged", fingerprint, reason, 0.0, (), *header.summary, identical)


def _verdict(new: Reading, status: Status, reason: str, size: float = 0.0) -> Verdict:
    return Verdict(status, new.fingerprint.pack(new.header), reason, size, (), *new.header.summary)


def _unusable(new: Reading, site: Site) -> Verdict | None:
    """With nothing to compare with, only the plainest signs make a page unusable."""
    if new.content.is_blank and not new.content.title and b"<script" not in new.document.body:
        return _verdict(new, "unavailable", "The page is blank.")
    if new.notice.is_certain and new.notice.kind in ("a bot check", "an outage notice"):
        return _verdict(new, "unavailable", f"The page is {new.notice.kind}.")
    if new.notice.kind == "a not-found page" and _is_sites_not_found(new, site):
        return _verdict(new, "gone", "The page is the site's not-found page.")
    return None


def _is_sites_not_found(new: Reading, site: Site) -> bool:
    if not site.not_found:
        return False
    whole = new if new.selection == Selection() else Reading(new.document, Selection())
    return notices.signature(whole.content, new.document.url) in site.not_found


def _judge_revisit(new: Reading, stored: bytes, previous: Document | None, site: Site) -> Verdict:
    header, old, last = Header.read(stored), Fingerprint.unpack(stored), None
    if header and old and header.version == VERSION and new.is_read_like(old):
        if old.source == new.source:
            return _as_before(header, stored, new.body, site)
    elif previous:
        if header and not old and new.is_plainly_like(previous):
            return _as_before(header, stored, new.body, site)
        reading = Reading(previous, new.selection)
        if new.source and new.source == reading.source and new.content.source:
            header = new.header._replace(body=reading.body)
            return _as_before(header, new.fingerprint.pack(header), new.body, site)
        header = reading.header._replace(rested=bool(header and header.rested))
        old, last = reading.fingerprint, reading.content
        del reading  # whose tree would stay in memory while the new version is read
    if not (header and old):
        if header and header.version != VERSION:
            return _unusable(new, site) or _verdict(new, "unchanged", _UPGRADED)
        return _unusable(new, site) or _verdict(new, "changed", _LOST, 1.0)

    # With no response to read again in the new way, the old way decides once more.
    like = (
        new if new.is_read_like(old) else Reading(new.document, old.selection, bool(old.in_order))
    )
    content, now, extent = like.content, like.fingerprint, old.measure(like.content)
    kind = notices.stand_in(content, like.notice, now, old, extent.kept, header.login_form)
    if not now.is_named_like(old) and _is_sites_not_found(new, site):
        kind = "a not-found page"
    if kind and extent.size:
        status: Status = "gone" if kind == "a not-found page" else "unavailable"
        return _verdict(new, status, f"{kind.capitalize()} stands in place of the page.")
    if header.version != VERSION:
        return _judge_by_sketch(new, content, extent, old)

    differences = compare(like, old, header.rested, site)
    zones = {each.new.zone for each in differences if not each.excuse}
    # The stored response costs a parse, and can excuse no plain edit of the main content.
    may_be_relaid = old.noise != now.noise and not (extent.added and extent.removed)
    if previous and zones and (Zone.MAIN not in zones or may_be_relaid):
        look_closer(differences, last or Reading(previous, new.selection).content, content, site)
    return _conclude(new, differences, extent, site)


def _judge_by_sketch(new: Reading, content: Content, extent: Extent, old: Fingerprint) -> Verdict:
    """Every release digests plain text alike, so a plain block is new if the sketch lacks it."""
    main = {id(block) for block in content.regions[0].blocks} if content.regions else set()
    are_plain = [
        block.digest in (digest(block.text), digest("".join((block.text + block.marks).split())))
        and _PLAIN_LINKS.fullmatch(block.marks)
        for block in extent.added
        if id(block) in main
    ]
    # Releases disagree on margins, so a block that is gone tells only where there were none.
    had_margins = any(region.zone == Zone.MARGIN for region in old.regions)
    if any(are_plain) or (extent.removed and not extent.added and not had_margins):
        return _verdict(new, "changed", "The text differs.", max(extent.size, _SMALLEST_CHANGE))
    return _verdict(new, "unchanged", _UPGRADED)


def _conclude(new: Reading, differences: list[Difference], extent: Extent, site: Site) -> Verdict:
    ignored = {(each.region.name, each.excuse) for each in differences if each.excuse}
    noise = {(r.name, r.reason) for r in new.content.regions if r.zone == Zone.NOISE}
    for name, reason in ignored | noise:
        site.count_ignored(name or "a removed region", reason)
    counted = [each.region for each in differences if not each.excuse]
    differing = {each.new.key: not each.excuse for each in differences}
    if not counted:
        excuses = "; ".join(sorted({excuse for _, excuse in ignored}))
        reason = f"Only noise differs ({excuses})." if excuses else _ONLY_NOISE
        return replace(_verdict(new, "unchanged", reason), differing=differing)
    added = {id(block) for block in extent.added}
    places = [
        (place or region.name or "a removed region")[:80]
        for region in counted
        for place in [block.place for block in region.blocks if id(block) in added] or [""]
    ]
    size = max(extent.size, _SMALLEST_CHANGE)
    reason = f"{f'About {size:.0%}' if size >= 0.01 else 'Less than 1%'} of the content differs."
    if counted[0].name == "bytes":
        reason = f"The bytes differ, and only they are compared because {counted[0].reason}."
    return replace(
        _verdict(new, "changed", reason, size),
        regions=(*dict.fromkeys(places),)[:_MOST_REGIONS],
        differing={} if any(region.zone == Zone.MAIN for region in counted) else differing,
    )
