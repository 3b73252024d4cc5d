"""Turns a parsed page into content."""

import re
from copy import deepcopy
from functools import cached_property, partial
from urllib.parse import urljoin

from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import targets
from scrapy_freshness.detection.content import Content, Region, Zone, block, combine, digest
from scrapy_freshness.detection.document import MAX_DEPTH, Document, Element, UnreadableError
from scrapy_freshness.detection.html import cards, embedded, labels
from scrapy_freshness.detection.html.lines import fill
from scrapy_freshness.detection.html.main_content import path_to
from scrapy_freshness.detection.html.outline import flatten, head_fields, outline, prunable
from scrapy_freshness.detection.html.zones import Layout
from scrapy_freshness.detection.selectors import Selection
from scrapy_freshness.detection.volatile import plain

_LIST = re.compile("\ufdd0(?:ul|ol|table)".encode())  # even an empty one is content
_THIN = 200  # characters of main content, below which a page may be a shell for its scripts


class Page:
    """A page, read as far as its `source`. With `whole`, the text of noise is kept for a person."""

    def __init__(self, document: Document, selection: Selection, whole: bool) -> None:
        root = document.parsed()
        if len(document.body) > 3 * MAX_DEPTH and _is_cut_off(root):
            raise UnreadableError("it is nested too deeply")
        self._selected, self._ignored = False, list[str]()
        if selection.matches(root):
            root = deepcopy(root)
            self._selected, self._ignored = selection.apply(root)
        self._root, self._url, self._whole = root, document.url, whole
        scripts: list[Element] = []
        landmarks: list[Element] = []
        for element in root.iter("script", "main", "footer", "h1"):  # one walk serves both
            (scripts if element.tag == "script" else landmarks).append(element)
        self._scripts = scripts
        self._stream = flatten(root, () if whole or self._selected else prunable(landmarks))
        self._data = embedded.read_scripts(root, scripts, is_shell=False, selected=self._selected)
        if self._selected:
            self._data += embedded.read_selected_head(root)

    @cached_property
    def source(self) -> int:
        """A digest of all that `content` reads. It costs a third as much."""
        others = [region.digest for region in self._data]
        return combine([xxh3_64_intdigest(targets.reveal_emails(self._stream)) >> 1, *others])

    def content(self) -> Content:
        layout, is_reread = self._lay_out()
        visible = fill(layout, self._url, self._whole)
        shown = sum([len(block.text) for block in layout.content.blocks[:_THIN]])
        head = embedded.read_head(head_fields(self._stream))
        is_shell = shown < _THIN and not self._selected
        data = self._data
        if is_shell:
            data = embedded.read_scripts(self._root, self._scripts, is_shell=True, selected=False)
        has_data = any(region.zone == Zone.MAIN for region in data)
        regions = [
            region for region in layout.regions if region.blocks or region.zone == Zone.NOISE
        ]
        is_empty = not self._selected and all(region.zone >= Zone.SIDE for region in regions)
        if self._ignored:
            blocks = [block(text, "") for text in self._ignored]
            regions.append(Region("ignore selectors", Zone.NOISE, "your selectors", blocks))
        heading = layout.outline.text(layout.heading) if layout.heading else ""
        return Content(
            regions + data + ([] if self._selected else head.regions),
            title=head.title,
            heading=" ".join(heading.split()),
            template=_template(layout),
            login_form=_has_login_form(layout, shown),
            is_empty=is_empty and not has_data,
            is_blank=not (
                layout.outline.lines or has_data or self._ignored or _LIST.search(self._stream)
            ),
            visible=visible,
            source=0 if is_shell or is_reread else self.source,
            cards=partial(cards.card_digests, layout, _base_url(self._url, head.base)),
        )

    def _lay_out(self) -> tuple[Layout, bool]:
        layout = Layout(outline(self._stream))
        if is_reread := _lacks_content(layout):
            layout = Layout(outline(flatten(self._root)))
        if self._selected:
            layout.select()
        else:
            layout.divide()
        return layout, is_reread


def _lacks_content(layout: Layout) -> bool:
    """Whether so little is left that the content may lie in what was pruned."""
    main, root = layout.main, layout.outline.root
    heading = layout.heading.size if layout.heading else 0
    if main.around & (labels.MAIN | labels.ARTICLE):
        return bool(main.holds & labels.PRUNED) and main.size - heading < _THIN
    # A menu that was never closed holds the rest of the page.
    return bool(root.holds & labels.PRUNED) and root.weight - heading < (3 if heading else 40)


def _is_cut_off(root: Element) -> bool:
    """libxml2 stops at a depth of 2048 and drops the rest, so such a page ends that deep."""
    for _ in range(MAX_DEPTH):
        try:
            root = root[-1]
        except IndexError:
            return False
    return True


def _has_login_form(layout: Layout, shown: int) -> bool:
    if not layout.outline.root.holds & labels.PASSWORD:
        return False
    return any(
        leaf.holds & labels.PASSWORD and (region.zone == Zone.MAIN or shown < _THIN / 4)
        for leaf, region in zip(layout.outline.leaves, layout.owners, strict=True)
    )


def _template(layout: Layout) -> int:
    """The way down to the heading. Unlike the rest of a page, it does not vary with the content."""
    path = path_to(layout.outline.root, layout.heading or layout.main)
    # Ids often hold the page's own name.
    return digest(" ".join([box.label.name.partition("#")[0] for box in path])) & 0xFFFFFFFF


def _base_url(url: str, base: str) -> str:
    try:
        return urljoin(url, plain(base).strip()) if base else url
    except ValueError:
        return url
