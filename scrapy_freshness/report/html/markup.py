"""Builds the report as a tree, so that text from pages can never become markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from scrapy_freshness.serialization.credentials import MASK
from scrapy_freshness.terminal import printable

Content = Element | str | None

_LONGEST_TEXT = 160
_LONGEST_LINK = 2000


def tag(name: str, /, *children: Content, **attributes: object) -> Element:
    """`class_` is `class`, and `aria_label` is `aria-label`."""
    element = Element(
        name,
        {key.strip("_").replace("_", "-"): printable(str(v)) for key, v in attributes.items()},
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def shorten(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}…{text[-half:]}"


def link(url: str) -> Element:
    """Only a whole web address is a link."""
    scheme, _, rest = url.partition("://")
    if scheme not in ("http", "https"):
        return tag("span", shorten(url), class_="url")
    if MASK in url or len(url) > _LONGEST_LINK:
        return tag("span", shorten(rest), class_="url")
    return tag("a", shorten(rest), href=url, rel="noreferrer", class_="url")


def note(text: str) -> Element:
    return tag("small", shorten(text))


def meter(share: float, text: str) -> Element:
    bar = tag("svg", tag("rect", width=f"{share:.1%}", height="100%"), aria_hidden="true")
    return tag("span", text, bar, class_="meter")


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Element:
    """The first column names a row. On a phone, the others go below it with their headings."""
    head = tag("tr", *(tag("th", name, scope="col", data_label=name) for name in headings))
    body = (
        tag("tr", *(tag("td", c, data_label=h) for h, c in zip(headings, row, strict=True)))
        for row in rows
    )
    return tag("table", tag("thead", head), tag("tbody", *body))


def section(title: str, lead: str, *content: Content, wide: bool = False) -> Element:
    return tag(
        "section",
        tag("h2", title),
        tag("p", lead, class_="lead"),
        *content,
        class_="wide" if wide else "half",
    )


def empty(text: str) -> Element:
    return tag("p", text, class_="empty")
