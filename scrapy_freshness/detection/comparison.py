"""Judges each difference between two versions: by its kind, and by the habits of the site."""

import re
from collections import Counter
from operator import attrgetter

from msgspec import Struct

from scrapy_freshness.detection.content import Block, Content, Region, Zone, combine
from scrapy_freshness.detection.fingerprint import Fingerprint, RegionPrint
from scrapy_freshness.detection.html.phrases import OFFER
from scrapy_freshness.detection.site import Site
from scrapy_freshness.detection.values import is_token
from scrapy_freshness.detection.version import Version

CHURN = "different on every visit"
SITE_WIDE = "the same difference across the site"
AT_ONCE = "tokens that were all replaced at once"
LAYOUT = "the same content, laid out differently"

_LABEL = re.compile(r"\s*(?:[^\s\d.:!]{1,20}\s*){0,4}")


class Difference(Struct):
    """A region that differs. One that is gone has no blocks and no name."""

    region: Region
    new: RegionPrint
    old: RegionPrint | None
    excuse: str = ""  # why it does not count


def compare(new: Version, old: Fingerprint, rested: bool, site: Site) -> list[Difference]:
    """The regions that differ, as far as digests tell. It also teaches the site."""
    olds, prints = list(old.regions), new.fingerprint.regions
    # Regions pair up by content first, because a deploy can rename them all.
    for now in prints:
        now.still = bool(_take(olds, "digest", now.digest))
    differences = [
        Difference(region, now, _take(olds, "key", now.key))
        for region, now in zip(new.regions, prints, strict=True)
        if not now.still
    ]
    differences += [
        Difference(Region("", o.zone), RegionPrint(o.key, o.zone, 0, 0), o) for o in olds
    ]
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
            each.excuse = each.region.reason or "not shown"
        elif now.zone == Zone.MARGIN or not is_edited:  # a value may change along with its text
            own = _kinds(each)
            kinds += own
            is_widespread = any(map(site.is_widespread, own))
            each.excuse = CHURN if was and _churns(now, was) else SITE_WIDE * is_widespread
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
    kinds = [[now.key, is_still, bool(was and now.shape != was.shape)]]
    if now.zone == Zone.MARGIN:
        # Shown text that has stood still is excused only by the very same edit on other pages.
        is_offer = any(OFFER.search(block.text) for block in difference.region.blocks)
        kinds = kinds * (not is_still) + [[now.digest, was.digest if was else 0]]
        kinds *= not is_offer
    return [combine(kind) >> 31 for kind in kinds if now.zone != Zone.WORDING]


def look_closer(differences: list[Difference], old: Content, new: Content, site: Site) -> None:
    """Excuse the differences that only the two versions side by side show to be noise."""
    doubted = [each for each in differences if not each.excuse and not site.is_read(each.new.key)]
    olds = {(region.key, region.digest): region for region in old.regions}
    lines: list[Difference] = []
    before: list[tuple[Block, Zone]] = []
    after: list[tuple[Block, Zone]] = []
    for each in doubted:
        was = olds.get((each.old.key, each.old.digest)) if each.old else None
        if each.old and not was:
            return  # the stored response is not the version that the fingerprint describes
        blocks = was.blocks if was else []
        if each.region.zone in (Zone.VALUE, Zone.TOKEN):
            each.excuse = AT_ONCE * _are_replaced_at_once(blocks, each.region)
        elif all(block.line >= 0 for block in (*blocks[:1], *each.region.blocks[:1])):
            lines.append(each)
            before += [(block, was.zone) for block in blocks] if was else []
            after += [(block, each.region.zone) for block in each.region.blocks]
    if lines and _is_same_text(before, after, _noise(old), _noise(new)):
        for each in lines:
            each.excuse = LAYOUT


def _are_replaced_at_once(before: list[Block], region: Region) -> bool:
    old, new = (
        [block.text.partition(" in ")[0] for block in side] for side in (before, region.blocks)
    )
    if len(old) != len(new) or len(new) < 2 or not set(old).isdisjoint(new):
        return False
    # A token that several targets share cannot say which document each of them is.
    is_shared = len({block.text for block in region.blocks}) > 2 and len({*old, *new}) == 2
    return region.zone == Zone.TOKEN or (is_shared and is_token(new[0]))


def _noise(content: Content) -> Counter[str]:
    return Counter(block.text for block in content.blocks(Zone.NOISE) if block.line >= 0)


def _is_same_text(
    before: list[tuple[Block, Zone]],
    after: list[tuple[Block, Zone]],
    old_noise: Counter[str],
    new_noise: Counter[str],
) -> bool:
    """Whether lines only crossed the border of the noise, or labels came or went in a margin."""
    sides, labels = [], []
    for own, other, crossed in (
        (before, after, new_noise - old_noise),
        (after, before, old_noise - new_noise),
    ):
        surplus = Counter(block.digest for block, _ in own)
        surplus.subtract(block.digest for block, _ in other)
        kept, has_label = [], False
        for block, zone in own:
            is_label = zone == Zone.MARGIN and _is_label(block)
            if surplus[block.digest] > 0 and (crossed[block.text] > 0 or is_label):
                has_label |= crossed[block.text] <= 0
                surplus[block.digest] -= 1
                crossed[block.text] -= 1
            else:
                kept.append(block)
        sides.append([block.digest for block in sorted(kept, key=attrgetter("line"))])
        labels.append(has_label)
    return sides[0] == sides[1] and not all(labels)  # one label in place of another is an edit


def _is_label(block: Block) -> bool:
    """A few words such as "Copy link", which state no fact and lead nowhere."""
    text = block.text
    return (
        len(text) < 40
        and not block.marks
        and bool(_LABEL.fullmatch(text))
        and not OFFER.search(text)
    )
