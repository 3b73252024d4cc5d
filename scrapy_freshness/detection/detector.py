"""Judges a fetched body against the fingerprint of its last usable version."""

from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import notices
from scrapy_freshness.detection.comparison import (
    Comparison,
    Difference,
    content_digests,
    measure,
    region_prints,
    total_size,
)
from scrapy_freshness.detection.content import Region, Zone, digest
from scrapy_freshness.detection.document import Document
from scrapy_freshness.detection.fingerprint import VERSION, Fingerprint, Header, sketch
from scrapy_freshness.detection.formats import Reading
from scrapy_freshness.detection.selectors import NO_SELECTION, Selectors
from scrapy_freshness.detection.site import Site

Status = Literal["new", "changed", "unchanged", "unavailable", "gone"]

_MOST_REGIONS = 5
_SMALLEST_CHANGE = 0.0001
_ONLY_NOISE = "At most markup, navigation, ads or other noise differ."


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    fingerprint: bytes  # to store, unless the page is unavailable or gone
    reason: str  # never quotes the page, which may hold secrets
    size: float = 0.0  # the share of the content that differs
    regions: tuple[str, ...] = ()
    content: int = 0  # equal for pages that show the same thing
    template: int = 0  # equal for pages that are built alike
    login_form: bool = False
    identical: bool = False  # the same bytes as the last version


@dataclass(frozen=True, slots=True)
class _Outcome:
    status: Status
    reason: str
    size: float = 0.0
    regions: tuple[str, ...] = ()


class _Version:
    """A document as read under one selection, and its fingerprint."""

    def __init__(self, document: Document, reading: Reading) -> None:
        self.document = document
        self.content = content = reading.content
        self.blocks = content.blocks()
        self.regions = region_prints(content)
        self.digest, in_order = content_digests(content)
        size = total_size(self.blocks)
        self.notice = notices.recognise(content, document.body, size)
        self.fingerprint = Fingerprint(
            [stored for _, stored in self.regions],
            reading.selection,
            content.source,
            in_order,
            _name_digest(content.title),
            _name_digest(content.heading),
            "blank" if content.is_empty else self.notice.kind,
            size,
            *sketch(self.blocks),
        )


def _name_digest(text: str) -> int:
    return digest(text) >> 31 if text else 0


class Detector:
    def __init__(self, selectors: Selectors) -> None:
        self._selectors = selectors
        # `judge`, `cards` and `text` are called in turn on one document, and share its reading.
        self._readings: WeakKeyDictionary[Document, Reading] = WeakKeyDictionary()

    def judge(self, document: Document, previous: bytes | None, site: Site) -> Verdict:
        """The verdict on a body that came with a 2xx status. It also teaches `site`."""
        body = xxh3_64_intdigest(document.body)
        header = Header.read(previous) if previous else None
        if not previous or not header or header.version != VERSION:
            new = _Version(document, self._read(document))
            return _verdict(_judge_first(new, site, previous is not None, header), new, body, site)
        if header.body == body:
            return _as_before(header, previous, body)
        reading = self._read(document)
        old = Fingerprint.unpack(previous)
        if old and (old.source, old.selection) == (reading.source, reading.selection):
            return _as_before(header, previous, body)
        new = _Version(document, reading)
        if not old:
            return _verdict(_judge_first(new, site, True, None), new, body, site)
        return _verdict(_judge_revisit(new, old, header, site), new, body, site)

    def learn_not_found(self, document: Document, site: Site) -> None:
        """Remember a body that came with 404 or 410, to know it when it comes with 200."""
        content = Reading(document, NO_SELECTION).content
        # An application's empty shell is the same for pages that exist and pages that do not.
        if not content.is_empty and any(block.text for block in content.blocks()):
            site.add_not_found(notices.signature(content, document.url))

    def cards(self, document: Document) -> dict[str, int]:
        """For each link in the cards or rows of a list page, a 32-bit digest of its card."""
        return self._read(document).content.cards()

    def text(self, document: Document) -> str:
        """The text of the content, without navigation, ads and other noise."""
        return " ".join(
            " ".join(block.text.split())
            for region in self._read(document).content.regions
            if region.zone not in (Zone.SIDE, Zone.NOISE) and region.is_shown
            for block in region.blocks
            if block.text
        )

    def _read(self, document: Document) -> Reading:
        if not (reading := self._readings.get(document)):
            reading = Reading(document, self._selectors.for_url(document.url))
            self._readings[document] = reading
        return reading


def _as_before(header: Header, previous: bytes, body: int) -> Verdict:
    identical = header.body == body
    if not (identical and header.rested):
        previous = header._replace(body=body, rested=True).onto(previous)
    reason = "The bytes are the same as last time." if identical else _ONLY_NOISE
    summary = header.content, header.template, header.login_form
    return Verdict("unchanged", previous, reason, 0.0, (), *summary, identical)


def _verdict(outcome: _Outcome, new: _Version, body: int, site: Site) -> Verdict:
    content = new.content
    if outcome.status not in ("unavailable", "gone"):
        for name, reason in {(r.name, r.reason) for r in content.regions if r.zone == Zone.NOISE}:
            site.count_ignored(name, reason)
    if any(stored.on_trust for _, stored in new.regions):
        body = new.fingerprint.source = 0  # so that the next visit takes no shortcut
    summary = new.digest, content.template, content.login_form
    packed = new.fingerprint.pack(Header(VERSION, body, *summary, rested=False))
    return Verdict(outcome.status, packed, outcome.reason, outcome.size, outcome.regions, *summary)


