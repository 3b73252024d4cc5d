"""Divides a page's lines among regions: the main content, its margins, and noise."""

import re
from collections import Counter
from collections.abc import Container

from scrapy_freshness.detection.content import Region, Zone
from scrapy_freshness.detection.html import boilerplate, labels, phrases
from scrapy_freshness.detection.html.main_content import find_heading, path_to_main
from scrapy_freshness.detection.html.outline import Box, Outline

_FURNITURE = labels.HEADER | labels.DIALOG | labels.NAVIGATION | labels.WIDGET
_WORTH_A_LOOK = labels.SUSPECT | labels.BUTTON
_PAGE_WIDE = labels.FOOTER | labels.MAIN
_MARGIN = Zone.MARGIN, "beside the main content"
_MOST_MARGINS = 24
_LONG_TEXT = 4000
_DEEPEST_RULE = 60  # rules read a box's text, which nesting would make quadratic


class Layout:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.heading = find_heading(outline)
        self.path = path_to_main(outline, self.heading)
        self.main = self.path[-1]
        self.content = Region("main content", Zone.MAIN)
        self.regions = [self.content]
        self.owners = [self.content] * len(outline.leaves)  # each line's region
        self._rules = boilerplate.Rules(outline, self.path, self.heading)
        self._top = 0  # the first line of the content, where no landmark says
        self._names: Counter[str] = Counter()

        # A long text that offers nothing, such as an article or a policy.
        main = self.main
        self.is_document = main.size - main.linked > _LONG_TEXT and not main.holds & labels.FACT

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
                self.owners[box.start : box.end] = [self.content] * (box.end - box.start)

    def divide(self) -> None:
        for parent, inner in zip(self.path, self.path[1:], strict=False):
            for box in parent.children:
                if box is not inner:
                    self._place_outside(box, parent, 0, 0)
        self._trim_main()
        self._find_noise(self.main, in_main=True)

    def _place_outside(self, box: Box, parent: Box, depth: int, traits: int) -> None:
        """`traits` are those of the box's ancestors that are also outside the main content."""
        if box.label.traits & labels.MAIN:
            self._find_noise(box, in_main=True)
            return
        rules = self._rules
        reason = rules.by_name(box, parent, False) if box.label.traits & labels.SUSPECT else ""
        if reason := reason or rules.by_shape(box) or self._by_own_caption(box):
            self._assign(box, Zone.NOISE, reason)
            return
        traits |= self._role(box, parent)
        zone, why = self._zone_outside(box, traits)
        if zone != Zone.MAIN and len(self._names) < _MOST_MARGINS:
            self._assign(box, zone, why, parent)
        # Each panel of a column is judged alone, so that a restless one cannot hide its neighbour.
        inner = box
        while len(inner.children) == 1 and not inner.children[0].label.traits & labels.SUSPECT:
            inner = inner.children[0]
        panels = [
            child
            for child in inner.children
            if len(child.children) > 1 or (child.label.tag and child.end - child.start > 1)
        ]
        if depth < 2 and 0 < len(panels) <= 8 and not self._is_list(inner):
            for panel in panels:
                self._own(panel, self.content)
                self._place_outside(panel, inner, depth + 1, traits)
            self._find_noise(inner, in_main=False, skip=panels)
        else:
            self._find_noise(box, in_main=False)

    def _role(self, box: Box, parent: Box) -> int:
        """A box's traits, less those that its shape or position belies."""
        traits = box.label.traits
        if box.linked * 4 < box.size and not traits & labels.SURE:
            traits &= ~labels.NAVIGATION
        is_outermost = not parent.start or (parent.holds | self.main.around) & _PAGE_WIDE
        return traits if is_outermost else traits & ~labels.HEADER

    def _zone_outside(self, box: Box, traits: int) -> tuple[Zone, str]:
        if self._rules.is_essential(box) and not traits & labels.HEADER:
            return Zone.MAIN, ""
        if self._rules.is_essential(box):
            return _MARGIN
        is_above = not self.heading and box.end == self.main.start and not box.links
        if is_above and (box.start or self._says(box, phrases.FACT, longest=40)):
            return Zone.MAIN, ""  # it stands where the heading would
        if traits & _FURNITURE and not traits & labels.ARTICLE and not box.holds & labels.PROSE:
            return Zone.NOISE, "a header, a menu or a dialog"
        # Menus differ between pages too, so learning must never promote a list of links.
        is_links = self._is_list(box) or box.linked * 2 > box.size
        if is_links and not (box.links == 1 and box.holds & labels.BUTTON):
            return self._zone_of_links(box, traits)
        if box.holds & labels.FACT or self._says(box, phrases.FACT, longest=40):
            return Zone.MAIN, ""
        if traits & (labels.SIDEBAR | _FURNITURE) and self._is_small(box):
            is_filler = box.size < 300 and phrases.FILLER.search(self.outline.lines[box.start])
            return Zone.NOISE if is_filler and box.end - box.start < 5 else Zone.MARGIN, "a sidebar"
        if box.holds & labels.TABULAR or self._says(box, phrases.PRICE, longest=400):
            return Zone.MAIN, ""  # so that no amount of churn can silence it
        return _MARGIN

    def _zone_of_links(self, box: Box, traits: int) -> tuple[Zone, str]:
        if not self._is_small(box):
            return _MARGIN
        if traits & (labels.SIDEBAR | _FURNITURE):
            return _MARGIN if self._rules.links_to_files(box) else (Zone.NOISE, "a sidebar")
        is_apart = box.end <= self.main.start or box.linked * 2 > box.size
        if self.main.label.traits & labels.MAIN and is_apart:
            return Zone.NOISE, "outside the main landmark"
        return _MARGIN

    def _is_small(self, box: Box) -> bool:
        return box.size - box.linked < max(self.main.size / 2, 300)

    def _says(self, box: Box, wording: re.Pattern[str], longest: int) -> bool:
        """Whether a line of a box that is no link has this wording."""
        lines, leaves = self.outline.lines, self.outline.leaves
        return any(
            len(lines[line]) <= longest and not leaves[line].linked and wording.search(lines[line])
            for line in range(box.start, box.end)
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
        if self.heading:
            self._top = self.heading.start
        else:
            sizes = [*map(len, self.outline.lines[self.main.start : self.main.end])]
            long = min(max(sizes), 60)
            first_long = next(index for index, size in enumerate(sizes) if size >= long)
            self._top = self.main.start + first_long if long > 30 else boxes[0].end
        for box in boxes:
            if box.end > self._top:
                break
            if box.label.traits & labels.HEADER and not box.holds & labels.FACT:
                self._assign(box, Zone.MARGIN, "above the heading")
        last = boxes[-1]
        is_small = last.end - last.start < 12 and last.size * 2 < self.main.size
        if is_small and not self._rules.is_essential(last) and self._rules.is_imprint(last):
            self._assign(last, Zone.MARGIN, "the last lines of the page")

    def _find_noise(self, root: Box, in_main: bool, skip: Container[Box] = ()) -> None:
        pending = [(root, 0)]
        while pending:
            parent, depth = pending.pop()
            for box in parent.children:
                if not (box.links or box.holds & _WORTH_A_LOOK) or box in skip:
                    continue
                if reason := self._why_noise(box, parent, in_main):
                    self._assign(box, Zone.NOISE, reason)
                elif reason := self._by_caption_above(box, parent):
                    self._assign(box, Zone.NOISE, reason)
                    self.owners[box.start - 1] = self.owners[box.start]
                elif in_main and self._is_side_column(box):
                    self._assign(box, Zone.MARGIN, "a sidebar", parent)
                    self._find_noise(box, in_main=False)
                elif box.children and depth < _DEEPEST_RULE:
                    pending.append((box, depth + 1))

    def _why_noise(self, box: Box, parent: Box, in_main: bool) -> str:
        if box.label.traits & labels.SUSPECT and (
            reason := self._rules.by_name(box, parent, in_main)
        ):
            return reason
        if box.end <= self._top and box.size * 4 < self.main.size and self._rules.is_menu(box):
            return boilerplate.NAVIGATION
        if box.links == 1 and self._is_paid_link(box):
            return boilerplate.AD
        # Without a landmark, a consent notice at either end can fall within the main content.
        is_at_end = box.start <= self._top or box.end >= self.main.end - 3
        if (is_at_end or box.holds & labels.BUTTON) and self._rules.is_consent_notice(box):
            return boilerplate.CONSENT
        return self._by_own_caption(box) if box.children else ""

    def _by_caption_above(self, box: Box, parent: Box) -> str:
        above = box.start - 1
        if above < parent.start or not box.links:
            return ""
        if box.linked * 5 < box.size and not box.holds & labels.IMAGE:
            return ""
        caption = self.outline.leaves[above]
        # A caption stands alone, and is not the last line of another box.
        stands_alone = caption.end - caption.start == 1 or not caption.label.tag
        if caption.links or not stands_alone or self.owners[above].zone == Zone.NOISE:
            return ""
        return self._rules.by_caption(above, box)

    def _by_own_caption(self, box: Box) -> str:
        first = self.outline.leaves[box.start]
        if not box.links or first.linked or box.end - box.start < 2:
            return ""
        reason = self._rules.by_caption(box.start, box)
        # The caption must be this box's own, not that of the first of several sections in it.
        if reason and len(box.children) > 1 and box.children[0].linked:
            return ""
        return reason

    def _is_side_column(self, box: Box) -> bool:
        return bool(
            box.label.traits & labels.SIDEBAR
            and not box.around & labels.ARTICLE
            and box.links > 2
            and box.linked * 2 > box.size
            and box.size * 2 < self.main.size
            and not box.holds & labels.FACT
            and not self._rules.is_essential(box)
            and len(self._names) < _MOST_MARGINS
        )

    def _is_paid_link(self, box: Box) -> bool:
        """One link that is marked as an ad. With only `rel` and a price, it may be an offer."""
        notice = box.size - box.linked
        if box.size > 200 or notice > 20 or self._rules.is_essential(box):
            return False
        text = self.outline.text(box)
        if notice > 1:
            return any(
                phrases.AD_NOTICE.match(end.strip()) for end in (text[:notice], text[-notice:])
            )
        if any(map(phrases.AD_SERVER.search, self.outline.targets(box.start))):
            return True
        return bool(box.holds & labels.SPONSORED) and not phrases.PRICE.search(text)

    def _assign(self, box: Box, zone: Zone, reason: str, parent: Box | None = None) -> None:
        name = box.label.name or "text"
        if parent:
            name = f"{parent.label.name} > {name}"
        if zone < Zone.NOISE:
            self._names[name] += 1
            if self._names[name] > 1:
                name = f"{name} ({self._names[name]})"
        region = Region(name, zone, reason)
        self.regions.append(region)
        self._own(box, region)

    def _own(self, box: Box, region: Region) -> None:
        self.owners[box.start : box.end] = [region] * (box.end - box.start)
