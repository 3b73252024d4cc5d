"""Judges each difference between two versions: by its kind, and by the habits of the site."""

import re
from collections import Counter
from operator import attrgetter

from msgspec import Struct

from scrapy_freshness.detection.content import Block, Content, Region, Zone, combine
from scrapy_freshness.detection.fingerprint import Fingerprint, RegionPrint
from scrapy_freshness.detection.html.phrases import OFFER
from scrapy_freshness.detection.site import Habits, Site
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
    key: int
    old: RegionPrint | None
    excuse: str = ""  # why it does not count
    is_read: bool = False  # the spider's items follow it, so nothing excuses it


def compare(new: Version, old: Fingerprint, rested: bool, site: Site) -> list[Difference]:
    """The regions that differ, as far as digests tell. It also teaches the site."""
    olds, prints = list(old.regions), new.fingerprint.regions
    # Regions pair up by content first, because a deploy can rename them all.
    twins = [_take(olds, "digest", now.digest) for now in prints]
    pairs: list[tuple[Region, RegionPrint, RegionPrint | None]] = []
    for region, now, twin in zip(new.regions, prints, twins, strict=True):
        now.still = bool(twin)
        if not twin:
            pairs.append((region, now, _take(olds, "key", now.key)))
        elif now.zone != Zone.MAIN and site.knows(now.key):
            _step(site.habits(now.key), -1, -1)
    pairs += [(Region("", was.zone), RegionPrint(was.key, was.zone, 0, 0), was) for was in olds]

    is_relaid = bool(old.in_order) and old.in_order == new.fingerprint.in_order
    is_edited = not is_relaid and any(now.zone == Zone.MAIN for _, now, _ in pairs)
    differences, spreading = [], []
    for region, now, was in pairs:
        difference = Difference(region, now.key, was)
        differences.append(difference)
        if is_relaid and now.zone <= Zone.MARGIN:
            difference.excuse = LAYOUT
        elif now.zone != Zone.MAIN and not (was and was.zone == Zone.MAIN):
            habits = site.habits(now.key)
            if was and rested:
                was.still, was.moved = True, False
            spread = _spread(region, now, was)
            difference.is_read = habits.items > 0
            if not difference.is_read:
                is_wide = spread and site.is_widespread(spread)
                difference.excuse = SITE_WIDE if is_wide else _excuse(region, now, was, habits)
            # A value that changes along with the text is no evidence of noise.
            if now.zone == Zone.MARGIN or not is_edited:
                _learn(now, was, habits)
                spreading += [spread] if spread else []
    site.note_revisit(spreading)
    return differences


def _take(prints: list[RegionPrint], field: str, value: int) -> RegionPrint | None:
    for index, candidate in enumerate(prints):
        if getattr(candidate, field) == value:
            return prints.pop(index)
    return None


def _spread(region: Region, now: RegionPrint, was: RegionPrint | None) -> int:
    """What is equal on pages that differ in the same way, or 0 if that would excuse nothing."""
    if now.zone == Zone.TOKEN:
        return now.key
    if now.zone != Zone.MARGIN or any(OFFER.search(block.text) for block in region.blocks):
        return 0
    return combine([now.digest, was.digest if was else 0]) >> 31


def _excuse(region: Region, now: RegionPrint, was: RegionPrint | None, habits: Habits) -> str:
    if now.zone == Zone.NOISE or (now.zone == Zone.TOKEN and not (was and now.digest)):
        return region.reason or "not shown"
    if (was and was.still) or (now.zone == Zone.WORDING and now.digest >> 31 not in habits.values):
        return ""
    # Churning digits do not silence the words around them.
    churn = habits.churn if was and was.shape == now.shape else habits.word_churn
    return CHURN if churn > 0 else ""


def _learn(now: RegionPrint, was: RegionPrint | None, habits: Habits) -> None:
    now.moved = True
    if now.zone == Zone.WORDING:
        habits.values = [*habits.values[-3:], now.digest >> 31]
    if was and (was.moved or was.still):
        step = 1 if was.moved else -1
        _step(habits, step, step if was.shape != now.shape else -1)


def _step(habits: Habits, churn: int, word_churn: int) -> None:
    habits.churn = max(-1, min(habits.churn + churn, 4))
    habits.word_churn = max(-1, min(habits.word_churn + word_churn, 4))


def look_closer(differences: list[Difference], old: Content, new: Content) -> None:
    """Excuse the differences that only the two versions side by side show to be noise."""
    doubted = [each for each in differences if not each.excuse and not each.is_read]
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
