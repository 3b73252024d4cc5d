"""What a page says outside its visible text: its head, JSON-LD, and application data."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree
from msgspec import Struct

from scrapy_freshness.detection import records, targets
from scrapy_freshness.detection.content import Block, Region, Zone, block, digest
from scrapy_freshness.detection.document import Element
from scrapy_freshness.detection.volatile import plain, steady
from scrapy_freshness.detection.words import word_set

_SELECTED_HEAD = etree.XPath("/*/head/*[@data-freshness]", regexp=False)
_PROPERTIES = etree.XPath(
    "//@data-page | //@data-props | //@data-react-props | //@data-state | //astro-island/@props",
    regexp=False,
    smart_strings=False,
)
_UNREAD_COUNT = re.compile(r"^\(\d+\) ")
_SITE_WIDE_TYPES = word_set(
    """Organization Corporation NewsMediaOrganization WebSite BreadcrumbList
    SiteNavigationElement WPHeader WPFooter WPSideBar WebPage"""
)
_MACHINERY = re.compile(
    "config|setting|analytic|track|consent|cookie|i18n|translat|feature|flag|env|pixel|recommend"
    "|related|datalayer|session|visit|a(?<![a-z]a)ds?(?![a-z])"
)
_NAME = re.compile(r"[\w$]+")
_ASSIGNMENT = re.compile(r"= ?(?=\{\s*\"|\[\s*[{\[\"\d])")
_STATE_NAME = re.compile("state|data|product|props|store|initial|item|listing|variant", re.I)
_FACT = re.compile(
    r"""(?:rice|tock|vailab)\w{0,20}\\?["']?\s?:\s?"""
    r"""(?:\\?["']?[\d$€£][\d.,]*|true|false|[{[]|["']\w+["'])"""
)
# A script that holds no plain JSON, but still looks like a framework's payload.
_WRITES_CONTENT = re.compile(
    r"__next_f|JSON\.parse\(|document\.write|window\.__(?!CF)\w+ ?= ?[{[(]"
)
_FACT_STEMS = "rice", "tock", "vailab"
# Tokens, times, and the rows of React's server payload that name its code.
_BUILD = re.compile(
    r"\b(?=[\w-]{0,64}\d)[\w-]{16,}|\b1\d{9,12}\b|[0-9a-f]{1,4}:(?:I|HL)\[.{0,2000}?\]\\n"
)
_SMALL = 8000  # characters of data that are read whole even when the page shows its own text
_MOST_FIELDS = 12
_DECODER = json.JSONDecoder(strict=False)


class Head(Struct):
    title: str
    base: str
    regions: list[Region]


def read_head(fields: list[str]) -> Head:
    """`fields` are names and values in turn."""
    said, about, title, base = [], [], "", ""
    for name, value in zip(fields[::2], map(_words, fields[1::2]), strict=False):
        if name == "title":
            title = title or value
        elif name == "base":
            base = base or value
        elif name.endswith("description"):
            about.append(block(value, "meta description"))
        elif name != "refresh":
            said.append(block(f"{name} {value}", "meta"))
        elif destination := value.partition("=")[2]:
            said.append(block(targets.target(destination), "meta refresh"))
    if title:
        said.insert(0, Block(title, digest(steady(_UNREAD_COUNT.sub("", title))), "title"))
    regions = [
        Region("head", Zone.MAIN, "", said),
        Region("meta description", Zone.SIDE, "not shown on the page", about),
    ]
    return Head(title, base, [region.seal() for region in regions if region.blocks])


def read_selected_head(root: Element) -> list[Region]:
    """What the user's content selectors matched in the head."""
    texts = [element.get("content") or element.text for element in _SELECTED_HEAD(root)]
    blocks = [block(_words(text), "head") for text in texts]
    return [Region("head", Zone.MAIN, "", blocks).seal()] if blocks else []


def _words(text: str | None) -> str:
    return " ".join(plain(text).split()) if text else ""


