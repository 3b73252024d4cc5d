"""Finds the stored pages that a user means by a URL or a pattern."""

import heapq
import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import chain

from scrapy_freshness import urls
from scrapy_freshness.errors import InputError
from scrapy_freshness.pages.page import Record
from scrapy_freshness.serialization import redact
from scrapy_freshness.serialization.credentials import MASK
from scrapy_freshness.stores.protocol import Store

_CANDIDATES = 500  # that are compared in full, which is slow
_NEAREST = 5
_WORD = re.compile(r"[^\W_]+")


def stored_urls(store: Store) -> Iterator[tuple[int, str]]:
    """Yield the key and URL of every page whose record can be read. A page may come twice."""
    for key, data in chain.from_iterable(store.scan("record")):
        if record := Record.load(data):
            yield key, record.url


def addresses(url: str) -> set[int]:
    """Return the addresses that a URL may be stored under: with and without its credentials."""
    return {urls.address(url), urls.address(redact(url))}


def is_redacted(url: str, stored: str) -> bool:
    """Tell whether `stored` is `url` with secrets masked, such as a spider's argument."""
    return MASK in stored and bool(
        re.fullmatch("[^/?&#]+".join(map(re.escape, stored.split(MASK))), url)
    )


def suggestions(store: Store, text: str) -> str:
    """List the stored URLs that are most like `text`, as the end of a "not found" message."""
    parts = set(_WORD.findall(text))

    def likeness(url: str) -> tuple[bool, int, int]:
        shared = len(parts.intersection(_WORD.findall(url)))
        return text in url, shared, -abs(len(url) - len(text))

    found = heapq.nlargest(_CANDIDATES, (url for _, url in stored_urls(store)), likeness)
    candidates = list(dict.fromkeys(found))
    holding = [url for url in candidates if text in url]
    nearest = holding[:_NEAREST] or get_close_matches(text, candidates, _NEAREST, cutoff=0)
    return "\n  ".join([" Nearest:", *nearest]) if nearest else ""


def matching(store: Store, text: str) -> tuple[dict[int, str], int]:
    """Return the URLs of the pages that a pattern matches, by key, and how many it spares.

    A page's own URL means that page alone. It spares those whose URL only contains it, as `/p/10`
    contains `/p/1`.
    """
    # `?`, `+` and brackets are common in URLs, so the text also counts as it is written.
    literal = re.compile(".*".join(map(re.escape, text.strip("*").split("*"))))
    try:
        pattern, invalid = urls.pattern(text), ""
    except ValueError as error:
        pattern, invalid = literal, str(error)
    own = addresses(text) if "://" in text else set()
    # Hashing every URL would take longer than the scan. Those with another last word are not it.
    word = re.sub(r"[?#].*", "", text).rstrip("/").rpartition("/")[2]
    word = word if re.fullmatch(r"[a-zA-Z0-9-]+", word) else ""
    exact, found = {}, {}
    for key, url in stored_urls(store):
        if own and ((word in url and urls.address(url) in own) or is_redacted(text, url)):
            exact[key] = url
        elif literal.search(url) or pattern.search(url):
            found[key] = url
    if exact:
        return exact, len(found)
    if invalid and not found:
        raise InputError(invalid)
    return found, 0
