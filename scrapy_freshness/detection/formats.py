"""Reads a document by what it is, which is not always what its content type says."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from lxml import etree
from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import records
from scrapy_freshness.detection.content import Block, Content, Region, Regions, Zone, block, digest
from scrapy_freshness.detection.document import MAX_BYTES, Document, Element, UnreadableError, bound
from scrapy_freshness.detection.html.page import Page
from scrapy_freshness.detection.selectors import Selection
from scrapy_freshness.detection.volatile import plain, steady

_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_HTML = re.compile(rb"<(?:!doctype html|html|head|body)[\s>]", re.IGNORECASE)
_XML = re.compile(rb"<(?:\?xml|rss|feed|urlset|sitemapindex)\s")
_JSON = re.compile(rb"(?P<wrapper>\)]}',?\s*|[\w$.]+\()?(?=[{[])")  # an XSSI guard, or JSONP
_FIRST_NAME = re.compile(rb'[<"][A-Za-z_]+')
_TEXT_TYPES = "text/", "json", "xml", "html", "javascript", "yaml"
_FEED_STAMP = re.compile(
    r"(?:channel|feed) > (?:pubDate|updated|date|generator|ttl|copyright)|.*lastBuildDate"
)
_COMMENT_STAMP = re.compile(r"^\W*(?:generated|rendered|page generated|dtstamp)\b", re.IGNORECASE)
_UNREADABLE = UnreadableError, RecursionError
_LONGEST_ERROR = 4096  # bytes of an error in any format but HTML


class Reading:
    """A document, read no further than is asked. What cannot be read is compared by its bytes."""

    def __init__(self, document: Document, selection: Selection) -> None:
        self.document, self.selection = document.bare(), selection
        head = document.body[:1024].removeprefix(b"\xef\xbb\xbf").lstrip()
        declared = document.content_type.lower()
        if head.startswith((b"\xff\xfe", b"\xfe\xff")) or "utf-16" in declared:
            head = document.decoded()[:512].lstrip().encode(errors="replace")
        self._head, self._declared = head, declared
        self._page: Page | None = None
        if self._format() is None and len(document.body) <= MAX_BYTES:
            self._page = Page(document, selection)

    @property
    def template(self) -> int:
        """Equal for documents that are built alike."""
        name = self._page.template if self._page else _FIRST_NAME.findall(self._head)[:1]
        return digest(str(name)) & 0xFFFFFFFF

    def glance(self) -> int | None:
        """A rough digest of a document that surely is no notice or login form, or else None."""
        if self._page:
            return self._page.glance()
        body = self.document.body
        return xxh3_64_intdigest(body) >> 1 if len(body.strip()) > _LONGEST_ERROR else None

    @property
    def source(self) -> int | None:
        """For a page, a quick digest. While it stays the same, so does the content."""
        with suppress(*_UNREADABLE):
            return self._page.source if self._page else None
        return None

    def cards(self) -> dict[str, int]:
        with suppress(*_UNREADABLE):
            return self._page.cards() if self._page else {}
        return {}

    @cached_property
    def content(self) -> Content:
        body = self.document.body
        try:
            if len(body) > MAX_BYTES:
                raise UnreadableError(f"it is larger than {MAX_BYTES >> 20} MB")
            return self._page.content() if self._page else (self._format() or self._text)()
        except _UNREADABLE as error:
            reason = str(error) if type(error) is UnreadableError else "it is nested too deeply"
        value = xxh3_64_intdigest(body) >> 1
        whole = Block("", value, "bytes", f"{len(body):,} bytes with the digest {value:x}")
        return Content([Region("bytes", Zone.MAIN, reason, [whole], value)])

    def _format(self) -> Callable[[], Content] | None:
        """The document's reader, or None for HTML."""
        head, declared = self._head, self._declared
        if head.startswith(b"%PDF-"):
            return self._pdf
        if not head.startswith(b"<"):
            is_markup = "html" in declared and b"<" in self.document.body
            if _JSON.match(head) and (not is_markup or self._value is not None):
                return self._json
            return None if is_markup and not _BINARY.search(head) else self._text
        if _HTML.search(head) and not (_XML.match(head) and b"CDATA" in head):
            return None
        if _XML.match(head) or ("xml" in declared and "html" not in declared):
            return self._xml
        return None if "html" in declared else self._text

    def _pdf(self) -> Content:
        from scrapy_freshness.detection.pdf import read_pdf  # pypdf is slow to import

        return read_pdf(self.document.body)

    @cached_property
    def _value(self) -> object:
        """None for text that only begins like JSON."""
        with suppress(ValueError, *_UNREADABLE):
            text = bound(self.document.decoded(), ",{[")
            if (start := _JSON.match(self._head)) and start["wrapper"]:
                text = text.lstrip()[start.end() :].rstrip().removesuffix(";").removesuffix(")")
            return json.loads(text, strict=False)
        return None

    def _json(self) -> Content:
        if self._value is not None:
            return records.read_json(self._value)
        bound(self.document.decoded(), ",{[")
        return self._text()

    def _text(self) -> Content:
        if not self.document.body.strip():
            return Content([], is_empty=True, is_blank=True)
        if _BINARY.search(self._head) or not any(word in self._declared for word in _TEXT_TYPES):
            raise UnreadableError("it is not text")
        text = bound(self.document.decoded(), "\n\r")
        if "\ufffd" in text:
            raise UnreadableError("it is not in the encoding that it declares")
        # Tabs and indentation carry meaning in tables, code and YAML.
        lines = [*filter(None, map(str.rstrip, plain(text).splitlines()))]
        blocks = [
            Block(line, digest(steady(line) if _COMMENT_STAMP.match(line) else line), "text")
            for line in lines
        ]
        return Content([Region("text", Zone.MAIN, "", blocks).seal()], shown=lines)

    def _xml(self) -> Content:
        bound(self.document.body.decode("latin-1"), "<")
        parser = etree.XMLParser(resolve_entities="internal", remove_comments=True, remove_pis=True)
        try:
            root = etree.fromstring(self.document.body.lstrip(), parser)
        except etree.XMLSyntaxError:
            return self._text()  # a recovering parser would drop what it cannot read
        main, aside = Region("data", Zone.MAIN), Regions()
        if self.selection.matches(root) and self.selection.apply(root)[0]:
            for element in root.xpath("//*[@data-freshness][not(ancestor::*[@data-freshness])]"):
                main.blocks.append(block(etree.tostring(element, encoding=str), "selected"))
        else:
            _read_element(root, "", 0, main, aside)
        return Content([main.seal(), *aside.sealed()])


def _read_element(element: Element, parent: str, depth: int, main: Region, aside: Regions) -> None:
    name = element.tag.rpartition("}")[2]
    place = f"{parent} > {name}" if parent else name
    words = []
    for key, raw in ("", element.text), ("", element.tail), *sorted(element.items()):
        value = " ".join(plain(raw).split()) if raw else ""
        zone = records.zone_of(key or name, value, in_envelope=depth == (0 if key else 1))
        if _FEED_STAMP.fullmatch(place):
            zone = Zone.NOISE
        if value and zone != Zone.MAIN:
            aside.add(f"{place} {key}".strip(), zone, block(value, place))
            value = ""
        elif value.startswith("http") and "?" in value and " " not in value:
            value = records.lasting(value, aside)
        words.append(f"{key}={value}" if key else value)
    text = " ".join(filter(None, words))
    main.blocks.append(Block(text, digest(f"{depth} {name} {words}"), place, f"<{name}>"))
    for child in element.iterchildren(etree.Element):
        _read_element(child, name, depth + 1, main, aside)
