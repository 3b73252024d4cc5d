"""Turns a parsed page into content, in steps of rising cost."""

import re
from contextlib import suppress
from copy import deepcopy
from functools import cached_property

from lxml import etree
from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import notices, values
from scrapy_freshness.detection.content import Content, Regions, Zone, block, combine, digest
from scrapy_freshness.detection.document import MAX_DEPTH, Document, Element, UnreadableError, bound
from scrapy_freshness.detection.html import embedded, labels
from scrapy_freshness.detection.html.lines import Lines
from scrapy_freshness.detection.html.outline import flatten, outline, prunable
from scrapy_freshness.detection.html.zones import Layout
from scrapy_freshness.detection.selectors import Selection
from scrapy_freshness.detection.volatile import words

_TAGS = "script", "meta", "main", "footer", "h1"
_LIST = re.compile("\ufdd0(?:ul|ol|table)".encode())  # even an empty one is content
_THIN = 200  # characters of main content, below which a page may be a shell for its scripts
_SHORTEST = 150  # on a shorter page, a figure or a target is what the page is for


class Page:
    def __init__(self, document: Document, selection: Selection) -> None:
        self._original = self._root = document.parsed()
        self._body, self._url, self._thorough = document.body, document.url, selection.thorough
        self._selected, self._ignored = False, list[str]()
        if selection.matches(self._root):
            self._root = deepcopy(self._root)
            self._selected, self._ignored = selection.apply(self._root)
        self._title = words(self._root.findtext("*/title"))

    def glance(self) -> int | None:
        """A rough digest of a page that surely is no notice or login form, or else None."""
        root, found = self._original, _by_tag(self._original, ("h1", "h2", "input", "main"))
        headings = *found["h1"][:2], *found["h2"][:2]
        names = [self._title[:200], *("".join(each.itertext())[:200] for each in headings)]
        has_password = any(e.get("type", "").lower() == "password" for e in found["input"])
        if has_password or next(root.iter("a"), None) is None or notices.may_head_a_notice(names):
            return None
        mains = found["main"]
        text = etree.tostring(mains[0], method="text", encoding="utf-8") if mains else b""
        return xxh3_64_intdigest(text if len(text) > _THIN else self._body, digest(str(names))) >> 1

    @cached_property
    def source(self) -> int:
        """A digest of all that `content` reads, at a third of the cost."""
        return combine([xxh3_64_intdigest(self._stream), *_digests(self._unseen)])

    def source_as_shell(self) -> int:
        """Like `source`, but with the data for scripts, which counts where little is shown."""
        embedded.read_data(self._root, self._elements["script"], data := Regions(), selected=False)
        return combine([self.source, *_digests(data)])

    def content(self) -> Content:
        layout, source = self._layout, self.source
        lines = Lines(layout, self._url, self._thorough)
        size = sum([len(block.text) for block in layout.content.blocks[:_THIN]])
        unseen = self._unseen
        if size < _THIN and not self._selected:
            source = 0
            embedded.read_data(self._root, self._elements["script"], unseen, selected=False)
        has_data = not {"embedded data", "JSON-LD", "prices and stock"}.isdisjoint(unseen)
        for region in lines.aside.values() if size < _SHORTEST else ():
            if region.zone == Zone.VALUE:
                region.zone = Zone.MAIN
        for text in self._ignored:
            unseen.add("ignore selectors", Zone.EXCLUDED, block(text, ""))
        if self._thorough and not self._selected:
            embedded.read_rest(self._root, unseen)
        shown = [region for region in layout.regions if region.blocks]
        others = lines.aside.sealed() + unseen.sealed()
        is_bare = not (self._selected or has_data)
        has_lines = layout.outline.lines or self._ignored or _LIST.search(self._stream)
        digests = [region.digest for region in others if region.zone == Zone.MAIN]
        return Content(
            shown + others,
            title=self._title,
            heading=words(layout.outline.text(layout.heading)) if layout.heading else "",
            shown=lines.shown,
            login_form=layout.has_login_form(anywhere=size < _THIN / 4),
            is_empty=is_bare and all(region.zone >= Zone.NOISE for region in shown),
            is_blank=is_bare and not has_lines,
            in_order=combine([lines.in_order, *digests]),
            source=0 if self._thorough or self._is_reread else source,
        )

    @cached_property
    def _elements(self) -> dict[str, list[Element]]:
        bound(self._body, b"<")
        # libxml2 stops at a depth of 2048 and drops the rest, so such a page ends that deep.
        last = self._root
        with suppress(IndexError):
            for _ in range(MAX_DEPTH):
                last = last[-1]
            raise UnreadableError("it is nested too deeply")
        return _by_tag(self._root, _TAGS)

    @cached_property
    def _stream(self) -> bytes:
        tags = prunable(self._elements)
        return values.reveal_emails(flatten(self._root, () if self._selected else tags))

    @cached_property
    def _unseen(self) -> Regions:
        regions, scripts = Regions(), self._elements["script"]
        if not self._selected:
            embedded.read_head(self._title, self._elements["meta"], regions)
            embedded.read_facts(scripts, regions)
            return regions
        for element in self._root.xpath("/*/head/*[@data-freshness][not(self::script)]"):
            text = words(element.get("content") or element.text)
            regions.add("head", Zone.MAIN, block(text, "head"))
        scripts = [each for each in scripts if each.xpath("ancestor-or-self::*[@data-freshness]")]
        embedded.read_data(self._root, scripts, regions, selected=True)
        return regions

    @cached_property
    def _layout(self) -> Layout:
        layout = Layout(outline(self._stream))
        self._is_reread = _lacks_content(layout)
        if self._is_reread:
            layout = Layout(outline(values.reveal_emails(flatten(self._root))))
        if self._selected:
            layout.select()
        else:
            layout.divide()
        return layout


def _by_tag(root: Element, tags: tuple[str, ...]) -> dict[str, list[Element]]:
    """The elements with each of the tags, from one walk through the tree."""
    found: dict[str, list[Element]] = {tag: [] for tag in tags}
    for element in root.iter(*tags):
        found[element.tag].append(element)
    return found


def _digests(regions: Regions) -> list[int]:
    return [region.digest for region in regions.sealed() if region.zone < Zone.NOISE]


def _lacks_content(layout: Layout) -> bool:
    """Whether so little is left that the content may lie in what was pruned."""
    main, root = layout.main, layout.outline.root
    heading = layout.heading.size if layout.heading else 0
    if main.around & (labels.MAIN | labels.ARTICLE):
        return bool(main.holds & labels.PRUNED) and main.size - heading < _THIN
    # A menu that was never closed holds the rest of the page.
    return bool(root.holds & labels.PRUNED) and root.weight - heading < (3 if heading else 40)
