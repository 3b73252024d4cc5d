"""The pages and dates in sitemaps, sitemap indexes, robots.txt, and RSS, Atom and JSON feeds."""

import gzip
import html
import io
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from html.entities import html5
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import urljoin

import msgspec
from lxml import etree
from w3lib.encoding import html_to_unicode

from scrapy_freshness.errors import InputError
from scrapy_freshness.hints.dates import parse_date

# The sitemap protocol allows 50 MiB and 50,000 entries, and real sites overstep both.
MAX_BYTES = 64 << 20
MAX_ENTRIES = 500_000

_GZIP = b"\x1f\x8b"
_MAX_GZIP_MEMBERS = 10_000  # millions of empty ones would take minutes
_HEAD_BYTES = 4096
_ENTRY_OF_ROOT = {
    "urlset": "url",
    "sitemapindex": "sitemap",
    "rss": "item",
    "RDF": "item",
    "feed": "entry",
}
_ROOT_TAG = rf"<(?:\w+:)?({'|'.join(_ENTRY_OF_ROOT)})[\s/>]"
_SNIFF = re.compile(
    rb"[\s\xef\xbb\xbf\xfe\xff]*+(?:<\?[^>]*+>\s*+|<!--.*?-->\s*+|<!DOCTYPE[^>]*+>\s*+)*+"
    + _ROOT_TAG.encode(),
    re.DOTALL,
)
_ROOT = re.compile(rf"<!--.*?(?:-->|\Z)|{_ROOT_TAG}|<(?i:html)[\s>]|<!ENTITY", re.DOTALL)
_ODD_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)(#?\w{1,32};)?")
_CDATA_OR_AMPERSAND = re.compile(rf"<!\[CDATA\[.*?(?:\]\]>|\Z)|{_ODD_AMPERSAND.pattern}", re.DOTALL)
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))
_ROBOTS_SITEMAP = re.compile(r"^[ \t]*sitemap[ \t]*:[ \t]*([^\s#]+)", re.IGNORECASE | re.MULTILINE)
_ROBOTS_GROUP = re.compile(r"^[ \t]*user-agent[ \t]*:", re.IGNORECASE | re.MULTILINE)
_URL_LINE = re.compile(r"^[ \t]*(https?://\S+)", re.MULTILINE)
_JSON_FEED = re.compile(rb'[\s\xef\xbb\xbf]*\{.*?"https?:[\\/]+jsonfeed\.org', re.DOTALL)
_DATE_TAGS = {
    *("lastmod", "publication_date"),  # sitemaps
    *("pubdate", "date"),  # RSS
    *("updated", "published", "modified", "issued", "created"),  # Atom 1.0 and 0.3
}
_ALTERNATE = "alternate", "http://www.iana.org/assignments/relation/alternate"  # RFC 4287, 4.2.7.2
_XML_BASE = "{http://www.w3.org/XML/1998/namespace}base"

DatedUrl = tuple[str, float]
_Entry = tuple[str, float, str]  # a URL, its date and its title
_T = TypeVar("_T")


class Index(NamedTuple):
    """What a sitemap or a feed says."""

    kind: Literal["sitemap", "feed"]
    urls: list[str]
    dates: list[float]
    """Unix time for each URL: the latest of its dates, or NaN if it has no readable one."""
    children: list[DatedUrl]
    """The sitemaps that an index or a robots.txt names, with their dates."""
    damage: str = ""
    """Why these may be only some of its entries."""
    titles: Sequence[str] = ()
    """In a feed, the title for each URL. It may be empty."""


class _JsonItem(msgspec.Struct):
    id: object = None
    url: object = None
    title: object = None
    date_published: object = None
    date_modified: object = None


class _JsonFeed(msgspec.Struct):
    items: list[_JsonItem]


def looks_like_index(body: bytes) -> bool:
    """Whether a body starts like an XML sitemap or a feed, gzipped or not."""
    head, _ = _gunzip(body[:_HEAD_BYTES], _HEAD_BYTES)
    if b"\0" in head[:4]:  # UTF-16
        head = head.replace(b"\0", b"")
    return bool(_SNIFF.match(head) or _JSON_FEED.match(head))


