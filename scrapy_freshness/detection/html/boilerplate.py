"""The rules that call a box noise. Each needs two witnesses: a name or a notice, and a shape.

Names alone mislead: a restaurant has a `menu`, a privacy policy a section `cookies`, a classifieds
site its `ad`. Link density as a witness is from Kohlschütter et al., "Boilerplate Detection using
Shallow Text Features" (2010).
"""

from functools import lru_cache

from scrapy_freshness.detection.html import labels, phrases
from scrapy_freshness.detection.html.outline import Box, Outline

NAVIGATION = "navigation"
RELATED = "related content"
AD = "an ad"
CONSENT = "a consent dialog"
FOOTER = "the footer"

_LONGEST_AD = 500
_LONGEST_CAPTION = 60
_caption = lru_cache(4096)(phrases.CAPTION.match)  # a site repeats its captions


class Rules:
    def __init__(self, outline: Outline, path: list[Box], heading: Box | None) -> None:
        self._outline = outline
        self._path = path
        self._main = path[-1]
        self._heading = heading

    def by_name(self, box: Box, parent: Box, in_main: bool) -> str:
        """Why a box with a suspect tag, role or class is noise, or "" if it is not."""
        traits = box.label.traits
        if traits & labels.PRUNED:
            return FOOTER if traits & labels.FOOTER else NAVIGATION
        if self._holds_the_page(box):
            return ""
        if traits & (labels.CONSENT | labels.DIALOG) and self._asks_consent(box, in_main):
            return CONSENT
        if self.is_essential(box):
            return ""
        if traits & labels.AD and self._is_ad(box, parent, in_main):
            return AD
        if traits & labels.NAVIGATION and self._is_navigation(box, in_main):
            return NAVIGATION
        if traits & labels.FOOTER and self._is_footer(box, parent, in_main):
            return FOOTER
        if traits & labels.RELATED and self.is_teasers(box) and not self._is_card(box, parent):
            return RELATED
        is_widget = traits & labels.WIDGET or (traits & labels.DIALOG and self._asks_address(box))
        if is_widget and self._is_widget(box):
            return "a share, search or newsletter box"
        return ""

    def by_caption(self, line: int, box: Box) -> str:
        """Why `box` is noise, going by a short line at its top or just above it."""
        text = self._outline.lines[line]
        if len(text) > _LONGEST_CAPTION or not (found := _caption(text)):
            return ""
        if self.is_essential(box) or self._outline.leaves[line].around & labels.H1:
            return ""
        if found.lastgroup == "ad":
            is_small = box.size < _LONGEST_AD and box.links < 4 and not box.holds & labels.PROSE
            return AD if is_small and self._leaves_content(box) else ""
        is_sentence = text.endswith((".", "。")) and not text.endswith("...")
        is_paragraph = box.end - box.start == 1 and box.linked * 2 < box.size
        return RELATED if not is_sentence and not is_paragraph and self.is_teasers(box) else ""

    def by_shape(self, box: Box) -> str:
        """Why a box outside the main content is noise, though nothing names it so."""
        if self.is_essential(box):
            return ""
        margin = 1 if box.end <= self._main.start else 5
        if self.is_menu(box) and self._main.size > box.size * margin:
            return NAVIGATION
        if self.is_consent_notice(box):
            return CONSENT
        return FOOTER if box.start >= self._main.end and self.is_imprint(box) else ""

    def is_consent_notice(self, box: Box) -> bool:
        """A short box that begins with the site's use of cookies, and has a button to accept it."""
        if box.size > 1500 or not (box.links or box.holds & labels.BUTTON):
            return False
        opening = " ".join(self._outline.lines[box.start : min(box.start + 3, box.end)]).lower()
        return (
            ("cookie" in opening or "priv" in opening)  # far quicker than the pattern
            and self._has_accept_button(box)
            and bool(phrases.USES_COOKIES.search(opening))
            and not self._holds_the_page(box)
        )

    def _has_accept_button(self, box: Box) -> bool:
        lines, leaves = self._outline.lines, self._outline.leaves
        return any(
            (leaves[line].links or (leaves[line].holds | leaves[line].around) & labels.BUTTON)
            and not lines[line].endswith(".")
            and phrases.ACCEPT.search(lines[line][-80:])
            for line in range(max(box.start, box.end - 6), box.end)
        )

    def is_essential(self, box: Box) -> bool:
        """Whether a box holds the heading, the main content, or for lack of both, most text."""
        if self._holds_the_page(box):
            return True
        root = self._outline.root
        is_anchored = self._heading or self._main.around & labels.MAIN
        plain = box.size - box.linked
        return not is_anchored and plain > 100 and plain > 0.6 * (root.size - root.linked)

    def _holds_the_page(self, box: Box) -> bool:
        return bool(
            box.holds & labels.MAIN
            or box.contains(self._main)
            or (self._heading and box.contains(self._heading))
        )

    def is_menu(self, box: Box) -> bool:
        """Nearly all links, with short labels, no prices and no files."""
        return (
            box.links >= 3
            and box.linked >= 0.7 * (box.size - 2 * box.links)  # less the separators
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
        has_image = bool(box.holds & labels.IMAGE)
        caption = (
            0 if self._outline.leaves[box.start].links else len(self._outline.lines[box.start])
        )
        size = box.size - min(caption, _LONGEST_CAPTION)
        return (
            box.size <= 300 * box.links
            and (box.linked >= 0.2 * size or has_image or box.end - box.start > 3)
            and (not box.holds & labels.PROSE or has_image)
            and self._leaves_content(box)
            and not self.links_to_files(box)
        )

    def _leaves_content(self, box: Box) -> bool:
        """Whether the main content is more than its heading and this box."""
        if not self._main.contains(box):
            return True
        if self._rest(box) >= min(box.size, 200):
            return True
        return any(
            self._outline.leaves[line].holds & labels.FACT
            or phrases.PRICE.search(self._outline.lines[line])
            for line in (*range(self._main.start, box.start), *range(box.end, self._main.end))
        )

    def _rest(self, box: Box) -> int:
        return self._main.size - box.size - (self._heading.size if self._heading else 0)

    def _asks_consent(self, box: Box, in_main: bool) -> bool:
        named = box.label.traits & labels.CONSENT
        if named and not in_main and box.around & labels.MAIN != self._main.around & labels.MAIN:
            return True
        text = self._outline.text(box)[:4000]
        is_plainly_named = named and box.label.traits & labels.SURE
        if is_plainly_named and box.size < 600 and phrases.USES_COOKIES.search(text):
            return True
        if not box.holds & labels.BUTTON and (in_main or box.size > 400 or not box.links):
            return False
        if in_main and not box.holds & labels.DIALOG:
            is_asking = box.size < 1000 and self._has_accept_button(box)
        else:
            is_asking = bool(
                phrases.ACCEPT.search(text if box.holds & labels.BUTTON else text[-30:])
            )
        return is_asking and bool(phrases.COOKIES.search(text))

    def _is_ad(self, box: Box, parent: Box, in_main: bool) -> bool:
        # Where most of a list is "ads", they are classified ones.
        neighbours = parent.children[:12]
        alike = [
            other.size
            for other in neighbours
            if other.label.traits == box.label.traits and other.label.tag == box.label.tag
        ]
        is_listed = len(alike) > 1 and sum(alike) > 0.6 * sum(other.size for other in neighbours)
        is_sure = box.label.traits & labels.SURE or (not in_main and (box.links or box.size < 200))
        if is_sure and not (is_listed and in_main):
            return box.size < 2 * _LONGEST_AD or box.linked * 2 > box.size
        if is_listed or box.size > _LONGEST_AD or box.label.tag == "section":
            return False
        if parent.label.traits & labels.AD or box.holds & labels.TABULAR:
            return False
        is_short = box.end - box.start <= 3 and box.size <= 200
        if self._leaves_content(box):
            return is_short or bool(box.links or box.holds & labels.IMAGE)
        return is_short and box.links == 1 and self._rest(box) > 0

    def _is_navigation(self, box: Box, in_main: bool) -> bool:
        if box.label.traits & labels.LANDMARK:
            if in_main:
                is_all = self._rest(box) <= 0 and self._heading and self._heading.end <= box.start
                return bool(box.links) and (
                    self._leaves_content(box) or (box.size < 100 and not is_all)
                )
            return box.size - box.linked < max(self._main.size, 200)
        if box.linked * 2 < box.size or not box.links:
            return False
        if not in_main:
            return True
        is_below = self._heading and self._heading.end <= box.start
        if is_below and box.size > self._rest(box):
            return False  # a table of contents that is what the page is for
        # A mere "menu" may list dishes, or pick a size.
        has_titles = is_below and box.linked > 9 * box.links
        if not box.label.traits & labels.SURE and (has_titles or self._offers_choices(box)):
            return False
        return self._leaves_content(box) and not self._offers_something(box)

    def _offers_choices(self, box: Box) -> bool:
        """Whether a menu picks a variant of this page, such as a size."""
        return any(
            kind == labels.INLINE or (kind == labels.LINK and ("?" in value or value[0] == "#"))
            for line in range(box.start, box.end)
            for kind, value in self._outline.marks.get(line, ())
        )

    def _is_card(self, box: Box, parent: Box) -> bool:
        """Whether a box is about one item, for which "popular" is only a badge."""
        lines = range(box.start, box.end)
        if len({url for line in lines for url in self._outline.targets(line)}) > 1:
            has_titles = box.linked > 5 * box.links or box.holds & labels.IMAGE
            return not has_titles and not box.label.traits & labels.SURE
        return not box.label.traits & labels.SURE or any(
            other is not box and other.label.name == box.label.name for other in parent.children[:9]
        )

    def _is_footer(self, box: Box, parent: Box, in_main: bool) -> bool:
        if in_main:
            if box.end < self._main.end or box.holds & labels.FACT:
                return False
            if box.around & (labels.MAIN | labels.ARTICLE):
                return box.label.tag != "section" and self.is_imprint(box)
            return box.end == self._outline.root.end and not self._offers_something(box)
        if box.around & labels.ARTICLE or box.end <= self._main.start:
            return False
        # Cards and comments have footers too, but those lie deeper.
        is_own = parent in self._path or box.end == self._outline.root.end or self.is_menu(box)
        is_buy_bar = box.holds & labels.BUTTON and box.size < 100 and self._offers_something(box)
        return (is_own or self.is_imprint(box)) and not box.holds & labels.FACT and not is_buy_bar

    def _asks_address(self, box: Box) -> bool:
        return bool(box.holds & labels.FIELD) and "newsletter" in self._outline.text(box).lower()

    def _is_widget(self, box: Box) -> bool:
        if box.size > 400 or box.holds & (labels.FACT | labels.PROSE | labels.TABULAR):
            return False
        is_controls = box.holds & labels.FIELD or (box.links > 1 and box.linked * 2 > box.size)
        return bool(is_controls) and self._leaves_content(box) and not self._offers_something(box)

    def _offers_something(self, box: Box) -> bool:
        return bool(phrases.PRICE.search(self._outline.text(box))) or self.links_to_files(box)

    def links_to_files(self, box: Box) -> bool:
        targets = [
            target
            for line in range(box.start, box.end)
            for target in self._outline.targets(line)
            if "." in target[-5:]
        ]
        return 3 * sum(map(bool, map(phrases.DOWNLOAD.search, targets))) >= max(box.links, 1)
