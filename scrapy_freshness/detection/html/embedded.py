"""What a page holds outside its visible text: its head, JSON-LD, and data for its scripts.

On a page that shows its content, these have to earn their place. In a shell they are the content.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from scrapy_freshness.detection import records
from scrapy_freshness.detection.content import Block, Regions, Zone, block, digest
from scrapy_freshness.detection.document import Element, bound
from scrapy_freshness.detection.values import target
from scrapy_freshness.detection.volatile import steady, words

_PROPERTIES = etree.XPath(
    "//@data-page | //@data-props | //@data-react-props | //@data-state | //astro-island/@props",
    regexp=False,
    smart_strings=False,
)
_UNREAD_COUNT = re.compile(r"^\(\d+\) ")
_OFFER_FIELD = re.compile(r"^product:|^og:(?:price|availability)")
# A field for readers has a plain name and holds words. The others instruct browsers and tools.
_FIELD = re.compile(
    r"(?!viewport|generator|referrer|hostname|google|handheld|mobile)(?:dc(?:terms)?\.)?[a-z]+"
)
_WORDS = re.compile(r"[^\W\d_]+(?:[ ,.'’&-]+[^\W\d_]+)*\.?")
_RESTRICTION = re.compile(r"\bno(?:index|follow|ne|archive|snippet)\b")
# JSON-LD of these types repeats what is shown, or describes the site.
_ECHO = re.compile(r"Organi|Corporation|Person|Image|WebSite|Page\b|Article|Blog|Breadcrumb|Navig")
_MACHINERY = re.compile(
    "config|setting|analytic|track|consent|cookie|i18n|translat|feature|flag|env|pixel|recommend"
    "|related|datalayer|session|visit|a(?<![a-z]a)ds?(?![a-z])"
)
_NAME = re.compile(r"[\w$]+")
_ASSIGNMENT = re.compile(r"= ?(?=\{\s*\"|\[\s*[{\[\"\d])")
_FACT = re.compile(
    r"""(?:rice\w{0,20}|tock(?:_?[LCQSlcqs]\w{4,7})?|vailab(?:le|ility)(?:ForSale)?)\\?["']?\s?:\s?"""
    r"""(?:\\?["']?[\d$€£][\d.,]*|true|false|[{[]|["'][\w:/.]+["'])"""
)
# A script that holds no plain JSON, but still looks like a framework's payload.
_WRITES_CONTENT = re.compile(
    r"__next_f|JSON\.parse\(|document\.write|window\.__(?!CF)\w+ ?= ?[{[(]"
)
# Tokens, times, and the rows of React's server payload that name its code.
_BUILD = re.compile(
    r"\b(?=[\w-]{0,64}\d)[\w-]{16,}|\b1\d{9,12}\b|[0-9a-f]{1,4}:(?:I|HL)\[.{0,2000}?\]\\n"
)
_LONGEST_CODE = 8000  # characters; a longer script that does not begin with data is a library
_DECODER = json.JSONDecoder(strict=False)


def read_head(title: str, fields: list[Element], regions: Regions) -> None:
    if title:
        said = digest(steady(_UNREAD_COUNT.sub("", title)))
        regions.add("title", Zone.MAIN, Block(title, said, "title"))
    for field in fields:
        name = (field.get("name") or field.get("property") or field.get("http-equiv") or "").lower()
        value, zone = field.get("content", ""), Zone.MAIN
        if name == "refresh":
            value = target(value.partition("=")[2]).lasting
        elif name.endswith(("robots", "bot")):
            value = " ".join(sorted(_RESTRICTION.findall(value.lower())))
        elif name == "description" or (_FIELD.fullmatch(name) and _WORDS.fullmatch(value)):
            zone = Zone.VALUE
        elif not _OFFER_FIELD.search(name):
            continue
        if value:
            regions.add(f"meta {name}", zone, block(words(value), f"meta {name}"))