def read_index(body: bytes, url: str) -> Index:
    """Read a body that came from `url`. The message of an InputError gives the cause alone."""
    damage = ""
    for _ in range(2):  # servers gzip a .xml.gz once more for the transfer
        body, fault = _gunzip(body, MAX_BYTES + 1)
        damage = damage or fault
        if len(body) > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB, uncompressed")
    try:
        index = _read(html_to_unicode(None, body)[1], url)
    except InputError as error:
        raise InputError(damage or str(error)) from None
    damage = damage or index.damage
    if damage and not (index.urls or index.children):
        raise InputError(damage)
    return index._replace(damage=damage)


def _read(text: str, url: str) -> Index:
    if text.lstrip().startswith("{"):
        return _index("feed", _at_most(_read_json(text, url)))
    # Whatever precedes the root is skipped: blank lines, a PHP warning, a document type.
    root = next((each for each in _ROOT.finditer(text) if not each[0].startswith("<!--")), None)
    if root is None:
        return _read_text(text, url)
    if root[0] == "<!ENTITY":
        raise InputError("it declares XML entities, which are refused because they can be bombs")
    if not root[1]:
        raise InputError("it is an HTML page, not a sitemap or a feed")
    blank_lines = "\n" * text.count("\n", 0, root.start())  # so that errors name the right line
    entries, damage = _read_xml(blank_lines + text[root.start() :], root[1], url)
    if root[1] == "sitemapindex":
        return Index("sitemap", [], [], [entry[:2] for entry in entries], damage)
    return _index("sitemap" if root[1] == "urlset" else "feed", entries, damage)


def _index(kind: Literal["sitemap", "feed"], entries: list[_Entry], damage: str = "") -> Index:
    links, dates = [entry[0] for entry in entries], [entry[1] for entry in entries]
    titles = [entry[2] for entry in entries] if kind == "feed" else ()
    return Index(kind, links, dates, [], damage, titles)


def _gunzip(body: bytes, limit: int) -> tuple[bytes, str]:
    """Up to `limit` bytes, and why the rest could not be read."""
    if not body.startswith(_GZIP):
        return body, ""
    if body.count(_GZIP + b"\x08") > _MAX_GZIP_MEMBERS:
        return b"", f"its gzip data has more than {_MAX_GZIP_MEMBERS:,} members"
    data, fault = bytearray(), ""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            while chunk := file.read1(min(limit - len(data), 1 << 20)):
                data += chunk
    except EOFError:
        fault = "its gzip data is cut short"
    except (OSError, zlib.error) as error:
        if not (data and isinstance(error, gzip.BadGzipFile)):  # else junk follows the data
            fault = "its gzip data is damaged"
    return bytes(data), fault


def _at_most(entries: Iterator[_T]) -> list[_T]:
    listed = list(islice(entries, MAX_ENTRIES + 1))
    if len(listed) > MAX_ENTRIES:
        raise InputError(f"it has more than the limit of {MAX_ENTRIES:,} entries")
    return listed


def _read_text(text: str, url: str) -> Index:
    """A robots.txt, or a sitemap that is one URL a line."""
    text = text.replace("\r", "\n")
    named = (_absolute(found[1], url) for found in _ROBOTS_SITEMAP.finditer(text))
    children = _at_most((child, math.nan) for child in named if child)
    if children or _ROBOTS_GROUP.search(text) or url.endswith("/robots.txt"):
        return Index("sitemap", [], [], children)
    if not _URL_LINE.match(text.lstrip()):
        raise InputError("it is not a sitemap or a feed" if text.strip() else "it is empty")
    lines = _URL_LINE.finditer(text)
    return _index("sitemap", _at_most((found[1], math.nan, "") for found in lines))


def _read_json(text: str, url: str) -> Iterator[_Entry]:
    try:
        feed = msgspec.json.decode(text, type=_JsonFeed)
    except (msgspec.DecodeError, RecursionError):
        raise InputError("it is not a sitemap or a feed") from None
    for item in feed.items:
        link = item.url or (item.id if "://" in str(item.id) else None)
        if isinstance(link, str) and (link := _absolute(link, url)):
            date = _latest(map(str, (item.date_published, item.date_modified)))
            yield link, date, item.title if isinstance(item.title, str) else ""


