"""What a visit makes of its page, and whether the schedule counts a change."""

from types import SimpleNamespace

import pytest

from scrapy_freshness.frontier.callbacks import Callbacks, Edition, digest_fields
from scrapy_freshness.frontier.conclusion import http_date
from scrapy_freshness.frontier.sketches import SCRAPE_TIME
from scrapy_freshness.model import describe
from scrapy_freshness.pages.page import Flag, unpack_keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.pages.responses import Exchange
from scrapy_freshness.pages.roles import Role
from tests.core.visits import EDITION, NOW, after, concluded, item, visit

PRICE = item(price=10)
NEW_CODE, NEW_SETTING = Edition(4, 8), Edition(EDITION.code, 8)


@pytest.fixture
def product():
    first = visit(status="new", reason=FetchReason.NEW, items=[PRICE], links={5})
    assert concluded(first) == "new"
    return first


def history(ended):
    past = describe(ended.page.history)
    return past.visits, past.changes


def test_a_first_version(product):
    output = Flag.HAS_LINKS | Flag.EVER_ITEMS | Flag.EVER_REQUESTS | Flag.SIBLINGS_YIELD
    assert product.page.flags == Flag.SEEN | Flag.FIRST | output
    assert (product.page.role, product.page.reason) == (Role.LEAF, FetchReason.NEW)
    assert (unpack_keys(product.record.items), product.record.version) == (
        (PRICE.digest,),
        EDITION.version,
    )


def test_a_replay_teaches_no_rate_and_is_no_news(product):
    replay = after(product, reason=FetchReason.REPLAY, items=[item(price=11)])
    assert concluded(replay) is None
    assert (history(replay), replay.page.attempted) == (history(product), NOW)
    assert replay.record.items != product.record.items


@pytest.mark.parametrize("changed", [False, True])
def test_the_rate_follows_the_output_and_the_news_the_status(product, changed):
    later = after(product, "changed", items=[PRICE])
    assert concluded(later, changed=changed) == "changed"
    assert (history(later), later.page.has(Flag.CHANGED)) == ((2, changed), changed)


def test_a_cached_response_is_no_observation(product):
    later = after(product, "unchanged", items=[PRICE])
    later.download.cached = True
    concluded(later)
    assert history(later) == history(product)


@pytest.mark.parametrize("fields", [{}, {"status": "changed", "incomplete": "It failed."}])
def test_a_failure_keeps_the_items_and_the_links(product, fields):
    failed = after(product, **{"status": "unavailable", **fields})
    assert concluded(failed) is None
    assert (failed.page.failures, history(failed)) == (1, history(product))
    assert (failed.record.items, failed.links) == (product.record.items, {5})
    healthy = after(failed, "unchanged", items=[PRICE])
    concluded(healthy)
    assert (healthy.page.failures, healthy.page.has(Flag.RECOVERED), healthy.links) == (
        0,
        True,
        set(),
    )


def test_a_page_is_gone_once_and_changed_when_it_returns(product):
    first = after(product, "gone")
    assert concluded(first) == "gone"
    second = after(first, "gone")
    assert concluded(second) is None
    assert (second.page.failures, history(second), second.record.items) == (2, (2, 1), b"")
    back = after(second, "changed", items=[PRICE])
    assert concluded(back) == "changed"
    assert (back.page.failures, history(back), back.page.has(Flag.GONE)) == (0, (3, 2), False)


def test_a_page_that_was_picked_for_its_lost_links_teaches_no_rate(product):
    gone = after(product, "gone", reason=FetchReason.UNLINKED)
    concluded(gone)
    assert (gone.page.has(Flag.GONE), history(gone)) == (True, history(product))


def test_a_304_without_a_stored_response_leaves_the_output_alone(product):
    later = after(product, "unchanged")
    later.download.not_modified = True
    concluded(later)
    assert (later.record.items, later.links, later.page.items) == (product.record.items, {5}, 1)
    assert (later.record.not_modified, history(later)) == (1, (2, 0))


@pytest.mark.parametrize("problem", ["error", "refused"])
def test_output_that_was_not_delivered_is_owed_until_it_is(product, problem):
    spoiled = after(product, "changed", items=[item(price=11)], **{problem: "It failed."})
    spoiled.emitted[1] = 1
    assert concluded(spoiled, changed=True) == "changed"
    assert (spoiled.page.has(Flag.UNDELIVERED), spoiled.record.items) == (True, b"")
    again = after(spoiled, reason=FetchReason.REPLAY, items=[PRICE], pending_status="changed")
    assert concluded(again) == "changed"
    assert not again.page.has(Flag.UNDELIVERED | Flag.ERRED)


def test_a_redirect_to_another_requests_page_makes_no_list(product):
    moved = after(product, "changed", links={77})
    moved.download.redirect_key = 77
    concluded(moved)
    assert moved.page.role == Role.LEAF


