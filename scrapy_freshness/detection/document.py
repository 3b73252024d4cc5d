"""A response body as the detector receives it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from lxml import etree
from w3lib.encoding import html_to_unicode

Element: TypeAlias = Any  # lxml has no type annotations


@dataclass(frozen=True, slots=True)
class Document:
    """`text` and `tree` let a crawl share the work that it does for the spider anyway."""

    url: str
    body: bytes
    content_type: str
    text: Callable[[], str] | None = None
    tree: Callable[[], Element] | None = None

    def decoded(self) -> str:
        return self.text() if self.text else html_to_unicode(self.content_type, self.body)[1]

    def parsed(self) -> Element:
        if self.tree:
            return self.tree()
        parser = etree.HTMLParser(encoding="utf-8", huge_tree=True)
        root = etree.fromstring(self.decoded().replace("\0", "").encode() or b"<html/>", parser)
        return etree.Element("html") if root is None else root