def read_facts(scripts: list[Element], regions: Regions) -> None:
    """What counts beside rendered text: prices, stock, and JSON-LD about a thing."""
    for script in scripts:
        source, kind = script.text or "", script.get("type", "").lower()
        if "ld+json" in kind:
            _read_linked_data(source, regions)
            continue
        is_data = "json" in kind or _ASSIGNMENT.search(source, 0, 200)
        if not (is_data or len(source) < _LONGEST_CODE) or not _has_facts(source):
            continue
        values = [*_data_in(script)]
        for name, value in values:
            for item in records.blocks(facts, name) if (facts := records.facts(value)) else ():
                regions.add("prices and stock", Zone.MAIN, item)
        if not values and len(source) < _LONGEST_CODE and not _MACHINERY.search(source.lower()):
            regions.add(
                "prices and stock", Zone.MAIN, block(" ".join(_FACT.findall(source)), "script")
            )


def read_data(root: Element, scripts: list[Element], regions: Regions, selected: bool) -> None:
    """All the data in the scripts of a shell, or in those that the user selected."""
    values = [] if selected else [("properties", _decode(text)) for text in _PROPERTIES(root)]
    for script in scripts:
        found, source = [*_data_in(script)], script.text or ""
        values += found
        if not found and (selected or _WRITES_CONTENT.search(source)):
            regions.add("embedded data", Zone.MAIN, block(_BUILD.sub("", source), "script"))
    for name, value in values:
        if value and isinstance(value, dict | list):
            for item in records.blocks(records.clean(value, name, regions, in_page=True), name):
                regions.add("embedded data", Zone.MAIN, item)


def read_rest(root: Element, regions: Regions) -> None:
    """What is otherwise left unread, to show it to a person or to trace the spider's items."""
    for element in root.iter(etree.Element):
        tag = element.tag
        if tag in ("nav", "header", "footer"):
            for text in filter(None, map(words, element.itertext())):
                regions.add(f"text of the {tag}", Zone.NOISE, block(text, tag))
        elif tag == "script" and element.text:
            name = element.get("id") or " ".join(_NAME.findall(element.text[:60])[:2])
            regions.add(f"script {name}", Zone.NOISE, block(element.text, tag))
        for name, value in element.items():
            if tag == "meta" and name == "content":
                name = element.get("name") or element.get("property")
            if name not in ("href", "src"):
                regions.add(f"attribute {name} of {tag}", Zone.NOISE, block(value, tag))


def _data_in(script: Element) -> Iterator[tuple[str, Any]]:
    """The name and value of each piece of JSON in a script that may be the page's data."""
    source, kind = script.text or "", script.get("type", "").lower()
    starts = [(script.get("id", "script"), 0)] if "json" in kind else []
    if "javascript" in kind or kind in ("", "module"):
        for _, found in zip(range(8), _ASSIGNMENT.finditer(source), strict=False):
            before = source[max(found.start() - 40, 0) : found.start()]
            starts.append(("".join(_NAME.findall(before)[-1:]), found.end()))
    for name, start in starts:
        if not _MACHINERY.search(name.lower()) and (value := _decode(source[start:])) is not None:
            yield name, value


def _has_facts(source: str) -> bool:
    for stem in "rice", "tock", "vailab":  # str.find is several times faster than the pattern
        at = source.find(stem)
        while at >= 0:
            if _FACT.match(source, at):
                return True
            at = source.find(stem, at + 1)
    return False


def _decode(source: str) -> Any:
    try:
        return _DECODER.raw_decode(bound(source, ",", "{", "[").lstrip())[0]
    except ValueError:
        return None


def _read_linked_data(source: str, regions: Regions) -> None:
    value = _decode(source)
    if value is None:
        regions.add("JSON-LD", Zone.MAIN, block(" ".join(_FACT.findall(source)), "JSON-LD"))
        return
    if isinstance(value, dict):
        value = value.get("@graph", value)
    for thing in value if isinstance(value, list) else [value]:
        if not isinstance(thing, dict):
            continue
        for fact in records.facts(thing) if _has_facts(source) else ():
            regions.add("JSON-LD", Zone.MAIN, block(repr(fact), "JSON-LD"))
        if not _ECHO.search(str(thing.get("@type"))):
            for key, item in records.clean(thing, "JSON-LD", Regions(), in_page=True).items():
                regions.add(f"JSON-LD {key}", Zone.VALUE, block(repr(item), f"JSON-LD {key}"))
