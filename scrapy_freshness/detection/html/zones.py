"""Divides a page's lines among regions: the main content, its margins, and noise."""

import re
from collections import Counter
from itertools import pairwise

from scrapy_freshness.detection.content import Region, Zone
from scrapy_freshness.detection.html import boilerplate, labels, phrases
from scrapy_freshness.detection.html.main_content import find_heading, path_to_main
from scrapy_freshness.detection.html.outline import Box, Outline

_FURNITURE = (labels.SUSPECT | labels.HIDDEN) & ~(labels.SIDEBAR | labels.RELATED | labels.AD)
_WORTH_A_LOOK = labels.SUSPECT | labels.BUTTON
_MOST_MARGINS = 24
_DEEPEST_RULE = 60  # rules read a box's text, which nesting would make quadratic
_LONG_TEXT = 3000


class Layout:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.heading = find_heading(outline)
        self._path = path_to_main(outline, self.heading)
        self.main = main = self._path[-1]
        # A long text that offers nothing, such as an article or a policy.
        self.is_document = main.size - main.linked > _LONG_TEXT and not main.holds & labels.FACT
        self.content = Region("main content", Zone.MAIN)
        self.regions = [self.content]
        self.owners = [self.content] * len(outline.leaves)  # each line's region
        self._rules = boilerplate.Rules(outline, main, self.heading)
        self._top = 0  # the first line of the content, where no landmark says
        self._names: Counter[str] = Counter()

    def has_login_form(self, anywhere: bool) -> bool:
        return bool(self.outline.root.holds & labels.PASSWORD) and any(
            leaf.holds & labels.PASSWORD and (anywhere or region.zone == Zone.MAIN)
            for leaf, region in zip(self.outline.leaves, self.owners, strict=True)
        )

    def select(self) -> None:
        """Count what the user's content selectors matched, and nothing else."""
        self._assign(self.outline.root, Zone.EXCLUDED, "outside the content selectors")
        for box in self.outline.notable:
            if box.label.traits & labels.SELECTED:
                self._assign(box, Zone.MAIN)

    def divide(self) -> None:
        for parent, inner in pairwise(self._path):
            for box in parent.children:
                if box is not inner:
                    self._place_outside(box, parent, 0, 0)
        main, last = self.main, self.main.children[-1:]
        # With no landmark, the main content may still begin with a menu and end with a footer.
        if last and not main.around & (labels.MAIN | labels.ARTICLE):
            lines = range(main.start, main.end)
            long = next((n for n in lines if len(self.outline.lines[n]) > 30), main.children[0].end)
            self._top = self.heading.start if self.heading else long
            is_footer = last[0].label.traits & labels.FOOTER and main.end == self.outline.root.end
            if last[0].size * 2 < main.size and not self._rules.is_essential(last[0]):
                if is_footer and not self._rules.offers_something(last[0]):
                    self._assign(last[0], Zone.NOISE, "the footer")
                elif last[0].end - last[0].start < 12 and self._rules.is_imprint(last[0]):
                    self._assign(last[0], Zone.MARGIN, "the last lines of the page")
        self._find_noise(main.children, main)

    def _place_outside(self, box: Box, parent: Box, depth: int, traits: int) -> None:
        """`traits` are those of the box's ancestors that are also outside the main content."""
        if reason := self._why_noise(box, parent):
            self._assign(box, Zone.NOISE, reason)
            return
        traits |= self._role(box, parent)
        zone, reason = self._zone_outside(box, traits)
        self._assign(box, zone, reason, parent)
        # Each panel of a column is judged alone, so that a restless one cannot hide its neighbour.
        while len(box.children) == 1 and not box.children[0].label.traits & labels.SUSPECT:
            box = box.children[0]
        panels = [
            child for child in box.children if child.label.tag and child.end > child.start + 1
        ]
        if depth > 1 or len(panels) > 8 or box.holds & labels.MAIN or self._is_list(box):
            panels = []
        for panel in panels:
            self._place_outside(panel, box, depth + 1, traits)
        if zone != Zone.NOISE:
            self._find_noise([child for child in box.children if child not in panels], box)

    def _role(self, box: Box, parent: Box) -> int:
        """A box's traits, less those that its shape or position belies."""
        traits = box.label.traits
        if box.linked * 4 < box.size and not traits & labels.SURE:
            traits &= ~labels.NAVIGATION
        if box.end <= self.main.start or box.around & labels.ARTICLE:
            traits &= ~labels.FOOTER
        # Cards and comments have headers and footers too, but those lie deeper.
        if parent.start and not (parent.holds | self.main.around) & (labels.FOOTER | labels.MAIN):
            traits &= ~labels.HEADER
        if parent not in self._path and box.end < self.outline.root.end:
            traits &= ~labels.FOOTER
        return traits

    def _zone_outside(self, box: Box, traits: int) -> tuple[Zone, str]:
        rules, main = self._rules, self.main
        if rules.is_essential(box):
            return Zone.MARGIN if traits & labels.HEADER else Zone.MAIN, "a header"
        has_fact = box.holds & labels.FACT or self._says(box, phrases.FACT, longest=40)
        is_above = not self.heading and box.end == main.start and not box.links
        if is_above and (box.start or has_fact):
            return Zone.MAIN, ""  # it stands where the heading would
        # Frameworks stream parts of a page in hidden boxes, and a footer may hold a bar to buy with.
        is_spared = has_fact and traits & (labels.HIDDEN | labels.FOOTER) and box.size < 100
        is_slight = not box.holds & labels.PROSE or traits & (labels.FOOTER | labels.CONSENT)
        if traits & _FURNITURE and not traits & labels.ARTICLE and not is_spared:
            if is_slight or (self.is_document and box.size * 2 < main.size):
                return Zone.NOISE, "a header, a footer, a menu or a dialog"
        if box.start >= main.end and rules.is_imprint(box):
            return Zone.NOISE, "the footer"
        if rules.is_menu(box) and main.size > box.size * (1 if box.end <= main.start else 5):
            return Zone.NOISE, boilerplate.NAVIGATION
        is_small = box.size - box.linked < max(main.size / 2, 300)
        is_links = self._is_list(box) or box.linked * 2 > box.size
        if is_links and not (box.links == 1 and box.holds & labels.BUTTON):
            is_apart = traits & labels.SIDEBAR or main.around & labels.MAIN or self.is_document
            if is_small and is_apart and not rules.links_to_files(box):
                return Zone.NOISE, "links beside the content"
        elif is_small and traits & labels.SIDEBAR and not has_fact:
            is_filler = box.size < 300 and phrases.FILLER.search(self.outline.lines[box.start])
            return Zone.NOISE if is_filler else Zone.MARGIN, "a sidebar"
        elif has_fact or box.holds & labels.TABULAR or self._says(box, phrases.PRICE, longest=400):
            return Zone.MAIN, ""  # so that no amount of churn can silence it
        return Zone.MARGIN, "beside the main content"

    def _says(self, box: Box, wording: re.Pattern[str], longest: int) -> bool:
        """Whether a line of a box that is no link has this wording."""
        lines, leaves = self.outline.lines, self.outline.leaves
        return any(
            len(lines[line]) <= longest and not leaves[line].linked and wording.search(lines[line])
            for line in range(box.start, box.end)
        )

    def _is_list(self, box: Box) -> bool:
        """Whether a box is mostly like items that each link somewhere."""
        items = Counter(child.label.name for child in box.children if child.links)
        is_repeated = max(items.values(), default=0) >= max(2, 0.6 * len(box.children))
        return is_repeated and box.size <= min(300 * box.links, 6 * box.linked)

    def _find_noise(self, boxes: list[Box], parent: Box, depth: int = 0) -> None:
        for box in boxes:
            if not (box.links or box.holds & _WORTH_A_LOOK):
                continue
            above, is_header = box.start - 1, box.label.traits & labels.HEADER
            if reason := self._why_noise(box, parent):
                self._assign(box, Zone.NOISE, reason)
            elif self._has_caption(box, parent) and (reason := self._rules.by_caption(above, box)):
                self._assign(box, Zone.NOISE, reason)
                self.owners[above] = self.owners[box.start]
            elif (
                box.end <= self._top and box.size * 4 < self.main.size and self._rules.is_menu(box)
            ):
                self._assign(box, Zone.NOISE, boilerplate.NAVIGATION)
            elif depth < _DEEPEST_RULE:
                is_masthead = is_header and parent is self.main and box.end <= self._top
                if (is_masthead or self._is_side_column(box)) and not box.holds & labels.FACT:
                    self._assign(box, Zone.MARGIN, "a header or a sidebar", parent)
                self._find_noise(box.children, box, depth + 1)

    def _why_noise(self, box: Box, parent: Box) -> str:
        # A first line is a caption, unless it heads only the first of several sections.
        may_have_caption = box.links and box.children[1:] and not box.children[0].linked
        return self._rules.why_noise(box, parent) or (
            self._rules.by_caption(box.start, box) if may_have_caption else ""
        )

    def _has_caption(self, box: Box, parent: Box) -> bool:
        """Whether a box of links follows a line that stands alone."""
        is_links = box.links and (box.linked * 5 >= box.size or box.holds & labels.IMAGE)
        if not is_links or box.start == parent.start:
            return False
        caption = self.outline.leaves[box.start - 1]
        stands_alone = caption.end - caption.start == 1 or not caption.label.tag
        return stands_alone and self.owners[box.start - 1].zone != Zone.NOISE

    def _is_side_column(self, box: Box) -> bool:
        return bool(
            box.label.traits & labels.SIDEBAR
            and not box.around & labels.ARTICLE
            and box.links > 2
            and box.size < min(box.linked * 2, self.main.size / 2)
            and not self._rules.is_essential(box)
        )

    def _assign(self, box: Box, zone: Zone, reason: str = "", parent: Box | None = None) -> None:
        name = (f"{parent.label.name} > " if parent else "") + (box.label.name or "text")
        region = self.content
        if zone == Zone.MARGIN and self._names.total() < _MOST_MARGINS:
            self._names[name] += 1
            count = self._names[name]
            region = Region(f"{name} ({count})" if count > 1 else name, zone, reason)
        elif zone >= Zone.NOISE:
            region = Region(name, zone, reason)
        if region is not self.content:
            self.regions.append(region)
        self.owners[box.start : box.end] = [region] * (box.end - box.start)
