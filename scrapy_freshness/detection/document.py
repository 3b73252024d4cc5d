"""A response body as the detector receives it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, AnyStr, TypeAlias

from lxml import etree
from w3lib.encoding import html_to_unicode

Element: TypeAlias = Any  # lxml has no type annotations

LARGE_BYTES = 1 << 20  # from which a body is handled with an eye to memory
MAX_BYTES = 16 * 2**20
MAX_DEPTH = 900
MAX_PARTS = 400_000  # values, tags or lines: each takes a few hundred bytes and microseconds


class UnreadableError(Exception):
    """The body can only be compared by its bytes. The message completes "because ..."."""


def bound(text: AnyStr, *separators: AnyStr) -> AnyStr:
    """The text, unless reading its parts would take too much time and memory."""
    if len(text) > MAX_PARTS and sum(map(text.count, separators)) > MAX_PARTS:
        raise UnreadableError(f"it has more than {MAX_PARTS:,} parts")
    return text


@dataclass(frozen=True, eq=False)
class Document:
    """`text` and `tree` let a crawl share the work that it does for the spider anyway."""

    url: str
    body: bytes
    content_type: str
    text: Callable[[], str] | None = None
    tree: Callable[[], Element] | None = None

    def bare(self) -> "Document":
        """A copy that keeps neither the response nor its tree alive."""
        return Document(self.url, self.body, self.content_type)

    def decoded(self) -> str:
        return self.text() if self.text else html_to_unicode(self.content_type, self.body)[1]

    def parsed(self) -> Element:
        """The HTML tree. It may be the spider's own, so it must not be altered."""
        # Scrapy's selector holds no tree when the body turns out to be JSON.
        if self.tree and etree.iselement(root := self.tree()):
            return root
        parser = etree.HTMLParser(encoding="utf-8", huge_tree=True)
        root = etree.fromstring(self.decoded().replace("\0", "").encode() or b"<html/>", parser)
        return etree.Element("html") if root is None else root