@pytest.mark.parametrize(
    ("header", "expected"),
    [(b"Thu, 01 Jan 1970 00:01:00 GMT", 60), (b"", None), (b"soon", None), (b"\xff" * 40, None)],
)
def test_dates_in_headers(header, expected):
    assert http_date(header) == expected


class Watch:
    """One page, downloaded again and again with a verdict of the test's choice."""

    def __init__(self, **output):
        self.callbacks, self.confirmed = Callbacks(), []
        self.last = visit(status="new", **output)
        concluded(self.last)

    def __call__(self, verdict=None, edition=EDITION, **output):
        later = after(self.last, verdict and verdict.replace("identical", "unchanged"), **output)
        if verdict:
            later.download.verdict = SimpleNamespace(
                status=later.download.status, identical=verdict == "identical", differing={}
            )
        changed = self.callbacks.has_changed(
            later, digest_fields(later), edition, lambda _, differ: self.confirmed.append(differ)
        )
        if later.download:
            later.download.verdict = None
        concluded(later, changed=changed)
        self.last = later
        return changed


def test_a_change_that_the_spider_does_not_read_is_none():
    watch = Watch(items=[PRICE])
    assert not watch("changed", items=[PRICE])
    assert watch("changed", items=[item(price=11)])
    assert watch.confirmed == [False, True]


def test_the_output_overrules_the_detector_for_a_field_that_is_usually_steady():
    watch = Watch(items=[PRICE])
    assert not watch("unchanged", items=[PRICE])
    assert watch("unchanged", items=[item(price=11)])


def test_but_not_for_one_that_carries_the_pages_noise():
    watch = Watch(items=[item(views=0)])
    assert not any(watch("unchanged", items=[item(views=count)]) for count in range(1, 5))


@pytest.mark.parametrize("differs_by_page", [False, True])
def test_a_field_that_differs_on_replays_counts_only_if_it_may_hide_a_change(differs_by_page):
    watch = Watch(items=[item(name="a", rate=0)])
    for number in range(1, 12):
        watch.last.page.run = number
        assert not watch(items=[item(name="a", rate=number)])
    assert watch.callbacks.restless() == {"rate"}
    for rate in 11, 11 + differs_by_page:
        other_page = after(watch.last, "unavailable", items=[item(name="b", rate=rate)])
        watch.callbacks.has_changed(other_page, {}, EDITION, print)
    watch.last.page.run = 99
    assert watch("changed", items=[item(name="a", rate=99)]) == differs_by_page


def body(text, **attributes):
    return [Exchange(0, 200, {}, text, "", attributes, [])]


@pytest.mark.parametrize(
    ("edition", "verdict", "text", "expected"),
    [
        (NEW_CODE, "identical", b"3 days ago", False),
        (NEW_CODE, "unchanged", b"3 days ago, and another menu", False),
        (NEW_CODE, "unchanged", b"4 days ago", True),
        (NEW_CODE, "changed", b"3 days ago, and sold out", True),
        (NEW_SETTING, "unchanged", b"4 days ago", False),
    ],
)
def test_a_new_field_has_changed_if_the_content_has_moved(edition, verdict, text, expected):
    output = {"stored": body(b"3 days ago"), "exchanges": body(text)}
    assert (
        Watch(items=[PRICE])(verdict, edition, items=[item(price=10, stock=3)], **output)
        == expected
    )


def test_a_field_that_new_code_drops_is_no_change():
    assert not Watch(items=[item(price=10, stock=3)])("changed", NEW_CODE, items=[PRICE])


@pytest.mark.parametrize(("name", "expected"), [("api_response", True), ("ip_address", False)])
def test_data_outside_the_body_counts_although_the_bytes_are_the_same(name, expected):
    output = {"stored": body(b"", **{name: "1"}), "exchanges": body(b"", **{name: "2"})}
    assert Watch(items=[PRICE])("identical", items=[item(price=11)], **output) == expected


def test_a_scrape_time_that_a_page_happens_to_show_is_no_change():
    dropped = PRICE._replace(fields=PRICE.fields | {"scraped_on": SCRAPE_TIME})
    assert not Watch(items=[dropped])("changed", items=[item(price=10, scraped_on="today")])


def test_a_lost_link_changes_a_list_and_not_a_product():
    assert Watch(links={2, 3})("unchanged", links={2})
    assert not Watch(items=[PRICE], links={2, 3})("unchanged", items=[PRICE], links={2})


def test_a_follow_up_that_differs_counts_although_its_page_is_the_same():
    def bodies(*each):
        return [exchange for text in each for exchange in body(text)]

    output = {"follow_ups": 1, "stored": bodies(b"page", b"10"), "items": [item(price=11)]}
    assert Watch(items=[PRICE])("identical", exchanges=bodies(b"page", b"11"), **output)
    assert not Watch(items=[PRICE])("identical", **output)


def test_the_order_of_items_does_not_count():
    rows = [item(price=1), item(price=2)]
    assert digest_fields(visit(items=rows)) == digest_fields(visit(items=rows[::-1]))
