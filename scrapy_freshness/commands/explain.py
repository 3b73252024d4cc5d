"""`scrapy freshness explain`: what is known of a page, and why it is downloaded or not."""

import argparse
from contextlib import suppress

import numpy as np
from scrapy import Request
from scrapy.settings import Settings
from scrapy.utils.request import fingerprint
from xxhash import xxh3_64_intdigest

from scrapy_freshness.commands import target
from scrapy_freshness.errors import InputError
from scrapy_freshness.pages.page import Flag, Indices
from scrapy_freshness.report import explain_text, lookup, words
from scrapy_freshness.report.explain import PageFacts
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.serialization import redact

_MOST_PAGES = 5  # after an expired login, thousands may redirect to one URL


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    parser.add_argument("url", metavar="URL", help="the page, or the target of its redirect")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace, settings: Settings) -> None:
    if options.spider and "://" in options.spider:
        options.spider, options.url = options.url, options.spider
    url = options.url.strip()
    with target.inspected(options, settings) as snapshot:
        found, redirected = _find(snapshot, url)
        indices, shown_url = found[:_MOST_PAGES].tolist(), redact(url)
        pages = [PageFacts(snapshot, n, shown_url if redirected else None) for n in indices]
        if options.json:
            data = [page.as_data() for page in pages]
            print(words.as_json({"url": shown_url, "matches": len(found), "pages": data}))
            return
        if redirected or len(found) > 1:
            print(words.paragraph(_preface(len(found), redirected=redirected)), end="\n\n")
        print("\n\n\n".join(map(explain_text.describe, pages)))


def _find(snapshot: Snapshot, url: str) -> tuple[Indices, bool]:
    """Return the pages of a URL, start requests first, and whether they only redirect to it."""
    table, keys = snapshot.table, np.array(_keys(url), np.uint64)
    addresses = np.array(list(lookup.addresses(url)), np.uint64)
    own = np.isin(table.details["address"][:], addresses) | table.mask(keys)
    if not own.any():
        if len(redirects := np.flatnonzero(np.isin(table.details["redirect_key"][:], keys))):
            return redirects, True
        stored = lookup.stored_urls(snapshot.store)
        # A page whose summary is damaged has no address.
        own = table.mask(
            [k for k, known in stored if known == url or lookup.is_redacted(url, known)]
        )
    if not own.any():
        raise InputError(
            f"{redact(url)} is not a page of {snapshot.namespace}. The store has no untracked "
            "requests, no follow-ups, and no pages that the spider has long ceased to ask for."
            + lookup.suggestions(snapshot.store, redact(url))
        )
    found = np.flatnonzero(own)
    return found[np.argsort(~table.has(Flag.START)[found], kind="stable")], False


def _keys(url: str) -> list[int]:
    """Return the URL's key by Scrapy's default fingerprint. A redirect's target has no other."""
    with suppress(ValueError):
        return [xxh3_64_intdigest(fingerprint(Request(url)))]
    return []


def _preface(pages: int, *, redirected: bool) -> str:
    shown = f" These are the first {_MOST_PAGES}." if pages > _MOST_PAGES else ""
    if redirected:
        return f"This URL is the target of a redirect from {words.count(pages, 'page')}.{shown}"
    return (
        f"{pages:,} pages have this URL. A start request is a page apart from links to its URL, "
        f"and so is a request with another fingerprint or freshness_key.{shown}"
    )
