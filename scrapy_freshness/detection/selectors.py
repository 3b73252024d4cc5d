"""The user's selectors, which overrule the detector."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from cssselect import HTMLTranslator, SelectorError
from lxml import etree

from scrapy_freshness.urls import pattern

_NONE: Mapping[str, Sequence[str]] = MappingProxyType({})


class Selectors:
    def __init__(
        self,
        content: Mapping[str, Sequence[str]] = _NONE,
        ignore: Mapping[str, Sequence[str]] = _NONE,
    ) -> None:
        self.content = [(pattern(url), _compile(s)) for url in content for s in content[url]]
        self.ignore = [(pattern(url), _compile(s)) for url in ignore for s in ignore[url]]


def _compile(selector: str) -> etree.XPath:
    try:
        is_xpath = selector.startswith(("/", "(", "./"))
        return etree.XPath(selector if is_xpath else HTMLTranslator().css_to_xpath(selector))
    except (SelectorError, etree.XPathError) as error:
        raise ValueError(f"{selector!r} is not a valid selector: {error}") from None
