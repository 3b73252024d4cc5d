"""Reads a document by what it is, which is not always what its content type says."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import formats, notices
from scrapy_freshness.detection.content import Block, Content, Region, Zone, combine
from scrapy_freshness.detection.document import LARGE_BYTES, MAX_BYTES, Document, UnreadableError
from scrapy_freshness.detection.fingerprint import VERSION, Fingerprint, Header
from scrapy_freshness.detection.html import fragments
from scrapy_freshness.detection.html.page import Page
from scrapy_freshness.detection.selectors import Selection

_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_HTML = re.compile(rb"<(?:!doctype html|html|head|body)[\s>]", re.IGNORECASE)
_XML = re.compile(rb"<(?:\?xml|rss|feed|urlset|sitemapindex)\s")
# An XML document whose root is `html`. A feed may quote that tag in a CDATA section.
_XHTML = re.compile(rb"(?si)(?><\?.*?\?>\s*|<!--.*?-->\s*)+<(?:!doctype )?html[\s>]")
_LONGEST_ERROR = 4096  # bytes of an error in any format but HTML
_UTF_8 = "text/html; charset=utf-8"


class Reading:
    """A document, read no further than is asked. What cannot be read is compared by its bytes."""

    def __init__(self, document: Document, selection: Selection, as_page: bool = True) -> None:
        """Without `as_page`, XHTML that has a CDATA section is read as data."""
        self.document, self.selection = document.bare(), selection
        declared = document.content_type.lower()
        head = document.body[:1024].removeprefix(b"\xef\xbb\xbf").lstrip()
        if head.startswith((b"\xff\xfe", b"\xfe\xff")) or "utf-16" in declared:
            head = document.decoded()[:512].lstrip().encode(errors="replace")
        self.body, self._read = xxh3_64_intdigest(document.body), _reader(document, head)
        self._is_xhtml = self._read and "html" in declared and _XHTML.match(head)
        is_page = not self._read or (self._is_xhtml and as_page)
        is_small = len(document.body) <= MAX_BYTES
        self._page = Page(document, selection) if is_page and is_small else None

    def is_read_like(self, old: Fingerprint) -> bool:
        """Whether `old` was taken in the same way. Earlier releases read some XHTML as data."""
        return old.selection == self.selection and bool(old.in_order or not self._is_xhtml)

    def glance(self) -> Header | None:
        """A header that took no reading, if the document surely is no notice or login form.

        A large page gets none, or its first revisit would have to hold two versions in memory.
        """
        if self._page and len(self.document.body) >= LARGE_BYTES:
            return None
        is_long = len(self.document.body.lstrip()) > _LONGEST_ERROR
        content = self._page.glance() if self._page else self.body >> 1 if is_long else None
        return None if content is None else Header(VERSION, self.body, content)

    def is_plainly_like(self, old: Document) -> bool:
        """Whether a look at the few fragments that differ shows that `old` has the same content."""
        if not self._page or self.selection != Selection():
            return False
        with suppress(UnreadableError, RecursionError):
            if texts := fragments.differing(old.decoded(), self.document.decoded()):
                bodies = (text.encode(errors="replace") for text in texts)
                pages = (Page(Document(old.url, body, _UTF_8), self.selection) for body in bodies)
                return len({page.source_as_shell() for page in pages}) == 1
        return False

    @cached_property
    def header(self) -> Header:
        digests = [region.digest for region in self.content.regions if region.zone == Zone.MAIN]
        return Header(VERSION, self.body, combine(digests), login_form=self.content.login_form)

    @cached_property
    def notice(self) -> notices.Notice:
        return notices.recognise(self.content, self.document.body)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.content, self.selection, self.notice.kind)

    @property
    def source(self) -> int | None:
        """For a page, a quick digest. While it stays the same, so does the content."""
        with suppress(UnreadableError, RecursionError):
            return self._page.source if self._page else None
        return None

    @cached_property
    def content(self) -> Content:
        body = self.document.body
        try:
            if self._page:
                return self._page.content()
            if self._read and len(body) <= MAX_BYTES:
                return self._read(self.document, self.selection)
            reason = f"it is larger than {MAX_BYTES >> 20} MB"
        except UnreadableError as error:
            reason = str(error)
        except RecursionError:
            reason = "it is nested too deeply"
        value = self.body >> 1
        whole = Block("", value, "bytes", f"{len(body):,} bytes with the digest {value:x}")
        return Content([Region("bytes", Zone.MAIN, reason, [whole], value)])


def _reader(document: Document, head: bytes) -> Callable[[Document, Selection], Content] | None:
    """None for HTML."""
    declared = document.content_type.lower()
    if head.startswith(b"%PDF-"):
        return _read_pdf
    if not head.startswith(b"<"):
        if _BINARY.search(head):
            return _refuse
        is_markup = "html" in declared and b"<" in document.body
        is_data = formats.JSON.match(head.decode("latin-1"))
        return None if is_markup and not is_data else formats.read_text
    if _HTML.search(head) and not (_XML.match(head) and b"CDATA" in head):
        return None
    if _XML.match(head) or ("xml" in declared and "html" not in declared):
        return formats.read_xml
    return None if "html" in declared else formats.read_text


def _refuse(document: Document, selection: Selection) -> Content:
    raise UnreadableError("it is not text")


def _read_pdf(document: Document, selection: Selection) -> Content:
    from scrapy_freshness.detection.pdf import read_pdf  # pypdf is slow to import

    return read_pdf(document.body)