def _read_xml(text: str, root: str, url: str) -> tuple[list[_Entry], str]:
    """The entries, and what is wrong with the document."""
    if _ODD_AMPERSAND.search(text):
        text = _CDATA_OR_AMPERSAND.sub(_mend_ampersand, text)
    tag = _ENTRY_OF_ROOT[root]
    if not re.search(rf"</(?:\w+:)?{root}\s*>", text):
        # The parser would close the entry at the cut, and half a URL may name another page.
        ends = [end.end() for end in re.finditer(rf"</(?:\w+:)?{tag}\s*>", text)]
        text = text[: ends[-1] if ends else text.find(">") + 1]
    elements = etree.iterparse(
        io.BytesIO(text.encode().translate(None, _CONTROL_BYTES)),
        tag=f"{{*}}{tag}",
        recover=True,
        resolve_entities=False,
        remove_comments=True,
        remove_pis=True,
    )
    entries = _at_most(_entries(elements, url))
    # An undeclared prefix is not fatal, and text after the root (a cache's note) is harmless.
    for error in elements.error_log.filter_from_fatals():
        if error.type != etree.ErrorTypes.ERR_DOCUMENT_END:
            cause = error.message.strip()[:200]
            return entries, f"it is not well-formed XML: line {error.line}: {cause}"
    return entries, ""


def _entries(elements: Any, url: str) -> Iterator[_Entry]:
    with suppress(etree.XMLSyntaxError):  # the parser's log has it
        for _, element in elements:
            links, date, title = _read_entry(element, url)
            for link in filter(None, links):
                yield link, date, title
            element.clear()


def _mend_ampersand(found: re.Match[str]) -> str:
    """Escape a stray ampersand, and spell out a reference that only HTML knows."""
    reference = found[1]
    if found[0].startswith("<"):
        return found[0]
    if reference and (reference in html5 or reference.startswith("#")):
        return html.escape(html.unescape(found[0]))
    return f"&amp;{reference or ''}"


def _read_entry(entry: Any, url: str) -> tuple[list[str], float, str]:
    links: dict[str, list[str]] = {}
    dates, title = [], ""
    for child in entry:
        name = _local_name(child.tag)
        if name == "news":
            dates.append(child.findtext("{*}publication_date", ""))
        elif name in _DATE_TAGS:
            dates.append(child.text or "")
        elif name in ("loc", "link", "origlink", "guid") and (link := _link(child)):
            if not link.startswith(("https://", "http://")):
                link = _absolute(link, _base(child, url))
            links.setdefault(name, []).append(link)
        elif name == "title":
            title = title or "".join(child.itertext()).strip()
    # FeedBurner puts its redirect in `link` and the page in `origLink`.
    best = links.get("loc") or links.get("origlink") or links.get("link") or links.get("guid")
    return best or [], _latest(dates), title


def _base(element: Any, url: str) -> str:
    """The URL that an element's links are relative to, by each `xml:base` from the root down."""
    for each in reversed([element, *element.iterancestors()]):
        if base := each.get(_XML_BASE):
            url = _absolute(base.strip(), url)
    return url


def _latest(texts: Iterable[str]) -> float:
    return max((date for date in map(parse_date, texts) if date is not None), default=math.nan)


def _link(element: Any) -> str:
    if not element.attrib:
        text: str = (element.text or "").strip()
        return text if "://" in text or _local_name(element.tag) != "guid" else ""
    if element.get("rel", "alternate") not in _ALTERNATE or element.get("isPermaLink") == "false":
        return ""
    if "html" not in element.get("type", "html"):
        return ""
    return str(element.get("href") or element.text or "").strip()


@lru_cache(maxsize=256)
def _local_name(tag: str) -> str:
    """A tag without its namespace, which sites misspell, or a prefix that they left undeclared."""
    return tag.rpartition("}")[2].rpartition(":")[2].lower()


def _absolute(link: str, base: str) -> str:
    try:
        return urljoin(base, link)
    except ValueError:
        return ""
