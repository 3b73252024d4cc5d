"""The rules that call a box noise. Each needs two witnesses: a name or a caption, and a shape.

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

_caption = lru_cache(4096)(phrases.CAPTION.match)  # a site repeats its captions


class Rules:
    def __init__(self, outline: Outline, main: Box, heading: Box | None) -> None:
        self._outline, self._main, self._heading = outline, main, heading

    def why_noise(self, box: Box, parent: Box) -> str:
        """Why a box is noise wherever it stands, or "" if it is not."""
        traits = box.label.traits
        if traits & labels.PRUNED:
            return "the footer" if traits & labels.FOOTER else NAVIGATION
        may_ask = box.holds & labels.BUTTON or traits & labels.CONSENT
        if (may_ask or not box.start or box.end >= self._main.end - 3) and self._asks_consent(box):
            return "a consent dialog"
        if not traits & labels.SUSPECT:
            return AD if box.links == 1 and self._is_paid_link(box) else ""
        if self.is_essential(box):
            return ""
        if traits & labels.AD and self._is_ad(box, parent):
            return AD
        if traits & labels.NAVIGATION and self._is_navigation(box):
            return NAVIGATION
        if traits & labels.RELATED and self._is_teasers(box) and not self._is_card(box):
            return RELATED
        is_form = box.holds & labels.FIELD and box.size < 400
        if traits & (labels.WIDGET | labels.DIALOG) and not self.offers_something(box):
            is_widget = traits & labels.WIDGET and (is_form or self.is_menu(box, fewest=2))
            if is_widget or (is_form and "newsletter" in self._outline.text(box).lower()):
                return "a share, search or newsletter box"
        return ""

    def by_caption(self, line: int, box: Box) -> str:
        """Why a box of links is noise, given the line that is its caption."""
        text = self._outline.lines[line]
        found = box.links and len(text) <= 60 and _caption(text)
        if not found or self._outline.leaves[line].linked:
            return ""
        if self.is_essential(box) or (self._heading and self._heading.start == line):
            return ""
        if found["ad"]:
            return AD if box.size <= 500 and not box.holds & labels.PROSE else ""
        is_paragraph = box.end - box.start == 1 and box.linked * 2 < box.size
        is_sentence = text.endswith(".") and not text.endswith("...")
        return RELATED if not is_sentence and not is_paragraph and self._is_teasers(box) else ""

    def is_essential(self, box: Box) -> bool:
        """Whether a box holds the heading, the main content, or for lack of both, most text."""
        heading, root = self._heading, self._outline.root
        if box.holds & labels.MAIN or box.contains(self._main):
            return True
        if heading or self._main.around & labels.MAIN:
            return bool(heading and box.contains(heading))
        return box.size - box.linked > max(100, 0.6 * (root.size - root.linked))

    def is_menu(self, box: Box, fewest: int = 3) -> bool:
        """Nearly all links, with short labels, no prices and no files."""
        return (
            box.links >= fewest
            and 0.7 * (box.size - 2 * box.links) <= box.linked <= 22 * box.links  # less separators
            and not self.offers_something(box)
        )

    def is_imprint(self, box: Box) -> bool:
        """A short box with a copyright line."""
        return (
            box.size - box.linked < 400
            and bool(phrases.COPYRIGHT.search(self._outline.text(box)[-600:]))
            and not self.offers_something(box)
        )

    def offers_something(self, box: Box) -> bool:
        return bool(
            box.holds & (labels.FACT | labels.TABULAR)
            or phrases.PRICE.search(self._outline.text(box))
            or self.links_to_files(box)
        )

    def links_to_files(self, box: Box) -> bool:
        files = [url for url in self._outline.targets(box) if phrases.DOWNLOAD.search(url)]
        return 3 * len(files) >= max(box.links, 1)

    def _is_teasers(self, box: Box) -> bool:
        """Links to other pages, with little text for each, on a page that has more to it."""
        is_dense = box.linked * 8 >= box.size or box.end - box.start > 3
        return (
            box.size <= 300 * box.links
            and bool(box.holds & labels.IMAGE or (is_dense and not box.holds & labels.PROSE))
            and self._leaves_content(box)
            and not self.links_to_files(box)
        )

    def _is_card(self, box: Box) -> bool:
        """Whether a box is about one item, for which "popular" is only a badge."""
        has_titles = box.linked > 5 * box.links or box.holds & labels.IMAGE
        is_list = has_titles and len(set(self._outline.targets(box))) > 1
        return not is_list and not box.label.traits & labels.SURE

    def _leaves_content(self, box: Box) -> bool:
        """Whether the main content is more than its heading and this box."""
        main = self._main
        if not main.contains(box) or self._rest(box) >= min(box.size, 200):
            return True
        lines = self._outline.lines
        rest = lines[main.start : box.start] + lines[box.end : main.end]
        return any(map(phrases.PRICE.search, rest))

    def _rest(self, box: Box) -> int:
        return self._main.size - box.size - (self._heading.size if self._heading else 0)

    def _asks_consent(self, box: Box) -> bool:
        """A box that begins with the site's use of cookies, and has a button to accept it."""
        lines, leaves, traits = self._outline.lines, self._outline.leaves, box.label.traits
        opening = " ".join(lines[box.start : min(box.start + 3, box.end)]).lower()
        if not ("cookie" in opening or "priv" in opening):  # far quicker than the pattern
            return False
        has_button = (traits & labels.CONSENT and traits & labels.SURE) or any(
            (leaves[line].links or (leaves[line].holds | leaves[line].around) & labels.BUTTON)
            and not lines[line].endswith(".")
            and phrases.ACCEPT.search(lines[line][-80:])
            for line in range(max(box.start, box.end - 6), box.end)
        )
        is_short = box.size < (4000 if traits & labels.DIALOG else 1500)
        is_asking = is_short and has_button and phrases.USES_COOKIES.search(opening)
        is_page = box.contains(self._heading or self._main) or box.holds & labels.MAIN
        return bool(is_asking) and not is_page

    def _is_ad(self, box: Box, parent: Box) -> bool:
        # Where most of a list is "ads", they are classified ones.
        others = parent.children[:12]
        alike = [other.size for other in others if other.label.traits == box.label.traits]
        is_listed = len(alike) > 1 and sum(alike) > 0.6 * sum(other.size for other in others)
        if is_listed and self._main.contains(box):
            return False
        if box.label.traits & labels.SURE:
            return box.size < 1000 or box.linked * 2 > box.size
        if box.size > 500 or box.label.tag == "section" or parent.label.traits & labels.AD:
            return False
        is_short = box.end - box.start <= 3 and box.size <= 200
        if self._leaves_content(box):
            return is_short or bool(box.links or box.holds & labels.IMAGE)
        return is_short and box.links == 1 and self._rest(box) > 0

    def _is_paid_link(self, box: Box) -> bool:
        """One link with a notice at either end, or to an ad server."""
        notice = box.size - box.linked
        if box.size > 200 or notice > 20 or self.is_essential(box):
            return False
        if notice > 1:
            text = self._outline.text(box)
            return any(phrases.AD_NOTICE.match(e.strip()) for e in (text[:notice], text[-notice:]))
        return any(map(phrases.AD_SERVER.search, self._outline.targets(box)))

    def _is_navigation(self, box: Box) -> bool:
        traits = box.label.traits
        if not self._main.contains(box):
            limit = max(self._main.size, 200) if traits & labels.LANDMARK else box.linked + 60
            return box.size - box.linked <= limit
        is_below = self._heading and self._heading.end <= box.start
        if not box.links or (is_below and box.size > self._rest(box)):
            return False  # a table of contents that is what the page is for
        if traits & labels.LANDMARK:
            return True
        # A mere "menu" may list dishes, or pick a size.
        is_choice = any("?" in url or url[0] == "#" for url in self._outline.targets(box))
        if not traits & labels.SURE and (is_choice or (is_below and box.linked > 9 * box.links)):
            return False
        is_links = box.linked * 2 >= box.size
        return is_links and self._leaves_content(box) and not self.offers_something(box)
