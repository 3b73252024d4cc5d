"""The rules that call a box noise. Each needs two witnesses: a name or a notice, and a shape.

Names alone mislead: a restaurant has a `menu`, a privacy policy a section `cookies`, a classifieds
site its `ad`. Link density as a witness is from Kohlschütter et al., "Boilerplate Detection using
Shallow Text Features" (2010).
"""

from scrapy_freshness.detection.html import labels, phrases
from scrapy_freshness.detection.html.outline import Box, Outline

NAVIGATION = "navigation"
RELATED = "related content"
AD = "an ad"
CONSENT = "a consent dialog"
FOOTER = "the footer"

_LONGEST_AD = 500
_LONGEST_CAPTION = 60


class Rules:
    def __init__(self, outline: Outline, main: Box, heading: Box | None) -> None:
        self._outline = outline
        self._main = main
        self._heading = heading

    def by_name(self, box: Box, parent: Box, in_main: bool) -> str:
        """Why a box with a suspect tag, role or class is noise, or "" if it is not."""
        traits = box.label.traits
        if traits & labels.PRUNED:
            return NAVIGATION if traits & labels.NAVIGATION else FOOTER
        if self.is_essential(box):
            return ""
        if traits & (labels.CONSENT | labels.DIALOG) and self._asks_consent(box, in_main):
            return CONSENT
        if traits & labels.AD and self._is_ad(box, parent, in_main):
            return AD
        if traits & labels.NAVIGATION and self._is_navigation(box, in_main):
            return NAVIGATION
        if traits & labels.FOOTER and self._is_footer(box, in_main):
            return FOOTER
        if traits & labels.RELATED and self.is_teasers(box):
            return RELATED
        if traits & labels.WIDGET and self._is_widget(box):
            return "a share, search or newsletter box"
        return ""

    def by_caption(self, caption: Box, box: Box) -> str:
        """Why `box` is noise, going by a short line at its top or just above it."""
        if caption.size - caption.linked > _LONGEST_CAPTION or self.is_essential(box):
            return ""
        if caption is self._heading or caption.around & labels.H1:
            return ""
        text = caption.text
        if phrases.AD_NOTICE.match(text) and not caption.linked:
            is_small = box.size < _LONGEST_AD and box.links < 4 and not box.holds & labels.PROSE
            return AD if is_small and self._leaves_content(box) else ""
        return RELATED if phrases.RELATED_HEADING.match(text) and self.is_teasers(box) else ""

    def by_shape(self, box: Box) -> str:
        """Why a box outside the main content is noise, though nothing names it so."""
        if self.is_essential(box):
            return ""
        if self.is_menu(box) and self._main.weight > box.weight * 2:
            return NAVIGATION
        if box.holds & labels.BUTTON and box.size < 1500:
            text = self._outline.text(box)
            if "cookie" in text.lower() and phrases.ACCEPT.search(text):
                return CONSENT
        return FOOTER if box.start >= self._main.end and self.is_imprint(box) else ""

    def is_essential(self, box: Box) -> bool:
        return bool(
            box.holds & labels.MAIN
            or box.contains(self._main)
            or (self._heading and box.contains(self._heading))
        )

    def is_menu(self, box: Box) -> bool:
        """Nearly all links, with short labels, no prices and no files."""
        return (
            box.links >= 3
            and box.linked >= 0.7 * box.size
            and box.linked <= 22 * box.links
            and not self._offers_something(box)
        )

    def is_imprint(self, box: Box) -> bool:
        """A short box with a copyright line."""
        return (
            box.size - box.linked < 400
            and not box.holds & (labels.FACT | labels.TABULAR)
            and bool(phrases.COPYRIGHT.search(text := self._outline.text(box)[-600:]))
            and not phrases.PRICE.search(text)
        )

    def is_teasers(self, box: Box) -> bool:
        """Links to other pages, with little text for each, on a page that has more to it."""
        return (
            box.size <= 300 * box.links
            and (
                box.linked >= 0.2 * box.size or box.holds & labels.IMAGE or box.end - box.start > 3
            )
            and (not box.holds & labels.PROSE or bool(box.holds & labels.IMAGE))
            and self._leaves_content(box)
            and not self._links_to_files(box)
        )

    def _leaves_content(self, box: Box) -> bool:
        """Whether the main content is more than its heading and this box."""
        if not self._main.contains(box):
            return True
        heading = self._heading.size if self._heading else 0
        rest = self._main.size - box.size - heading
        if rest >= min(box.size, 200):
            return True
        leaves = self._outline.leaves
        others = leaves[self._main.start : box.start] + leaves[box.end : self._main.end]
        return any(leaf.holds & labels.FACT or phrases.PRICE.search(leaf.text) for leaf in others)

    def _asks_consent(self, box: Box, in_main: bool) -> bool:
        named = box.label.traits & labels.CONSENT
        if named and not in_main and box.around & labels.MAIN != self._main.around & labels.MAIN:
            return True
        if not box.holds & labels.BUTTON and (box.size > 400 or not box.links):
            return False
        text = self._outline.text(box)[:4000]
        last_words = text if box.holds & labels.BUTTON else text[-30:]
        return bool(phrases.COOKIES.search(text) and phrases.ACCEPT.search(last_words)) and (
            not in_main or box.size < 1000 or bool(box.holds & labels.DIALOG)
        )

    def _is_ad(self, box: Box, parent: Box, in_main: bool) -> bool:
        if not in_main:
            return box.size < 2 * _LONGEST_AD or box.linked * 2 > box.size
        if box.size > _LONGEST_AD or parent.around & labels.AD or box.label.tag in ("section",):
            return box.linked * 2 > box.size and not parent.around & labels.AD
        # Where most of a list is "ads", they are classified ones.
        alike = [other for other in parent.children[:12] if other.label.traits & labels.AD]
        if len(alike) > 1 and sum(other.size for other in alike) > 0.6 * sum(
            other.size for other in parent.children[:12]
        ):
            return False
        return self._leaves_content(box) or not box.holds & (labels.FACT | labels.HEADING)

    def _is_navigation(self, box: Box, in_main: bool) -> bool:
        if box.label.traits & labels.LANDMARK:
            if in_main:
                return self._leaves_content(box) or box.size < 100
            return box.size - box.linked < max(self._main.size, 200)
        if box.linked * 2 < box.size or not box.links:
            return False
        return not in_main or (self._leaves_content(box) and not self._offers_something(box))

    def _is_footer(self, box: Box, in_main: bool) -> bool:
        if in_main:
            return box.end == self._main.end and (self.is_imprint(box) or self.is_menu(box))
        if box.around & labels.ARTICLE or box.end <= self._main.start:
            return False
        return bool(box.label.traits & labels.LANDMARK) or not box.holds & labels.FACT

    def _is_widget(self, box: Box) -> bool:
        if box.size > 400 or box.holds & (labels.FACT | labels.PROSE | labels.TABULAR):
            return False
        is_controls = box.holds & (labels.FIELD | labels.BUTTON) or box.linked * 2 > box.size
        return bool(is_controls) and self._leaves_content(box) and not self._offers_something(box)

    def _offers_something(self, box: Box) -> bool:
        return bool(phrases.PRICE.search(self._outline.text(box))) or self._links_to_files(box)

    def _links_to_files(self, box: Box) -> bool:
        targets = [
            target
            for leaf in self._outline.leaves[box.start : box.end]
            for kind, target in leaf.marks or ()
            if kind == labels.LINK and "." in target[-5:]
        ]
        return 3 * sum(map(bool, map(phrases.DOWNLOAD.search, targets))) >= max(box.links, 1)
