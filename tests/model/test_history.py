import numpy as np
import pytest

from scrapy_freshness.model import HISTORY, Listing, Past, Traits, begin, describe, host_id, observe
from scrapy_freshness.model.history import rewind
from scrapy_freshness.model.traits import GROUPS, TREE

PAGE = Traits("https://Shop.example/tea/1", "parse", None)


def revisit(history, now, changed):
    return observe(history, PAGE, now, changed=changed, modified=None, new_links=10**9)


def test_a_first_visit():
    history = begin(PAGE, 100.5, None)
    assert len(history) == HISTORY.itemsize <= 112
    assert np.frombuffer(history, HISTORY)[["visited", "host"]].tolist() == [
        (100.5, host_id("shop.example"))
    ]
    assert describe(history) == Past(100.5, 100.5, None, 1, 0, [])


def test_a_long_history_keeps_its_totals_and_latest_revisits():
    history = begin(PAGE, 0, None)
    visits = [(1000.0 * n**2, n % 3 == 0) for n in range(1, 21)]
    for visit in visits:
        history = revisit(history, *visit)
    assert describe(history) == Past(0, 400_000, 324_000, 21, 6, visits[-8:])


def test_a_clock_that_steps_back_leaves_the_last_visit():
    past = describe(revisit(begin(PAGE, 100, None), 50, True))
    assert (past.visited, past.changed_at, past.changes) == (100, 100, 1)


def shared_groups(first, second):
    one, other = (np.frombuffer(begin(t, 0, None), HISTORY)["groups"][0] for t in (first, second))
    return {name for name, same in zip(GROUPS, one == other, strict=True) if same} - {"unused"}


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ("/en/git/git-add", "/en/git/git-log", "kind section branch folder stem"),
        ("/en/git/add", "/de/git/add", "kind twin"),
        ("/en/git/add/index.html", "/de/git/add/", "kind twin"),
        ("/news/2024/a", "/news/2025/b", "kind section branch folder"),
        ("/doc/add?view=1", "/doc/add?view=2", "kind section branch folder stem twin"),
        ("/item?id=1", "/item?id=2", "kind section branch folder stem"),
    ],
)
def test_pages_are_grouped_by_the_shape_of_their_urls(first, second, shared):
    pages = (PAGE._replace(url=f"https://site.example{path}") for path in (first, second))
    assert shared_groups(*pages) == set(shared.split())


def test_the_users_cluster_overrules_the_rest():
    mine = PAGE._replace(cluster="sale")
    elsewhere = Traits("https://other.example/x", "other", "sale")
    assert shared_groups(mine, elsewhere) == set(TREE)
    assert shared_groups(mine, PAGE._replace(cluster="stock")) == {"twin"}


def test_a_listing_survives_the_store():
    addresses, values = np.array([2**64 - 1, 5], np.uint64), np.array([np.nan, 1.5])
    copy = Listing.load(Listing("feed", 2**63 + 1, 7, 9.5, addresses, values).dump())
    assert (copy.kind, copy.source, copy.site, copy.seen) == ("feed", 2**63 + 1, 7, 9.5)
    np.testing.assert_array_equal(copy.addresses, addresses)
    np.testing.assert_array_equal(copy.values, values)


def rewound(history, now):
    rewind(histories := np.frombuffer(history, HISTORY).copy(), now)
    return describe(histories.tobytes())


@pytest.mark.parametrize("seed", range(10))
def test_visits_in_the_future_are_taken_back(seed):
    rng = np.random.default_rng(seed)
    history, now = begin(PAGE, 1000, None), 1000
    for gap in rng.integers(1, 5000, rng.integers(0, 5)).tolist():
        history = revisit(history, now := now + gap, bool(rng.integers(2)))
    true = describe(history)
    assert rewound(history, now - 299) == true  # clocks differ a little
    for ahead in range(1, rng.integers(2, 5)):
        history = revisit(history, now + 10**6 * ahead, bool(rng.integers(2)))
    past = rewound(history, now)
    assert (past.visited, past.visits, past.recent) == (true.visited, true.visits, true.recent)
    assert describe(revisit(history, now + 60, True)).recent == [*true.recent, (now + 60, True)]


@pytest.mark.parametrize(("first_seen", "revisits"), [(10**6, 0), (10**6, 2), (1000, 9)])
def test_a_page_with_no_visit_that_can_be_dated_is_overdue(first_seen, revisits):
    history = begin(PAGE, first_seen, None)
    for number in range(revisits):
        history = revisit(history, 2 * 10**6 + 1000 * number, False)
    assert rewound(history, 5000).visited == 0
    assert describe(revisit(history, 5000, False)).visited == 5000
