"""Judges a fetched body against its last usable version."""

from dataclasses import dataclass, field, replace
from typing import Literal
from weakref import WeakKeyDictionary

from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import notices
from scrapy_freshness.detection.comparison import Difference, compare, look_closer
from scrapy_freshness.detection.content import Zone, digest
from scrapy_freshness.detection.document import Document
from scrapy_freshness.detection.fingerprint import VERSION, Extent, Fingerprint, Header
from scrapy_freshness.detection.formats import Reading
from scrapy_freshness.detection.selectors import Selection, Selectors
from scrapy_freshness.detection.site import Site
from scrapy_freshness.detection.version import Version

Status = Literal["new", "changed", "unchanged", "unavailable", "gone"]

_MOST_REGIONS = 5
_SMALLEST_CHANGE = 0.0001
_FIRST = "This is the first usable version."
_ONLY_NOISE = "At most markup, navigation, ads or other noise differ."


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    fingerprint: bytes  # to store, unless the page is unavailable or gone
    reason: str  # never quotes the page, which may hold secrets
    size: float = 0.0  # the share of the content that differs
    regions: tuple[str, ...] = ()
    content: int = 0  # equal for pages that show the same thing; rougher on a first visit
    template: int = 0  # equal for pages that are built alike
    login_form: bool = False
    identical: bool = False  # the same bytes as the last version
    # For `Detector.confirm`: the key of each region that differs, and whether that counted. If
    # nothing did, the two versions.
    differing: dict[int, bool] = field(default_factory=dict, repr=False, compare=False)
    versions: tuple[Document, ...] = field(default=(), repr=False, compare=False)


class Detector:
    def __init__(self, selectors: Selectors) -> None:
        self._selectors = selectors
        # `judge`, `cards` and `text` are called in turn on one document, and share its reading.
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
            return _judge_first(reading, site)
        verdict = _judge_revisit(reading, fingerprint, previous, site)
        if previous and verdict.status == "unchanged":
            return replace(verdict, versions=(previous.bare(), reading.document))
        return verdict

    def standalone(self, document: Document, fingerprint: bytes) -> bytes:
        """The fingerprint to store, in place of the verdict's, if the response is not stored."""
        header = Header.read(fingerprint)
        if header and header.version == VERSION and Fingerprint.unpack(fingerprint):
            return fingerprint
        version = Version(self._read(document))
        return version.fingerprint.pack(_header(version, rested=bool(header and header.rested)))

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
        site.note_items(keys, items_differ, unnoticed)

    def learn_not_found(self, document: Document, site: Site) -> None:
        """Remember a body that came with 404 or 410, to know it when it comes with 200."""
        content = Reading(document, Selection()).content
        # An application's empty shell is the same for pages that exist and pages that do not.
        if not content.is_empty and any(block.text for block in content.blocks(Zone.MAIN)):
            site.add_not_found(notices.signature(content, document.url))

    def cards(self, document: Document) -> dict[str, int]:
        """For each link in the cards or rows of a list page, a 32-bit digest of its card."""
        return self._read(document).cards()

    def text(self, document: Document) -> str:
        """The text of the content, without navigation, ads and other noise."""
        content = self._read(document).content
        if content.shown:
            return " ".join(" ".join([*content.shown, content.title]).split())
        return " ".join([block.text for block in content.blocks(Zone.MAIN) if block.text])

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
    summary = header.content, header.template, header.login_form
    return Verdict("unchanged", fingerprint, reason, 0.0, (), *summary, identical)


def _header(version: Version, rested: bool = False) -> Header:
    body, template = xxh3_64_intdigest(version.reading.document.body), version.reading.template
    return Header(VERSION, body, version.digest, template, version.content.login_form, rested)


def _verdict(
    new: Version, status: Status, reason: str, size: float = 0.0, regions: tuple[str, ...] = ()
) -> Verdict:
    header = _header(new)
    summary = header.content, header.template, header.login_form
    return Verdict(status, new.fingerprint.pack(header), reason, size, regions, *summary)


def _judge_first(reading: Reading, site: Site) -> Verdict:
    """With nothing to compare with, only the plainest signs make a page unusable."""
    if (content := reading.glance()) is not None:
        body = xxh3_64_intdigest(reading.document.body)
        header = Header(VERSION, body, content, reading.template, login_form=False)
        return Verdict("new", header.onto(), _FIRST, content=content, template=header.template)
    new = Version(reading)
    return _verdict(new, *(_unusable(new, site) or ("new", _FIRST)))


def _unusable(new: Version, site: Site) -> tuple[Status, str] | None:
    content, notice = new.content, new.notice
    if content.is_blank and not content.title and b"<script" not in new.reading.document.body:
        return "unavailable", "The page is blank."
    if notice.is_certain and notice.kind in ("a bot check", "an outage notice"):
        return "unavailable", f"The page is {notice.kind}."
    if notice.kind == "a not-found page" and _is_sites_not_found(new, site):
        return "gone", "The page is the site's not-found page."
    return None


def _judge_revisit(
    reading: Reading, stored: bytes, previous: Document | None, site: Site
) -> Verdict:
    header, old = Header.read(stored), Fingerprint.unpack(stored)
    is_current = header and header.version == VERSION
    last = None
    if header and old and is_current and old.selection == reading.selection:
        if old.source == reading.source:
            return _as_before(header, stored, xxh3_64_intdigest(reading.document.body), site)
    elif previous:
        last = Reading(previous, reading.selection)
        if reading.source and reading.source == last.source and reading.content.source:
            last = reading  # it says the same, so reading the one reads both
        before = Version(last)
        header, old = _header(before, bool(header and header.rested)), before.fingerprint
    elif not (header and old and is_current):
        return _judge_without_fingerprint(Version(reading), header, old, site)

    new = like = Version(reading)
    if old.selection != reading.selection:  # with no response to read again, the old one decides
        like = Version(Reading(reading.document, old.selection))
    extent = old.measure(like.blocks)
    if extent.size and (outcome := _stand_in(like, old, header, extent, site)):
        return _verdict(new, *outcome)
    differences = compare(like, old, header.rested, site)
    if previous and _is_in_doubt(differences, extent, old.noise != new.fingerprint.noise):
        last = last or Reading(previous, reading.selection)
        look_closer(differences, last.content, new.content, site)
    return _conclude(new, differences, extent, site)


