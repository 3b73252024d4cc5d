"""Judges each difference between two versions: by its kind, and by the habits of the site."""

from collections import Counter
from operator import attrgetter

from msgspec import Struct

from scrapy_freshness.detection.content import Block, Content, Region, Zone, combine
from scrapy_freshness.detection.fingerprint import Fingerprint, RegionPrint
from scrapy_freshness.detection.html.phrases import OFFER
from scrapy_freshness.detection.html.zones import HIDDEN
from scrapy_freshness.detection.reading import Reading
from scrapy_freshness.detection.site import Site
from scrapy_freshness.detection.values import is_token

CHURN = "different on every visit"
SITE_WIDE = "the same difference across the site"
AT_ONCE = "tokens that were all replaced at once"
LAYOUT = "the same content, laid out differently"


class Difference(Struct):
    """A region that differs. One that is gone has no blocks and no name."""

    region: Region
    new: RegionPrint
    old: RegionPrint | None
    excuse: str = ""  # why it does not count

    def find_old(self, content: Content) -> Region:
        """The region as it was, in the content of the last version."""
        was = (self.old.key, self.old.digest) if self.old else None
        found = (region for region in content.regions if (region.key, region.digest) == was)
        return next(found, Region("", self.new.zone))


def compare(new: Reading, old: Fingerprint, rested: bool, site: Site) -> list[Difference]:
    """The regions that differ, as far as digests tell. It also teaches the site."""
    olds, prints = list(old.regions), new.fingerprint.regions
    # Regions pair up by content first, because a deploy can rename them all.
    for now in prints:
        now.still = bool(_take(olds, "digest", now.digest))
    differences = [
        Difference(region, now, _take(olds, "key", now.key))
        for region, now in zip(new.content.watched(new.selection.thorough), prints, strict=True)
        if not now.still
    ]
    for lost in olds:
        differences.append(
            Difference(Region("", lost.zone), RegionPrint(lost.key, lost.zone), lost)
        )
    is_relaid = bool(old.in_order) and old.in_order == new.fingerprint.in_order
    is_edited = not is_relaid and any(each.new.zone == Zone.MAIN for each in differences)
    kinds = []
    for each in differences:
        now, was = each.new, each.old
        if was and rested:
            was.still, was.streak, was.word_streak = True, 0, 0
        if is_relaid and now.zone <= Zone.MARGIN:
            each.excuse = LAYOUT
        elif now.zone == Zone.MAIN or (was and was.zone == Zone.MAIN) or site.is_read(now.key):
            continue
        elif now.zone == Zone.NOISE or (now.zone == Zone.TOKEN and not (was and now.digest)):
            each.excuse = each.region.reason or "a machine's value"
        elif now.zone == Zone.MARGIN or not is_edited:  # a value may change along with its text
            own = [] if is_edited else _kinds(each)
            kinds += own
            if was and _churns(now, was):
                each.excuse = CHURN
            elif any(map(site.is_widespread, own)):
                each.excuse = SITE_WIDE
    site.note_revisit(kinds)
    return differences


def _take(prints: list[RegionPrint], field: str, value: int) -> RegionPrint | None:
    for index, candidate in enumerate(prints):
        if getattr(candidate, field) == value:
            return prints.pop(index)
    return None


def _churns(now: RegionPrint, was: RegionPrint) -> bool:
    """Whether a region differs for the third visit running. It also counts this one."""
    if now.zone == Zone.WORDING:  # only a return to the wording before is a split test
        now.shape = was.digest >> 31
        now.streak = min(was.streak + 1, 3) if was.shape == now.digest >> 31 else 0
        return now.streak > 1
    now.streak = min(was.streak + 1, 3)
    # Churning digits do not silence the words around them.
    now.word_streak = min(was.word_streak + 1, 3) if now.shape != was.shape else 0
    return (now.word_streak or now.streak) > 2


def _kinds(difference: Difference) -> list[int]:
    """Numbers that are equal on pages that differ in the same way."""
    now, was = difference.new, difference.old
    is_still = was is None or was.still
    same_place = [now.key, is_still, bool(was and now.shape != was.shape)]
    same_edit = [now.digest, was.digest if was else 0]
    if now.zone in (Zone.VALUE, Zone.TOKEN):
        kinds = [same_place]
    elif now.zone == Zone.WORDING or any(OFFER.search(b.text) for b in difference.region.blocks):
        kinds = []
    else:  # shown text that has stood still is excused only by the very same edit on other pages
        kinds = [same_edit] if is_still else [same_place, same_edit]
    return [combine(kind) >> 31 for kind in kinds]


def look_closer(differences: list[Difference], old: Content, new: Content, site: Site) -> None:
    """Excuse the differences that only the two versions side by side show to be noise."""
    pairs = []
    for each in differences:
        was = each.find_old(old)
        if each.excuse or site.is_read(each.new.key) or (each.old and not was.name):
            continue
        if each.new.zone in (Zone.VALUE, Zone.TOKEN):
            each.excuse = AT_ONCE if _are_replaced_at_once(was, each.region) else ""
        elif all(block.line >= 0 for block in was.blocks[:1] + each.region.blocks[:1]):
            pairs.append((was, each))
    before = [block for was, _ in pairs for block in was.blocks]
    after = [block for _, each in pairs for block in each.region.blocks]
    if _rest(before, after, old, new) == _rest(after, before, new, old):
        for _, each in pairs:
            each.excuse = LAYOUT


def _are_replaced_at_once(was: Region, now: Region) -> bool:
    old, new = ([block.text for block in region.blocks] for region in (was, now))
    if len(old) != len(new) or len(new) < 2 or not set(old).isdisjoint(new):
        return False
    # A token that several targets share cannot say which document each of them is.
    is_shared = len({block.marks for block in now.blocks}) > 2 and len({*old, *new}) == 2
    return now.zone == Zone.TOKEN or (is_shared and is_token(new[0]))


def _rest(own: list[Block], others: list[Block], here: Content, there: Content) -> list[int]:
    """The digests of some lines, less those that the other version shows too, but as noise."""
    crossed: Counter[str] = Counter()
    for content, step in (there, 1), (here, -1):
        for region in content.regions:
            for block in region.blocks if region.zone == Zone.NOISE else ():
                crossed[block.text] += step * (block.line >= 0 and region.reason != HIDDEN)
    dropped = set()
    for block in lacking(own, others):
        crossed[block.text] -= 1
        if crossed[block.text] >= 0:
            dropped.add(block.line)
    return [b.digest for b in sorted(own, key=attrgetter("line")) if b.line not in dropped]


def lacking(blocks: list[Block], others: list[Block]) -> list[Block]:
    """The blocks that have no equal among the others."""
    counts, found = Counter(block.digest for block in others), []
    for block in blocks:
        counts[block.digest] -= 1
        if counts[block.digest] < 0:
            found.append(block)
    return found
