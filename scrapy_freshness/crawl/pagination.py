"""Tells the pages of a paginated list from other pages, by their URLs and their output."""

import re
import zlib
from functools import lru_cache

from scrapy_freshness.crawl.records import CrawlVisit, Fetch
from scrapy_freshness.pages.roles import Role, role_of

_ROWS = 3
_POSITION = re.compile(
    r"[?&;](?:\w*page\w*|pg|\w*offset|start_?(?:row|index|at)?|skip|from|\w*cursor|after|before"
    r"|\w*token)=[^&#]*"
    r"|/(?:page|seite|pagina)[-_/]?\d+(?:\.\w+)?/?",
    re.IGNORECASE,
)
_TAIL = re.compile(r"(?:/(?:index(?:\.\w+)?)?)?[?&]?(?:#.*)?$")
_NUMBER = re.compile(r"\d+")
_SECOND = re.compile(r"(?:[-_/]|[?&]p=)2(?=(?:\.\w+|/)?$)")


def id_of(url: str) -> int:
    """Names the list that `url` may be a page of."""
    return zlib.crc32(_without_position(url).encode()) or 1


def continues(url: str, previous: str) -> bool:
    """Whether `url` looks like another page of the list that `previous` is a page of."""
    if url == previous or not url.startswith(_stem(previous)):
        return False
    before = _without_position(previous)
    if before in (_without_position(url), _TAIL.sub("", _SECOND.sub("", url))):
        return True
    # A bare number counts only when it is the next one.
    numbers = zip(_NUMBER.findall(url), _NUMBER.findall(previous), strict=False)
    steps = [int(new[-18:]) - int(old[-18:]) for new, old in numbers if new != old]
    return steps == [1] and _NUMBER.sub("", url) == _NUMBER.sub("", previous)


def mark(visit: CrawlVisit, parent: Fetch) -> None:
    """Note it on both visits if a link seems to lead to the next page of a list."""
    caller, url = parent.callee, visit.request.url
    # Whatever its URL, the one request of a page of rows, for the same callback, is the next.
    is_only = caller.requests == 1 and visit.callback_name == parent.callback_name
    if (is_only and caller.items >= _ROWS) or continues(url, parent.request.url):
        parent.visit.next_page = url
        visit.continues = caller.pagination_id or id_of(parent.visit.request.url)


def list_of(visit: CrawlVisit) -> int:
    """The paginated list that a page continues, by what its parent has yielded so far, or zero."""
    caller, url = visit.caller, visit.request.url
    if visit.is_claimed:
        return visit.page.pagination_id
    is_list = visit.continues and (
        caller.pagination_id or begins_list(caller.items, caller.requests, url)
    )
    return visit.continues if is_list else 0


def begins_list(items: int, links: int, next_page: str) -> bool:
    """Whether a page with this output, which `next_page` seems to continue, is a list's.

    A product may well link to the one with the next number, but not to its own "page 2".
    """
    is_list = role_of(Role.LEAF, items, links) != Role.LEAF or _POSITION.search(next_page)
    return bool(is_list and next_page and items + links > 2)


def own_id(url: str, items: int, links: int, next_page: str) -> int:
    """The paginated list of a page that continues none, or zero."""
    # Start requests may name all of a list's pages, which then need not link to each other.
    is_numbered = items > 1 and _POSITION.search(url)
    return id_of(url) if is_numbered or begins_list(items, links, next_page) else 0


@lru_cache(16)
def _stem(url: str) -> str:
    """What the URL of every further page starts with."""
    path = re.split(r"[?#]|/(?:index|page|seite|pagina)", url, maxsplit=1)[0]
    site = len("/".join(path.split("/", 3)[:3]))
    return path[:site] + re.sub(r"(?:\d.*|\.\w+|/)$", "", path[site:])


def _without_position(url: str) -> str:
    return _TAIL.sub("", _POSITION.sub("", url).replace("?", "&"))
