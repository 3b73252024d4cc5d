"""Divides a page's leaves among regions: the main content, its margins, and noise."""

from collections import Counter

from scrapy_freshness.detection.content import Region, Zone
from scrapy_freshness.detection.html import boilerplate, labels, phrases
from scrapy_freshness.detection.html.main_content import find_heading, path_to_main
from scrapy_freshness.detection.html.outline import Box, Outline

_FURNITURE = labels.HEADER | labels.DIALOG | labels.NAVIGATION | labels.WIDGET
_MOST_MARGINS = 24
_DEEPEST_RULE = 60  # rules read a box's text, which nesting would make quadratic


class Layout:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.heading = find_heading(outline)
        self.path = path_to_main(outline, self.heading)
        self.main = self.path[-1]
        self.content = Region("main content", Zone.MAIN)
        self.regions = [self.content]
        self.owners = [self.content] * len(outline.leaves)  # each leaf's region
        self._rules = boilerplate.Rules(outline, self.main, self.heading)
        self._names: Counter[str] = Counter()

    def select(self) -> None:
        """Count what the user's content selectors matched, and nothing else."""
        self._assign(self.outline.root, Zone.NOISE, "outside the content selectors")
        for box in self.outline.notable:
            if box.label.traits & labels.SELECTED:
                self.owners[box.start : box.end] = [self.content] * (box.end - box.start)

    def divide(self) -> None:
        for parent, inner in zip(self.path, self.path[1:], strict=False):
            for box in parent.children:
                if box is not inner:
                    self._place_outside(box, parent, 0)
        self._trim_main()
        self._find_noise(self.main, in_main=True)

    def _place_outside(self, box: Box, parent: Box, depth: int) -> None:
        if box.label.traits & labels.MAIN:
            self._find_noise(box, in_main=True)
            return
        rules = self._rules
        reason = rules.by_name(box, parent, False) if box.label.traits & labels.SUSPECT else ""
        if reason := reason or rules.by_shape(box) or self._by_own_caption(box):
            self._assign(box, Zone.NOISE, reason)
            return
        zone, why = self._zone_outside(box)
        if zone != Zone.MAIN and len(self._names) < _MOST_MARGINS:
            self._assign(box, zone, why, f"{parent.label.name} > {box.label.name}")
        # Each panel of a column is judged alone, so that a restless one cannot hide its neighbour.
        inner = box
        while len(inner.children) == 1 and not inner.children[0].label.traits & labels.SUSPECT:
            inner = inner.children[0]
        panels = [child for child in inner.children if child.end - child.start > 1]
        if depth < 2 and 0 < len(panels) <= 8 and not self._is_list(inner):
            for panel in panels:
                self._own(panel, self.content)
                self._place_outside(panel, inner, depth + 1)
            self._find_noise(inner, in_main=False, skip=panels)
        else:
            self._find_noise(box, in_main=False)

    def _zone_outside(self, box: Box) -> tuple[Zone, str]:
        traits = box.around & ~self.main.around
        if self._rules.is_essential(box) and not traits & labels.HEADER:
            return Zone.MAIN, ""
        if self._rules.is_essential(box):
            return Zone.MARGIN, "beside the main content"
        if traits & _FURNITURE and not traits & labels.ARTICLE and not box.holds & labels.PROSE:
            return Zone.SIDE, "a header, a menu or a dialog"
        is_list = self._is_list(box) or box.linked * 2 > box.size
        if not is_list and self._states_facts(box):
            return Zone.MAIN, ""
        is_small = box.size - box.linked < max(self.main.size / 2, 300)
        if traits & (labels.SIDEBAR | _FURNITURE) and is_small:
            if is_list or not box.holds & labels.TABULAR:
                return Zone.SIDE, "a sidebar"
        elif box.holds & labels.TABULAR and not is_list:
            return Zone.MAIN, ""
        elif self.main.label.traits & labels.MAIN and is_small:
            if box.end <= self.main.start or box.linked * 2 > box.size:
                return Zone.SIDE, "outside the main landmark"
        return Zone.MARGIN, "beside the main content"

    def _states_facts(self, box: Box) -> bool:
        """Whether a box holds a price or a stock level, as a shop's buy box does."""
        return bool(box.holds & labels.FACT) or any(
            leaf.size <= 40
            and not leaf.linked
            and (phrases.PRICE.search(leaf.text) or phrases.AVAILABILITY.search(leaf.text))
            for leaf in self.outline.leaves[box.start : box.end]
        )

    def _is_list(self, box: Box) -> bool:
        """Whether a box is mostly like items that each link somewhere."""
        while box.children:
            items = Counter(child.label.name for child in box.children if child.links)
            if items and max(items.values()) >= max(2, 0.6 * len(box.children)):
                return box.size <= 300 * box.links and box.linked * 6 >= box.size
            largest = max(box.children, key=lambda child: child.size)
            if largest.size * 3 < box.size * 2:
                break
            box = largest
        return False

    def _trim_main(self) -> None:
        """With no landmark, the main content may still begin with a menu and end with a footer."""
        boxes = self.main.children
        if self.main.around & (labels.MAIN | labels.ARTICLE) or len(boxes) < 2:
            return
        top = self.heading.start if self.heading else boxes[0].end
        for box in boxes:
            if box.end > top:
                break
            if self._rules.is_menu(box) and box.size * 2 < self.main.size:
                self._assign(box, Zone.NOISE, boilerplate.NAVIGATION)
            elif box.label.traits & labels.HEADER and not box.holds & labels.FACT:
                self._assign(box, Zone.MARGIN, "above the heading")
        last = boxes[-1]
        if last.end - last.start < 12 and last.size * 2 < self.main.size:
            if not self._rules.is_essential(last) and self._rules.is_imprint(last):
                self._assign(last, Zone.MARGIN, "the last lines of the page")

    def _find_noise(self, root: Box, in_main: bool, skip: list[Box] | None = None) -> None:
        rules, leaves = self._rules, self.outline.leaves
        pending = [(root, 0)]
        while pending:
            parent, depth = pending.pop()
            above: Box | None = None
            for box in parent.children:
                caption, above = above, None
                if not box.links and not box.holds & labels.SUSPECT:
                    if box.end - box.start == 1:
                        above = box
                    continue
                if skip and box in skip:
                    continue
                reason = ""
                if box.label.traits & labels.SUSPECT:
                    reason = rules.by_name(box, parent, in_main)
                if box.children:
                    reason = reason or self._by_own_caption(box)
                if caption and not reason and box.links and box.linked * 5 >= box.size:
                    if reason := rules.by_caption(leaves[caption.start], box):
                        self._assign(caption, Zone.NOISE, reason)
                if not reason and box.holds & labels.SPONSORED and self._is_paid_link(box):
                    reason = boilerplate.AD
                if reason:
                    self._assign(box, Zone.NOISE, reason)
                elif in_main and self._is_side_column(box):
                    self._assign(
                        box, Zone.MARGIN, "a sidebar", f"{parent.label.name} > {box.label.name}"
                    )
                    self._find_noise(box, in_main=False)
                elif box.children and depth < _DEEPEST_RULE:
                    pending.append((box, depth + 1))

    def _by_own_caption(self, box: Box) -> str:
        first = self.outline.leaves[box.start]
        if not box.links or first.linked or box.end - box.start < 2:
            return ""
        reason = self._rules.by_caption(first, box)
        # The caption must be this box's own, not that of the first of several sections in it.
        if reason and len(box.children) > 1 and box.children[0].links:
            return ""
        if reason and first.around & labels.HEADING:
            rest = self.outline.leaves[box.start + 1 : box.end]
            if any(leaf.label.tag == first.label.tag and not leaf.links for leaf in rest):
                return ""
        return reason

    def _is_side_column(self, box: Box) -> bool:
        return bool(
            box.label.traits & labels.SIDEBAR
            and box.linked * 2 > box.size
            and box.size * 2 < self.main.size
            and not box.holds & labels.FACT
            and not self._rules.is_essential(box)
            and len(self._names) < _MOST_MARGINS
        )

    def _is_paid_link(self, box: Box) -> bool:
        """A box that is one sponsored link. With a price, it may be a row of a comparison."""
        if box.links > 1 or box.size > 200:
            return False
        text = self.outline.text(box)
        label = text[: max(box.size - box.linked, 0)].strip()
        if label:
            return bool(phrases.AD_NOTICE.match(label))
        return not phrases.PRICE.search(text)

    def _assign(self, box: Box, zone: Zone, reason: str, name: str = "") -> None:
        name = name or box.label.name or "text"
        if zone != Zone.NOISE:
            self._names[name] += 1
            if self._names[name] > 1:
                name = f"{name} ({self._names[name]})"
        region = Region(name, zone, reason)
        self.regions.append(region)
        self._own(box, region)

    def _own(self, box: Box, region: Region) -> None:
        self.owners[box.start : box.end] = [region] * (box.end - box.start)
