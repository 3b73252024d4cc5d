"""Reads a document by what it is, which is not always what its content type says."""

import json
import re
from collections.abc import Callable

from lxml import etree
from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection.content import Block, Content, Region, Zone, block, digest
from scrapy_freshness.detection.document import MAX_BYTES, Document, Element, UnreadableError
from scrapy_freshness.detection.html.page import Page
from scrapy_freshness.detection.records import is_noise, read_json
from scrapy_freshness.detection.selectors import Selection
from scrapy_freshness.detection.targets import target
from scrapy_freshness.detection.volatile import plain, steady

_BOMS = b"\xff\xfe", b"\xfe\xff"
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_HTML = re.compile(rb"<(?:!doctype html|html|head|body)[\s>]", re.IGNORECASE)
_XML = re.compile(rb"<(?:\?xml|rss|feed|urlset|sitemapindex)\s")
_JSON = re.compile(rb"(?P<wrapper>\)]}',?\s*|[\w$.]+\()?(?=[{[])")  # an XSSI guard, or JSONP
_TEXT_TYPES = "text/", "json", "xml", "html", "javascript", "yaml"
_FEED_HEADS = frozenset(["channel", "feed"])
_FEED_STAMPS = frozenset(
    ["lastBuildDate", "pubDate", "updated", "date", "generator", "ttl", "copyright"]
)
_COMMENT_STAMP = re.compile(r"^\W*(?:generated|rendered|page generated|dtstamp)\b", re.IGNORECASE)


class Reading:
    """A document being read. Never raises: what cannot be read is compared by its bytes."""

    def __init__(self, document: Document, selection: Selection, whole: bool = False) -> None:
        self._body = document.body
        self.selection = selection
        self._read = self._or_bytes(lambda: _read(document, selection, whole))

    @property
    def source(self) -> int | None:
        """For a page, a quick digest. While it stays the same, so does the content."""
        return self._read.source if isinstance(self._read, Page) else None

    @property
    def content(self) -> Content:
        if isinstance(self._read, Page):
            self._read = self._or_bytes(self._read.content)
        assert isinstance(self._read, Content)
        return self._read

    def _or_bytes(self, read: Callable[[], Content | Page]) -> Content | Page:
        try:
            return read()
        except UnreadableError as error:
            reason = str(error)
        except RecursionError:
            reason = "it is nested too deeply"
        value = xxh3_64_intdigest(self._body) >> 1
        return Content([Region("bytes", Zone.MAIN, reason, [Block("", value, "bytes")], value)])


def _read(document: Document, selection: Selection, whole: bool) -> Content | Page:
    body, declared = document.body, document.content_type.lower()
    if len(body) > MAX_BYTES:
        raise UnreadableError(f"it is larger than {MAX_BYTES >> 20} MB")
    head = body[:1024].removeprefix(b"\xef\xbb\xbf").lstrip()
    if head.startswith(b"%PDF-"):
        from scrapy_freshness.detection.pdf import read_pdf  # pypdf is slow to import

        return read_pdf(body)
    if not head and not body.strip():
        return Content([], is_empty=True, is_blank=True)
    is_text = any(word in declared for word in _TEXT_TYPES)
    if head.startswith(_BOMS) or "utf-16" in declared:
        head = document.decoded()[:512].lstrip().encode(errors="replace")
    if not head.startswith(b"<") and _BINARY.search(head):
        raise UnreadableError("it is not text")
    if start := _JSON.match(head):
        try:
            text = document.decoded()
            if start["wrapper"]:
                text = text.lstrip()[start.end() :].rstrip().removesuffix(";").removesuffix(")")
            return read_json(json.loads(text, strict=False))
        except ValueError:
            pass  # text that only begins like JSON
    if head.startswith(b"<") and _HTML.search(head) and not (_XML.match(head) and b"CDATA" in head):
        return Page(document, selection, whole)
    if _XML.match(head) or (head.startswith(b"<") and "xml" in declared and "html" not in declared):
        return _read_xml(document, selection)
    if "html" in declared and b"<" in body:
        return Page(document, selection, whole)
    if not is_text:
        raise UnreadableError("its format is not known")
    return _read_text(document)


def _read_text(document: Document) -> Content:
    text = document.decoded()
    if "\ufffd" in text:
        raise UnreadableError("it is not in the encoding that it declares")
    blocks = []
    for line in plain(text).splitlines():
        # Tabs and indentation carry meaning in tables, code and YAML.
        if line := line.rstrip():
            said = steady(line) if _COMMENT_STAMP.match(line) else line
            blocks.append(Block(line, digest(said), "text"))
    return Content([Region("text", Zone.MAIN, "", blocks).seal()])


def _read_xml(document: Document, selection: Selection) -> Content:
    parser = etree.XMLParser(resolve_entities="internal", remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(document.body.lstrip(), parser)
    except etree.XMLSyntaxError:
        return _read_text(document)  # a recovering parser would drop what it cannot read
    selected, _ = selection.apply(root) if selection.matches(root) else (False, [])
    main = Region("data", Zone.MAIN)
    stamps = Region("build stamps", Zone.NOISE, "they describe the request")
    if selected:
        for element in root.xpath("//*[@data-freshness][not(ancestor::*[@data-freshness])]"):
            _read_element(element, "", 2, main, stamps)
    else:
        _read_element(root, "", 0, main, stamps)
    regions = [main.seal(), *([stamps] if stamps.blocks else [])]
    return Content(regions, template=digest(root.tag) & 0xFFFFFFFF)


def _read_element(element: Element, parent: str, depth: int, main: Region, stamps: Region) -> None:
    name = element.tag.rpartition("}")[2]
    place = f"{parent} > {name}" if parent else name
    words = [_value(element.text), _value(element.tail) if depth else ""]
    words += sorted(
        f"{key}={_value(value)}"
        for key, value in element.items()
        if not is_noise(key, value, in_envelope=depth == 0)
    )
    text = " ".join(filter(None, words))
    is_stamp = (parent in _FEED_HEADS and name in _FEED_STAMPS) or (
        depth > 0 and is_noise(name, text, in_envelope=depth == 1) and not len(element)
    )
    if is_stamp:
        stamps.blocks.append(block(text, place))
        return
    main.blocks.append(Block(text, digest(f"{depth} {name} {words}"), place))
    for child in element.iterchildren(etree.Element):
        _read_element(child, name, depth + 1, main, stamps)


def _value(text: str | None) -> str:
    text = " ".join(plain(text).split()) if text else ""
    return target(text) if text.startswith("http") and "?" in text and " " not in text else text
