"""Divides a page's lines among regions: the main content, its margins, and noise."""

import re
from collections import Counter
from itertools import pairwise

from scrapy_freshness.detection.content import Region, Zone
from scrapy_freshness.detection.html import boilerplate, labels, phrases
from scrapy_freshness.detection.html.main_content import find_heading, path_to_main
from scrapy_freshness.detection.html.outline import Box, Outline

HIDDEN = "hidden"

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
        self._is_long = main.size - main.linked > _LONG_TEXT and not main.holds & labels.FACT
        self.content = Region("main content", Zone.MAIN)
        self.regions = [self.content]
        self.owners = [self.content] * len(outline.leaves)  # each line's region
        self._rules = boilerplate.Rules(outline, main, self.heading)
        self._top = 0  # the first line of the content, above which menus are noise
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
        main, lines = self.main, self.outline.lines
        if self._is_long and self.heading:
            self._top = self.heading.start
        # With no landmark, the main content may still begin with a menu and end with a footer.
        if main.children and not main.around & (labels.MAIN | labels.ARTICLE):
            least = max(30, min(60, max(map(len, lines[main.start : main.end]))))
            long = (n for n in range(main.start, main.end) if len(lines[n]) >= least)
            self._top = self.heading.start if self.heading else next(long, main.children[0].end)
            last = main.children[-1]
            if last.size * 2 < main.size and not self._rules.is_essential(last):
                if last.label.traits & labels.FOOTER and not self._rules.offers_something(last):
                    self._assign(last, Zone.NOISE, "the footer")
                elif self._rules.is_imprint(last):
                    self._assign(last, Zone.NOISE if self._is_long else Zone.MARGIN, "an imprint")
        self._find_noise(main)

    def _place_outside(self, box: Box, parent: Box, depth: int, traits: int) -> None:
        """`traits` are those of the box's ancestors that are also outside the main content."""
        if reason := self._why_noise(box, parent):
            self._assign(box, Zone.NOISE, reason)
            return
        inner, own = box, box.label.traits
        while len(inner.children) == 1:
            inner = inner.children[0]
            own |= inner.label.traits
        # A column may be named after its menu, and a card has a header and a footer too.
        if box.linked * 4 < box.size and not own & labels.SURE:
            own &= ~labels.NAVIGATION
        if box.around & labels.ARTICLE or (depth and box.start > self.main.start):
            own &= ~(labels.HEADER | labels.FOOTER)
        traits |= own
        zone, reason = self._zone_outside(box, traits)
        self._assign(box, zone, reason, parent)
        if zone != Zone.NOISE:
            self._find_noise(box)
        # Each panel of a column is judged alone, so that a restless one cannot hide its neighbour.
        panels = [each for each in inner.children if each.label.tag and each.end > each.start + 1]
        for panel in panels if depth < 2 and len(panels) <= 8 else ():
            if self.owners[panel.start].zone != Zone.NOISE or zone == Zone.NOISE:
                self._place_outside(panel, inner, depth + 1, traits)

    def _zone_outside(self, box: Box, traits: int) -> tuple[Zone, str]:
        rules, main = self._rules, self.main
        # The comments in a sidebar are those of other pages.
        is_others = traits & labels.SIDEBAR and "comments" in self.outline.text(box)[:99].lower()
        is_named = box.holds & labels.FACT and not is_others
        has_fact = is_named or self._says(box, phrases.FACT, longest=40)
        # It holds the heading, or stands where the heading would.
        is_above = not self.heading and box.end == main.start and not box.links
        if rules.is_essential(box) or (is_above and (box.start or has_fact)):
            return Zone.MAIN, ""
        is_imprint = box.start >= main.end and rules.is_imprint(box)
        if is_imprint or self._is_furniture(box, traits, bool(has_fact)):
            return Zone.NOISE, HIDDEN if traits & labels.HIDDEN else "a header, footer or dialog"
        is_small = box.size - box.linked < max(main.size / 2, 300)
        if box.linked * 2 > box.size and not (box.links == 1 and box.holds & labels.BUTTON):
            is_below = box.start > main.start
            is_apart = traits & labels.SIDEBAR or main.around & labels.MAIN or self._is_long
            is_menu = rules.is_menu(box) and main.size > box.size * (5 if is_below else 1)
            if is_menu or (is_small and is_apart and not rules.links_to_files(box)):
                return Zone.NOISE, "links beside the content"
        elif is_small and traits & labels.SIDEBAR and not has_fact:
            is_filler = box.size < 300 and phrases.FILLER.search(self.outline.lines[box.start])
            return Zone.NOISE if is_filler else Zone.MARGIN, "a sidebar"
        elif has_fact or box.holds & labels.TABULAR or self._says(box, phrases.PRICE, longest=400):
            return Zone.MAIN, ""  # so that no amount of churn can silence it
        elif self._is_long and not (box.holds & labels.ALERT or box.size > 2 * box.linked + 80):
            is_telling = phrases.STATEMENT.search(self.outline.text(box))
            return Zone.MARGIN if is_telling else Zone.NOISE, "labels beside a long text"
        return Zone.MARGIN, "beside the main content"

    def _is_furniture(self, box: Box, traits: int, has_fact: bool) -> bool:
        """Whether a box outside the main content is the header or dialog that it is named as."""
        traits &= _FURNITURE
        if not self.main.around & labels.MAIN:
            traits &= ~labels.CONSENT  # it may be a policy's section on cookies
        if has_fact and box.size < 100:  # a price that a script reveals, or a bar to buy with
            traits &= ~(labels.HIDDEN | labels.FOOTER)
        if box.holds & labels.PROSE:  # a closed tab, or the opening of an article
            is_slight = self._is_long and box.size * 2 < self.main.size
            traits &= ~labels.HIDDEN if is_slight else labels.FOOTER | labels.CONSENT
        return bool(traits)

    def _says(self, box: Box, wording: re.Pattern[str], longest: int) -> bool:
        """Whether a line of a box that is no link has this wording."""
        lines, leaves = self.outline.lines, self.outline.leaves
        return any(
            len(lines[line]) <= longest and not leaves[line].linked and wording.search(lines[line])
            for line in range(box.start, box.end)
        )

    def _find_noise(self, parent: Box, depth: int = 0) -> None:
        for above, box in pairwise([parent, *parent.children]):
            if not (box.links or box.holds & _WORTH_A_LOOK):
                continue
            is_links = box.linked * 5 >= box.size or box.holds & labels.IMAGE
            is_headed = is_links and above is not parent and not above.links
            if reason := self._why_noise(box, parent):
                self._assign(box, Zone.NOISE, reason)
            elif is_headed and (reason := self._rules.by_caption(box.start - 1, box)):
                self._assign(box, Zone.NOISE, reason)
                self.owners[box.start - 1] = self.owners[box.start]
            elif self.main.contains(box) and self._is_side_column(box):
                self._assign(box, Zone.NOISE if self._is_long else Zone.MARGIN, "a sidebar", parent)
            elif box.children and depth < _DEEPEST_RULE:
                self._find_noise(box, depth + 1)

    def _is_side_column(self, box: Box) -> bool:
        is_aside = box.label.traits & labels.SIDEBAR and not box.around & labels.ARTICLE
        is_links = is_aside and box.links > 2 and box.size < min(box.linked * 2, self.main.size / 2)
        rules = self._rules
        return bool(is_links) and not rules.is_essential(box) and not rules.offers_something(box)

    def _why_noise(self, box: Box, parent: Box) -> str:
        if box.end <= self._top and box.size * 3 < self.main.size and self._rules.is_menu(box):
            return boilerplate.NAVIGATION
        # A first line is a caption, unless it heads only the first of several sections.
        may_have_caption = len(box.children) > 1 and not box.children[0].linked
        return self._rules.why_noise(box, parent) or (
            self._rules.by_caption(box.start, box) if may_have_caption else ""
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
