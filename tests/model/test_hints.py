import numpy as np
import pytest

from tests.model.world import DAY, HOUR, START, Shop, World, site

DATES = {
    "exact": lambda world: world.edited,
    "date only": lambda world: world.edited // DAY * DAY,
    "wrong zone": lambda world: world.edited - 11 * HOUR,
    "ahead": lambda world: world.edited + 11 * HOUR,
    "always now": lambda world: world.now,
    "frozen": lambda world: START - 100 * DAY,
    "future": lambda world: START + 9999 * DAY,
    "absent": lambda world: np.nan,
    "half lying": lambda world: np.where(np.arange(world.size) % 2, world.now, world.edited),
}


def crawl(dates=None, kind="sitemap"):
    world = World(site(200), 0.02 / DAY)
    for day in range(21):
        listings = [world.listing(DATES[dates](world), kind)] if dates else []
        world.run(15 if day else 0, listings)
        world.wait(DAY)
    return world


@pytest.fixture(scope="module")
def unhinted():
    return crawl().staleness()


@pytest.mark.parametrize(
    ("dates", "kind"),
    [("exact", "feed"), ("date only", "sitemap"), ("wrong zone", "sitemap"), ("ahead", "sitemap")],
)
def test_honest_dates_are_followed(unhinted, dates, kind):
    world = crawl(dates, kind)
    assert world.staleness() < unhinted / 5
    [source] = world.forecast().sources()
    assert (source.kind, source.site) == (kind, 7)
    assert source.reliability > 0.8


@pytest.mark.parametrize("dates", ["always now", "frozen", "future", "absent"])
def test_useless_dates_cost_nothing(unhinted, dates):
    world = crawl(dates)
    assert world.staleness() < 1.1 * unhinted
    assert all(source.reliability < 0.25 for source in world.forecast().sources())


def test_following_hints_does_not_make_pages_seem_fast():
    world = World(site(100), 0.2 / DAY)
    for day in range(30):
        world.run(None if day else 0, [world.listing(world.edited, "sitemap")])
        world.wait(DAY)
    assert np.median(world.forecast().rates()) * DAY == pytest.approx(0.2, rel=0.35)


def test_pages_that_lie_do_not_discredit_the_others():
    losses = np.mean(crawl("half lying").losses, axis=0)
    assert losses[::2].mean() < losses[1::2].mean() / 3


def test_a_hint_lasts_until_the_page_is_visited():
    world = World(site(30), 0)
    world.run(0, [world.listing(world.edited)])
    world.wait(DAY)
    world.edit(4)
    world.run(0, [world.listing(world.edited)])
    world.wait(DAY)
    assert [world.forecast().why(page).hint for page in (3, 4)] == ["unchanged", "changed"]
    assert world.run(1) == [4]
    assert world.forecast().why(4).hint is None


def test_a_late_listing_does_not_undo_a_newer_one():
    world = World(site(30), 0)
    late = world.listing(1, "cards")
    world.wait(DAY)
    world.run(0, [world.listing(2, "cards")])
    assert world.forecast([late]).why(0).hint is None


def test_a_card_is_followed_from_list_to_list():
    world = World(site(20), 0)

    def read(first, digests):
        pages = np.arange(20) < first
        lists = [world.listing(digests, "cards", on, n) for n, on in enumerate([pages, ~pages])]
        featured = world.listing(-world.now, "cards", slice(0, 3), source=9)
        world.run(0, [*lists, featured])
        world.wait(DAY)
        return [page for page in range(20) if world.forecast().why(page).hint == "changed"]

    digests = np.arange(20)
    assert read(10, digests) == read(8, digests) == []
    digests[[1, 7]] += 100
    assert read(7, digests) == [1, 7]


def test_a_list_that_changed_unheard_vouches_for_nothing():
    shop = Shop(np.zeros(20), 20)
    shop.wait(DAY)
    shop.fetch(20)
    assert shop.forecast().why(0).hint == "unchanged"
    vouched = shop.forecast().stale()[0]
    shop.edit(20)
    shop.wait(HOUR)
    shop.fetch(20)
    assert shop.forecast().stale()[0] > vouched


def test_pages_that_lost_their_links_go_first():
    world = World(site(30), 0)
    world.wait(DAY)
    lost = [world.listing(np.nan, "unlinked", [page]) for page in (17, 4)]
    assert set(world.run(2, lost)) == {17, 4}


def test_list_pages_give_round_robins_freshness_on_a_fifth_of_its_requests():
    rates = np.random.default_rng(0).lognormal(-5, 1, 600) / DAY
    ours, plain = Shop(rates, 30, shift=1), World(site(600), rates)
    for _ in range(30):
        ours.wait(DAY)
        ours.run(24)
        plain.wait(DAY)
        plain.round_robin(120)
    assert ours.staleness(np.arange(ours.size) < 600) < plain.staleness()
