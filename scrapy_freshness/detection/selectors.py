"""The user's selectors, which overrule the detector."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType

from cssselect import SelectorError
from lxml import etree
from msgspec import Struct
from parsel.csstranslator import HTMLTranslator

from scrapy_freshness.detection.document import Element
from scrapy_freshness.urls import pattern

_NONE: Mapping[str, Sequence[str]] = MappingProxyType({})
_XPATH = re.compile(r"\.{0,2}/|\(|[a-z-]+::(?!text|attr)|.*\[@|id\(")
_NAMESPACES = {"re": "http://exslt.org/regular-expressions"}
_PROBE = etree.XML("<html><body><div/></body></html>")


class Selection(Struct, frozen=True, array_like=True):
    """The selectors that apply to one page, and how much of it is read."""

    content: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    thorough: bool = False  # menus, attributes and scripts too, as noise

    def matches(self, root: Element) -> bool:
        return any(_find(selector, root) for selector in self.content + self.ignore)

    def apply(self, root: Element) -> tuple[bool, list[str]]:
        """Mark the content and empty what is ignored, in a tree of our own.

        Returns whether any content was marked, and the ignored texts.
        """
        content = [node for selector in self.content for node in _find(selector, root)]
        ignored = [node for selector in self.ignore for node in _find(selector, root)]
        texts = [_remove(node) for node in ignored]
        for node in content:
            _mark(node, root)
        return bool(content), texts


class Selectors:
    """CSS or XPath selectors, by URL pattern. Raises ValueError for a bad one."""

    def __init__(
        self,
        content: Mapping[str, Sequence[str]] = _NONE,
        ignore: Mapping[str, Sequence[str]] = _NONE,
    ) -> None:
        self._content = [(pattern(url), selectors) for url, selectors in content.items()]
        self._ignore = [(pattern(url), selectors) for url, selectors in ignore.items()]
        for _, selectors in self._content + self._ignore:
            for selector in selectors:
                _compile(selector)

    def for_url(self, url: str, thorough: bool = False) -> Selection:
        return Selection(_applying(self._content, url), _applying(self._ignore, url), thorough)


def _applying(rules: list[tuple[re.Pattern[str], Sequence[str]]], url: str) -> tuple[str, ...]:
    return tuple(sorted({text for urls, texts in rules if urls.search(url) for text in texts}))


@lru_cache(1024)
def _compile(selector: str) -> etree.XPath:
    text = selector.strip()
    try:
        path = text if _XPATH.match(text) else HTMLTranslator().css_to_xpath(text)
        compiled = etree.XPath(path, namespaces=_NAMESPACES)
        if not isinstance(compiled(_PROBE), list):
            raise ValueError("it must select elements, text or attributes")
    except (SelectorError, etree.XPathError, ValueError) as error:
        raise ValueError(f"{selector!r} is not a valid CSS or XPath selector: {error}") from None
    return compiled


def _find(selector: str, root: Element) -> list[Element]:
    try:
        nodes = _compile(selector)(root)
    except (etree.XPathError, re.error):  # a fault inside a predicate shows only on some pages
        return []
    return [
        node
        for node in nodes
        if (isinstance(node.tag, str) if etree.iselement(node) else hasattr(node, "getparent"))
    ]


def _remove(node: Element) -> str:
    if etree.iselement(node):
        text = " ".join("".join(node.itertext()).split())
        node.clear(keep_tail=True)
        node.tag = "style"  # never read, and unlike a removal it leaves the text around it alone
        return text
    owner = node.getparent()
    if node.is_attribute:
        owner.attrib.pop(node.attrname, None)
    elif node.is_tail:
        owner.tail = None
    else:
        owner.text = None
    return str(node)


def _mark(node: Element, root: Element) -> None:
    """Flag an element as content. A text or an attribute is copied to an element of its own."""
    if not etree.iselement(node):
        holder = etree.SubElement(root, "div")
        holder.text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", node)
        node = holder
    parent = node.getparent()
    if parent is None:
        for child in node.findall("*"):
            _mark(child, root)
    elif parent.tag == "head":
        node.set("data-freshness", "content")
    else:
        # The outline passes over many tags, such as `b` and `body`, but never over a `div`.
        wrapper = node.makeelement("div", {"data-freshness": "content"})
        wrapper.tail, node.tail = node.tail, None
        parent.replace(node, wrapper)
        wrapper.append(node)
