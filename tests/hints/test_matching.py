import random

import msgspec
import numpy as np

from scrapy_freshness.model import Listing
from tests.hints.pages import known_pages


def matched(store, pages, links):
    found = known_pages(store, pages).match(links)
    names = list(pages)
    return {
        names[page]: links[entry] for page, entry in zip(found.pages, found.entries, strict=True)
    }


def spell(rng, number):
    query = [f"id={number}"] * (number % 2) + rng.sample(
        ["utm_source=a", "gclid=7"], rng.randrange(3)
    )
    rng.shuffle(query)
    start = rng.choice(["http://", "https://"]) + rng.choice(["", "www.", "WWW."])
    return f"{start}shop.test/é/{number // 2}{rng.choice(['', '/'])}?{'&'.join(query)}".rstrip("?")


def test_any_spelling_finds_its_own_page_and_no_other(store):
    rng = random.Random(3)
    pages, links = ({n: spell(rng, n) for n in rng.sample(range(400), 300)} for _ in range(2))
    expected = {pages[n]: links[n] for n in pages.keys() & links.keys()}
    assert matched(store, dict.fromkeys(pages.values()), [*links.values()]) == expected


def test_a_pages_own_spelling_goes_first_and_its_redirect_last(store):
    a, slash, b, c = (f"https://shop.test/{path}" for path in ("a", "a/", "b", "c"))
    pages = {a: None, slash: None, f"{a}?utm_id=1": None, b: a, c: a}
    expected = {a: a, slash: slash, f"{a}?utm_id=1": slash, b: f"{b}/", c: slash}
    assert matched(store, pages, [slash, a, f"{b}/"]) == expected


def test_a_new_redirect_replaces_the_remembered_one(store):
    page, old, new = (f"https://shop.test/{path}" for path in ("page", "old", "new"))
    assert matched(store, {page: old}, [old, new]) == {page: old}
    assert matched(store, {page: new}, [old, new]) == {page: new}


def test_a_listing_as_the_first_release_stored_it_still_loads():
    stored = ["feed", 1, 2, 3.0, np.array([4], "<u8").tobytes(), np.array([5.0]).tobytes()]
    listing = Listing.load(msgspec.msgpack.encode(stored))
    assert (listing.holds, listing.addresses[0], listing.values[0]) == (False, 4, 5)