def read_scripts(
    root: Element, scripts: list[Element], is_shell: bool, selected: bool
) -> list[Region]:
    """A shell's data is its content. Beside rendered text, large data counts only for its facts."""
    if not scripts and not is_shell:
        return []
    data = Region("embedded data", Zone.MAIN, is_shown=False)
    site = Region("JSON-LD about the site", Zone.SIDE, "it describes the site")
    extra = Region("application state", Zone.MARGIN, "not shown on the page", is_shown=False)
    for script in scripts:
        source = script.text
        if not source or (selected and not script.xpath("ancestor-or-self::*[@data-freshness]")):
            continue
        kind = script.get("type", "").lower()
        if "ld+json" in kind:
            _read_linked_data(source, data, site)
            continue
        whole = is_shell or selected or len(source) < _SMALL
        is_data = "json" in kind or _ASSIGNMENT.search(source, 0, 200)
        has_facts = bool(whole or is_data) and _has_facts(source)
        if not (is_shell or selected or is_data or has_facts):
            continue  # code, as most scripts are
        found = False
        for name, start in _data_in(source, kind, script.get("id", ""), is_shell or selected):
            if not (whole or has_facts) or (value := _decode(source, start)) is None:
                continue
            found = True
            if is_shell or selected:
                data.blocks += records.blocks(records.page_data(value), name)
                continue
            if has_facts:
                data.blocks += records.blocks(records.facts(value), name)
            if whole and "json" in kind:
                extra.blocks += records.blocks(records.page_data(value), name)
        if not found and (selected or (is_shell and _WRITES_CONTENT.search(source))):
            data.blocks.append(block(_BUILD.sub("", source), "script"))
        elif not found and has_facts and whole and not _MACHINERY.search(source.lower()):
            data.blocks.append(block(" ".join(_FACT.findall(source)), "script"))
    if is_shell and not selected:
        for source in _PROPERTIES(root):
            if source.startswith("{") and (value := _decode(source, 0)) is not None:
                data.blocks += records.blocks(records.page_data(value), "properties")
    return [region.seal() for region in (data, site, *_by_field(extra)) if region.blocks]


def _by_field(state: Region) -> list[Region]:
    """A region for each field, so that one that churns cannot silence the others."""
    fields: dict[str, Region] = {}
    for item in state.blocks:
        name = item.place if item.place in fields or len(fields) < _MOST_FIELDS else state.name
        if name not in fields:
            fields[name] = Region(name, state.zone, state.reason, is_shown=False)
        fields[name].blocks.append(item)
    return list(fields.values())


def _data_in(source: str, kind: str, name: str, search: bool) -> Iterator[tuple[str, int]]:
    """The name and offset of each JSON value in a script that may hold the page's data."""
    if "json" in kind:
        if not _MACHINERY.search(name.lower()):
            yield name or "script", len(source) - len(source.lstrip())
    elif "javascript" in kind or kind in ("", "module"):
        end = len(source) if search else 200
        for _, found in zip(range(8), _ASSIGNMENT.finditer(source, 0, end), strict=False):
            before = source[max(found.start() - 40, 0) : found.start()]
            name = "".join(_NAME.findall(before)[-1:])
            is_large = search and (len(source) > 300 or source[found.end()] == "[")
            if (is_large or _STATE_NAME.search(name)) and not _MACHINERY.search(name.lower()):
                yield name, found.end()


def _has_facts(source: str) -> bool:
    for stem in _FACT_STEMS:  # str.find is several times faster than a search for the pattern
        at = source.find(stem)
        while at >= 0:
            if _FACT.match(source, at):
                return True
            at = source.find(stem, at + 1)
    return False


def _decode(source: str, start: int) -> Any:
    try:
        return _DECODER.raw_decode(source, start)[0]
    except ValueError:
        return None


def _read_linked_data(source: str, data: Region, site: Region) -> None:
    value = _decode(source, len(source) - len(source.lstrip()))
    if value is None:
        data.blocks.append(block("".join(source.split()), "JSON-LD"))
        return
    if isinstance(value, dict) and "@graph" in value:
        value = value["@graph"]
    for thing in value if isinstance(value, list) else [value]:
        about_site = (
            isinstance(thing, dict)
            and str(thing.get("@type")) in _SITE_WIDE_TYPES
            and "mainEntity" not in thing
        )
        (site if about_site else data).blocks += records.blocks(records.page_data(thing), "JSON-LD")
