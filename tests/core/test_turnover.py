"""Which lost URLs have only turned over."""

import pytest

from scrapy_freshness.planner.turnover import PageUrl, turned_over

NOW = 1_900_000_000


def count(lost, new, *, is_list=False, callback="parse"):
    """How many of the lost paths have turned over. A path with `{}` stands for three."""

    def side(paths, name):
        spelled = dict.fromkeys(path.format(n) for path in paths.split() for n in range(3))
        return [PageUrl(f"https://shop.test{path}", name, is_list) for path in spelled]

    return sum(turned_over(side(lost, "parse"), side(new, callback), NOW))


@pytest.mark.parametrize(
    ("lost", "new", "expected"),
    [
        ("/p/7?day=2030-03-31", "/p/7?day=2030-04-01", 1),
        ("/rates/2030/03/31/", "/rates/2030/4/1/", 1),
        ("/r?from=20300331&page={}", "/r?from=20300401&page={}", 3),
        ("/r?to=31.03.2030", "/r?to=01.04.2030", 1),
        ("/r?since=2030-03-31T06%3A00%3A09Z", "/r?since=2030-04-01T06%3A01%3A30Z", 1),
        ("/p/7?_=1899900000123", "/p/7?_=1900000000456", 1),
        ("/data/b4f9a/p/{}.json", "/data/77c1e/p/{}.json", 3),
        ("/day/2030-03-01 /day/2030-03-02", "/day/2030-03-03", 1),
        ("/r?to=2030-03-31&page={}", "/r?to=2030-04-01&page=0", 1),
        ("/p/1{}", "/p/2{}", 0),
        ("/p?id=1{}", "/p?id=2{}", 0),
        ("/p/1234567890", "/p/1234567891", 0),
        ("/2030/03/31/rain", "/2030/04/01/sun", 0),
        ("/en/p/{}", "/de/p/{}", 0),
        ("/shelf/5/p/1{}", "/shelf/6/p/2{}", 0),
    ],
)
def test_a_page_is_replaced_by_one_that_differs_in_a_time_or_a_stamp(lost, new, expected):
    assert count(lost, new) == expected


def test_only_a_list_has_cursors():
    paths = "/r?day=2030-03-31&c=eyJh", "/r?day=2030-04-01&c=eyJi"
    assert (count(*paths, is_list=True), count(*paths)) == (1, 0)
    assert count("/shoes?page=2", "/hats?page=2", is_list=True) == 0


def test_a_page_of_another_callback_replaces_none():
    assert count("/day/2030-03-31", "/day/2030-04-01", callback="other") == 0
