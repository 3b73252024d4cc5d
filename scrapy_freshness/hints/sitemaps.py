"""The pages and dates in sitemaps, sitemap indexes, robots.txt, and RSS and Atom feeds."""

import html
import io
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from html.entities import html5
from itertools import islice
from typing import Any, Literal, NamedTuple
from urllib.parse import urljoin

from lxml import etree
from w3lib.encoding import html_to_unicode

from scrapy_freshness.errors import InputError
from scrapy_freshness.hints.dates import parse_date

# The sitemap protocol allows 50 MiB and 50,000 entries, and real sites overstep both.
MAX_BYTES = 64 << 20
MAX_ENTRIES = 500_000

_GZIP = b"\x1f\x8b"
_MAX_GZIP_MEMBERS = 100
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
_DATE_TAGS = {"lastmod", "publication_date", "pubdate", "date", "updated", "modified", "published"}

Entry = tuple[str, float]


class Index(NamedTuple):
    """What a sitemap or a feed says."""

    kind: Literal["sitemap", "feed"]
    urls: list[str]
    dates: list[float]
    """Unix time for each URL: the latest of its dates, or NaN if it has no readable one."""
    children: list[Entry]
    """The sitemaps that an index or a robots.txt names, with their dates."""


def looks_like_index(body: bytes) -> bool:
    """Whether a body starts like an XML sitemap or a feed, gzipped or not."""
    head = body[:_HEAD_BYTES]
    if head.startswith(_GZIP):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
        except zlib.error:
            return False
    if b"\0" in head[:4]:  # UTF-16
        head = head.replace(b"\0", b"")
    return _SNIFF.match(head) is not None


def read_index(body: bytes, url: str) -> Index:
    """Read a body that came from `url`. The message of an InputError gives the cause alone."""
    # Twice: servers gzip a .xml.gz once more for the transfer.
    text = html_to_unicode(None, _gunzip(_gunzip(body)))[1]
    # Whatever precedes the root is skipped: blank lines, a PHP warning, a document type.
    root = next((each for each in _ROOT.finditer(text) if not each[0].startswith("<!--")), None)
    if root is None:
        return _read_text(text, url)
    if root[0] == "<!ENTITY":
        raise InputError("it declares XML entities, which are refused because they can be bombs")
    if not root[1]:
        raise InputError("it is an HTML page, not a sitemap or a feed")
    blank_lines = "\n" * text.count("\n", 0, root.start())  # so that errors name the right line
    entries = _at_most(_read_xml(blank_lines + text[root.start() :], root[1], url))
    if root[1] == "sitemapindex":
        return Index("sitemap", [], [], entries)
    urls, dates = [url for url, _ in entries], [date for _, date in entries]
    return Index("sitemap" if root[1] == "urlset" else "feed", urls, dates, [])


def _gunzip(body: bytes) -> bytes:
    if body.startswith(_GZIP):
        members: list[bytes] = []
        packed, size = body, 0
        # A file may hold several members, and junk after the last.
        while packed.startswith(_GZIP) and size <= MAX_BYTES:
            if len(members) == _MAX_GZIP_MEMBERS:
                raise InputError(f"its gzip data has more than {_MAX_GZIP_MEMBERS} members")
            stream = zlib.decompressobj(wbits=31)
            try:
                members.append(stream.decompress(packed, MAX_BYTES + 1 - size))
            except zlib.error as error:
                raise InputError(f"its gzip data is damaged ({error})") from None
            size += len(members[-1])
            if not stream.eof and size <= MAX_BYTES:
                raise InputError("its gzip data is cut short")
            packed = stream.unused_data
        body = b"".join(members)
    if len(body) > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB, uncompressed")
    return body


def _at_most(entries: Iterator[Entry]) -> list[Entry]:
    listed = list(islice(entries, MAX_ENTRIES + 1))
    if len(listed) > MAX_ENTRIES:
        raise InputError(f"it has more than the limit of {MAX_ENTRIES:,} entries")
    return listed


def _read_text(text: str, url: str) -> Index:
    """A robots.txt, or a sitemap that is one URL a line."""
    named = (_absolute(found[1], url) for found in _ROBOTS_SITEMAP.finditer(text))
    children = _at_most((child, math.nan) for child in named if child)
    if children or _ROBOTS_GROUP.search(text) or url.endswith("/robots.txt"):
        return Index("sitemap", [], [], children)
    if not _URL_LINE.match(text.lstrip()):
        raise InputError("it is not a sitemap or a feed" if text.strip() else "it is empty")
    entries = _at_most((found[1], math.nan) for found in _URL_LINE.finditer(text))
    return Index("sitemap", [page for page, _ in entries], [math.nan] * len(entries), [])


def _read_xml(text: str, root: str, url: str) -> Iterator[Entry]:
    if _ODD_AMPERSAND.search(text):
        text = _CDATA_OR_AMPERSAND.sub(_mend_ampersand, text)
    elements = etree.iterparse(
        io.BytesIO(text.encode().translate(None, _CONTROL_BYTES)),
        tag=f"{{*}}{_ENTRY_OF_ROOT[root]}",
        recover=True,
        resolve_entities=False,
        remove_comments=True,
        remove_pis=True,
    )
    with suppress(etree.XMLSyntaxError):  # the log below has it
        for _, element in elements:
            link, date = _read_entry(element)
            if link and not link.startswith(("https://", "http://")):
                link = _absolute(link, _absolute(element.base or "", url))
            if link:
                yield link, date
            element.clear()
    # An undeclared prefix is not fatal, and text after the root (a cache's note) is harmless.
    for error in elements.error_log.filter_from_fatals():
        if error.type != etree.ErrorTypes.ERR_DOCUMENT_END:
            cause = error.message.strip()[:200]
            raise InputError(f"it is not well-formed XML: line {error.line}: {cause}")


def _mend_ampersand(found: re.Match[str]) -> str:
    """Escape a stray ampersand, and spell out a reference that only HTML knows."""
    reference = found[1]
    if found[0].startswith("<"):
        return found[0]
    if reference and (reference in html5 or reference.startswith("#")):
        return html.escape(html.unescape(found[0]))
    return f"&amp;{reference or ''}"


def _read_entry(entry: Any) -> Entry:
    links: dict[str, str] = {}
    latest = math.nan
    for child in entry:
        name = _local_name(child.tag)
        if name == "news":
            child = next(child.iterfind("{*}publication_date"), child)
            name = "publication_date"
        if name in _DATE_TAGS:
            date = parse_date(child.text or "")
            if date is not None and not date <= latest:
                latest = date
        elif name in ("loc", "link", "origlink", "guid") and (link := _link(child)):
            links.setdefault(name, link)
    # FeedBurner puts its redirect in `link` and the page in `origLink`.
    best = links.get("loc") or links.get("origlink") or links.get("link") or links.get("guid")
    return best or "", latest


def _link(element: Any) -> str:
    if not element.attrib:
        text: str = (element.text or "").strip()
        return text if "://" in text or _local_name(element.tag) != "guid" else ""
    if element.get("rel", "alternate") != "alternate" or element.get("isPermaLink") == "false":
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