def _judge_first(new: _Version, site: Site, known: bool, header: Header | None) -> _Outcome:
    """With nothing to compare with, only the plainest signs make a page unusable."""
    content, notice = new.content, new.notice
    if content.is_blank and not content.regions and b"<script" not in new.document.body:
        return _Outcome("unavailable", "The page is blank.")
    if notice.is_certain and notice.kind in ("a bot check", "an outage notice"):
        return _Outcome("unavailable", f"The page is {notice.kind}.")
    if notice.kind == "a not-found page" and _is_sites_not_found(new, site):
        return _Outcome("gone", "The page is the site's not-found page.")
    Comparison(new.regions, site, new.document.url).observe()
    if not known:
        return _Outcome("new", "This is the first usable version.")
    if header:
        return _Outcome("unchanged", "The detector was upgraded, so this version is the baseline.")
    return _Outcome("changed", "The stored fingerprint is damaged.", 1.0)


def _judge_revisit(new: _Version, old: Fingerprint, header: Header, site: Site) -> _Outcome:
    # After a change of selectors, this one visit is still judged by the old ones.
    reselected = old.selection != new.fingerprint.selection
    like = _Version(new.document, Reading(new.document, old.selection)) if reselected else new
    is_same = like.digest == header.content or like.fingerprint.in_order == old.in_order
    difference = Difference(0.0, 1.0, [], 0) if is_same else measure(like.blocks, old)
    if not is_same and (outcome := _stand_in(like, old, header, difference, site)):
        return outcome

    comparison = Comparison(like.regions, site, new.document.url)
    comparison.against(old.regions, header.rested)
    for region, excuse in comparison.excused:
        site.count_ignored(region.name, excuse)
    if not comparison.changed and not comparison.lost_region:
        if comparison.excused:
            excuses = "; ".join(sorted({excuse for _, excuse in comparison.excused}))
            return _Outcome("unchanged", f"Only regions that are noise differ ({excuses}).")
        return _Outcome("unchanged", _ONLY_NOISE)
    if is_same and not comparison.learned_change:
        return _Outcome("unchanged", "The same content is laid out differently.")
    if reselected and _now_left_out(difference, new):
        return _Outcome("unchanged", "Only what the new selectors leave out differs.")
    return _change(comparison.changed, difference)


def _now_left_out(difference: Difference, new: _Version) -> bool:
    """Whether blocks were only rewritten or added, and all lie in what is now noise."""
    regions = Reading(new.document, new.fingerprint.selection, whole=True).content.regions
    left_out, counted = (
        {
            "".join(block.text.split())
            for region in regions
            if (region.zone == Zone.NOISE) == is_noise
            for block in region.blocks
        }
        for is_noise in (True, False)
    )
    added = ["".join(block.text.split()) for block in difference.added]
    return 0 < len(added) >= difference.removed and set(added) <= left_out - counted


def _change(changed: list[Region], difference: Difference) -> _Outcome:
    added = {id(block) for block in difference.added}
    places = [
        place or region.name
        for region in changed
        for place in [block.place for block in region.blocks if id(block) in added] or [""]
    ]
    names = tuple(dict.fromkeys(place[:80] for place in places))[:_MOST_REGIONS]
    size = max(difference.size, _SMALLEST_CHANGE)
    if changed and changed[0].name == "bytes":
        reason = f"The bytes differ, and only they are compared because {changed[0].reason}."
    else:
        share = f"About {size:.0%}" if size >= 0.01 else "Less than 1%"
        reason = f"{share} of the content differs."
    return _Outcome("changed", reason, size, names or ("a removed region",))


def _stand_in(
    new: _Version, old: Fingerprint, header: Header, difference: Difference, site: Site
) -> _Outcome | None:
    """The verdict if something else has taken the place of a known page."""
    content, notice, now = new.content, new.notice, new.fingerprint
    if content.is_empty and old.notice != "blank" and (content.is_blank or old.heading):
        return _Outcome("unavailable", "The page is blank.")
    if content.is_error and not old.notice and content.template != header.template:
        return _Outcome("unavailable", "An error message stands in place of the data.")
    is_replaced = difference.kept < 0.5
    is_small = now.size < 3 * notices.LONGEST_NOTICE
    keeps_name = now.heading == old.heading and bool(old.heading or now.title == old.title)
    is_login = content.login_form and not header.login_form and is_replaced and is_small
    if is_login and not (keeps_name and old.heading and notices.says_more_than_login(content)):
        return _Outcome("unavailable", "A login form stands in place of the page.")
    if not keeps_name and _is_sites_not_found(new, site):
        return _Outcome("gone", "The site's not-found page stands in place of the page.")
    has_shrunk = now.size < min(old.size / 2, 300) and is_replaced and not keeps_name
    if has_shrunk and not notice.kind and notices.is_bare_trouble(content):
        return _Outcome("unavailable", "An error message stands in place of the page.")
    if notice.kind in ("", old.notice, "an error message"):
        return None
    # A page that keeps most of its text, or its name and its length, has only been edited.
    is_edited = not is_replaced or (keeps_name and now.size * 3 > old.size)
    if is_edited and (keeps_name or not notice.is_certain):
        return None
    status: Status = "gone" if notice.kind == "a not-found page" else "unavailable"
    return _Outcome(status, f"{notice.kind.capitalize()} stands in place of the page.")


def _is_sites_not_found(new: _Version, site: Site) -> bool:
    if not site.knows_not_found:
        return False
    selected = new.fingerprint.selection != NO_SELECTION
    content = Reading(new.document, NO_SELECTION).content if selected else new.content
    return site.is_not_found(notices.signature(content, new.document.url))
