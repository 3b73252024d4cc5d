"""Lists in every order and style of paging, beside plain Scrapy."""

import random

import pytest

from tests.crawls.listing import ORDERS, PAGINGS, Listing, ListSpider, by_id
from tests.crawls.test_differential import SEEDS


def change(listing, kinds):
    for kind in kinds:
        number = listing.rng.choice(sorted(listing.rows))
        if kind == "add":
            listing.add()
        elif kind == "edit":
            listing.edit(number)
        else:
            del listing.rows[number]
    listing.shuffle()


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_lists_against_plain_scrapy(site, crawls, seed):
    """Forty seeds make every pair of an order and a style."""
    rng, order = random.Random(seed), list(ORDERS)[seed % len(ORDERS)]
    has_details, emit = rng.random() < 0.3, rng.choice(["all", "changed"])
    pages = 8 if has_details else rng.randint(12, 20)
    listing = Listing(crawls, pages, 4, order, PAGINGS[seed % len(PAGINGS)], seed)
    listing.is_html, listing.is_gzipped, site.etags = (rng.random() < 0.5 for _ in range(3))
    crawls.settings |= {"TEST_DETAILS": has_details, "FRESHNESS_EMIT": emit}
    held, requests = {}, {"ours": 0, "plain": 0}

    def run(*, days=1, has_every_row=True):
        """Returns whether the spider's consumers hold what plain Scrapy gives."""
        ours, plain = crawls.run(ListSpider, days=days), crawls.plain(ListSpider)
        items, expected = by_id(ours.items), by_id(plain.items)
        requests["ours"] += len(ours.hits)
        requests["plain"] += len(plain.hits)
        assert [
            item for item in ours.items if item.get("paid", item["price"]) < item["price"]
        ] == []
        if emit == "all":
            held.clear()
        elif listing.paging != "post":  # which is untracked at first, and so gives all its items
            assert [item for item in ours.items if item == held.get(item["id"])] == []
        held.update(items)
        if has_every_row:
            assert items.keys() <= expected.keys() <= held.keys(), ours.log
        return expected.items() <= held.items() and items.keys() <= expected.keys()

    assert run()
    # Rows that only come, or only go, shift the others. A new cursor alone tells of that.
    is_told = listing.paging != "cursor" or order == "shuffled"
    for kind in "add", rng.choice(["add", "delete"]):
        change(listing, [kind] * rng.randint(1, 5))
        assert run(has_every_row=is_told) or not is_told
    change(listing, rng.choices(["add", "delete", "edit"], k=5))
    is_current = run(has_every_row=order == "shuffled")
    assert is_current or order != "shuffled"
    assert is_current or any(run(days=16, has_every_row=False) for _ in range(3))
    assert requests["ours"] <= 1.05 * requests["plain"]
