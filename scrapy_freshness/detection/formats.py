"""Plain text, JSON and XML, which are compared line by line, record by record or tag by tag."""

import json
import re
from contextlib import suppress

from lxml import etree

from scrapy_freshness.detection import records
from scrapy_freshness.detection.content import Block, Content, Region, Regions, Zone, block, digest
from scrapy_freshness.detection.document import Document, Element, UnreadableError, bound
from scrapy_freshness.detection.selectors import Selection
from scrapy_freshness.detection.volatile import plain, steady, words

# JSON may follow a guard against inclusion, or be wrapped in a call.
JSON = re.compile(r"""\s*(\)]}',?\s*|[\w$.]+\()?(?=[{[]\s*(?:[]}{["\d-]|true|false|null))""")
_TEXT_TYPE = re.compile("text/|json|xml|html|javascript|yaml", re.IGNORECASE)
_FEED_STAMP = re.compile(
    r"(?:channel|feed) > (?:pubDate|updated|date|generator|ttl|copyright)|.*lastBuildDate"
)
_COMMENT_STAMP = re.compile(r"^\W*(?:generated|rendered|page generated|dtstamp)\b", re.IGNORECASE)


def read_text(document: Document, selection: Selection) -> Content:
    text = document.decoded()
    if not text.strip():
        return Content([], is_empty=True, is_blank=True)
    if start := JSON.match(text):
        data = (
            bound(text, ",", "{", "[")[start.end() :].rstrip().removesuffix(";").removesuffix(")")
        )
        with suppress(ValueError):  # or else it only begins like JSON
            return records.read_json(json.loads(data, strict=False))
    if not _TEXT_TYPE.search(document.content_type):
        raise UnreadableError("its format is not known")
    if "\ufffd" in text:
        raise UnreadableError("it is not in the encoding that it declares")
    # Tabs and indentation carry meaning in tables, code and YAML.
    lines = [*filter(None, map(str.rstrip, plain(bound(text, "\n", "\r")).splitlines()))]
    said = [steady(line) if _COMMENT_STAMP.match(line) else line for line in lines]
    blocks = [Block(line, digest(own), "text") for line, own in zip(lines, said, strict=True)]
    return Content([Region("text", Zone.MAIN, "", blocks).seal()], shown=lines)


def read_xml(document: Document, selection: Selection) -> Content:
    bound(document.body, b"<", b"=")
    parser = etree.XMLParser(resolve_entities="internal", remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(document.body.lstrip(), parser)
    except etree.XMLSyntaxError:
        return read_text(document, selection)  # a recovering parser would drop what it cannot read
    main, aside = Region("data", Zone.MAIN), Regions()
    if selection.apply(root)[0]:
        for element in root.xpath("//*[@data-freshness][not(ancestor::*[@data-freshness])]"):
            markup = etree.tostring(element, encoding=str, with_tail=False)
            main.blocks.append(block(" ".join(markup.replace("<", " <").split()), "selected"))
    else:
        _read_element(root, "", 0, main, aside)
        if not any(item.text for item in main.blocks):  # its values are what the document is for
            main.blocks += [item for region in aside.values() for item in region.blocks]
    return Content([main.seal(), *aside.sealed()])


def _read_element(element: Element, parent: str, depth: int, main: Region, aside: Regions) -> None:
    name = element.tag.rpartition("}")[2]
    place = f"{parent} > {name}" if parent else name
    fields = []
    for key, raw in ("", element.text), ("", element.tail), *sorted(element.items()):
        value = words(raw)
        zone = records.zone_of(key or name, value, in_envelope=depth == (0 if key else 1))
        if _FEED_STAMP.fullmatch(place):
            zone = Zone.NOISE
        if value and zone != Zone.MAIN:
            aside.add(f"{place} {key}".strip(), zone, block(value, place))
            value = ""
        elif value.startswith("http") and "?" in value and " " not in value:
            value = records.lasting(value, aside)
        fields.append(f"{key}={value}" if key else value)
    text = " ".join(filter(None, fields))
    main.blocks.append(Block(text, digest(f"{depth} {name} {fields}"), place, f"<{name}>"))
    for child in element.iterchildren(etree.Element):
        _read_element(child, name, depth + 1, main, aside)