def _is_in_doubt(differences: list[Difference], extent: Extent, noise_differs: bool) -> bool:
    """Whether it is worth a parse to look at the stored response."""
    zones = {each.region.zone for each in differences if not each.excuse}
    if Zone.MAIN in zones:
        return noise_differs and not (extent.added and extent.removed)
    return bool(zones)


def _conclude(new: Version, differences: list[Difference], extent: Extent, site: Site) -> Verdict:
    ignored = {(each.region.name, each.excuse) for each in differences if each.excuse}
    noise = [r for r in new.content.regions if r.zone >= Zone.NOISE and r.blocks[0].line >= 0]
    for name, reason in ignored.union((region.name, region.reason) for region in noise):
        if name:
            site.count_ignored(name, reason)
    counted = [each.region for each in differences if not each.excuse]
    if not counted:
        excuses = "; ".join(sorted({excuse for _, excuse in ignored}))
        reason = f"Only noise differs ({excuses})." if excuses else _ONLY_NOISE
        verdict = _verdict(new, "unchanged", reason)
    else:
        added = {id(block) for block in extent.added}
        places = [
            (place or region.name or "a removed region")[:80]
            for region in counted
            for place in [block.place for block in region.blocks if id(block) in added] or [""]
        ]
        size = max(extent.size, _SMALLEST_CHANGE)
        reason = (
            f"{f'About {size:.0%}' if size >= 0.01 else 'Less than 1%'} of the content differs."
        )
        if counted[0].name == "bytes":
            reason = f"The bytes differ, and only they are compared because {counted[0].reason}."
        verdict = _verdict(new, "changed", reason, size, (*dict.fromkeys(places),)[:_MOST_REGIONS])
    if all(region.zone != Zone.MAIN for region in counted):
        verdict.differing.update({each.new.key: not each.excuse for each in differences})
    return verdict


def _judge_without_fingerprint(
    new: Version, header: Header | None, old: Fingerprint | None, site: Site
) -> Verdict:
    """The last version is not stored, and its fingerprint is damaged or of another release."""
    if outcome := _unusable(new, site):
        return _verdict(new, *outcome)
    if not header or header.version == VERSION:
        return _verdict(new, "changed", "Nothing is left of the last version to compare with.", 1.0)
    if old:
        like = Version(Reading(new.reading.document, old.selection))
        extent = old.measure(like.blocks)
        if extent.size and (outcome := _stand_in(like, old, header, extent, site)):
            return _verdict(new, *outcome)
        # Every release digests plain text alike, so such a block is new if the sketch lacks it.
        unsure = {id(block) for block in like.content.blocks(Zone.MARGIN)}
        is_plain = [
            id(block) not in unsure
            and block.digest in (digest(block.text), digest("".join(block.text.split())))
            for block in extent.added
        ]
        if is_plain and (all if old.level else any)(is_plain):
            size = max(extent.size, _SMALLEST_CHANGE)
            return _verdict(new, "changed", "The text differs.", size)
    return _verdict(new, "unchanged", "The detector was upgraded, so this version is the baseline.")


def _stand_in(
    new: Version, old: Fingerprint, header: Header, extent: Extent, site: Site
) -> tuple[Status, str] | None:
    """The verdict if something else has taken the place of a known page."""
    content, notice, now = new.content, new.notice, new.fingerprint
    if content.is_empty and old.notice != "blank" and (content.is_blank or old.heading):
        return "unavailable", "The page is blank."
    if content.is_error and not old.notice and now.title != old.title:
        return "unavailable", "An error message stands in place of the data."
    is_replaced = extent.kept < 0.5
    is_small = now.size < 3 * notices.LONGEST_NOTICE
    keeps_name = now.heading == old.heading and bool(old.heading or now.title == old.title)
    is_login = content.login_form and not header.login_form and is_replaced and is_small
    if is_login and not (keeps_name and old.heading and notices.says_more_than_login(content)):
        return "unavailable", "A login form stands in place of the page."
    if not keeps_name and _is_sites_not_found(new, site):
        return "gone", "The site's not-found page stands in place of the page."
    has_shrunk = now.size < min(old.size / 2, 300) and is_replaced and not keeps_name
    if has_shrunk and not notice.kind and notices.is_bare_trouble(content):
        return "unavailable", "An error message stands in place of the page."
    if notice.kind in ("", old.notice, "an error message"):
        return None
    # A page that keeps most of its text, or its name and its length, has only been edited.
    is_edited = not is_replaced or (keeps_name and now.size * 3 > old.size)
    if is_edited and (keeps_name or not notice.is_certain):
        return None
    status: Status = "gone" if notice.kind == "a not-found page" else "unavailable"
    return status, f"{notice.kind.capitalize()} stands in place of the page."


def _is_sites_not_found(new: Version, site: Site) -> bool:
    if not site.not_found:
        return False
    document, is_selected = new.reading.document, new.reading.selection != Selection()
    content = Reading(document, Selection()).content if is_selected else new.content
    return notices.signature(content, document.url) in site.not_found
