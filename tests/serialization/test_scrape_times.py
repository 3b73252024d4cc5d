import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from scrapy_freshness.serialization import ItemReader
from scrapy_freshness.serialization.ignored import IgnoredFields
from scrapy_freshness.serialization.scrape_times import ScrapeTimes

NOW = datetime(2061, 3, 25, 15, 30, 20, tzinfo=UTC)
is_scrape_time = ScrapeTimes(NOW.timestamp)

PRECISE = [
    lambda moment: moment,
    lambda moment: moment.replace(tzinfo=None),
    lambda moment: moment.astimezone(timezone(timedelta(hours=-7))).isoformat(),
    lambda moment: moment.strftime("%Y/%m/%d %H:%M:%S UTC"),
    lambda moment: moment.strftime("%d.%m.%Y %H:%M"),
    lambda moment: moment.timestamp(),
    lambda moment: int(moment.timestamp() * 1000),
    lambda moment: str(int(moment.timestamp())),
]


@pytest.mark.parametrize("spell", PRECISE)
def test_a_precise_time_is_the_scrapes_when_it_is_now(spell):
    assert is_scrape_time("when", spell(NOW))
    assert not is_scrape_time("when", spell(NOW - timedelta(minutes=10)))
    assert not is_scrape_time("when", spell(NOW + timedelta(minutes=10)))


@pytest.mark.parametrize("today", [NOW.date(), "2061-03-25", "20610325", "03/25/2061"])
def test_todays_date_needs_a_name_that_says_so(today):
    assert all(is_scrape_time(name, today) for name in ("scraped_on", "lastSeen", "crawl_date"))
    assert not any(is_scrape_time(name, today) for name in ("published", "runtime", "known", 7))


def test_a_telling_name_is_not_enough():
    for value in "2061-03-01", "yesterday", 12, None, True, ["2061-03-25"]:
        assert not is_scrape_time("scraped_on", value)


def test_the_start_of_a_long_run_and_the_machines_clock_count_too():
    now = [NOW.timestamp()]
    times = ScrapeTimes(lambda: now[0])
    now[0] += 7200
    assert times("when", NOW)
    assert times("when", datetime.now())
    assert not times("when", NOW + timedelta(hours=1))


def test_odd_values_are_not_times():
    rng = random.Random(0)
    texts = ("2001" + "".join(rng.choices("0123456789-/.:T Z+", k=16)) for _ in range(3000))
    odd = [float("inf"), float("nan"), 10**400, "9" * 40, "99/99/2061", datetime.min, datetime.max]
    assert not any(is_scrape_time("scraped", value) for value in (*odd, *texts))


def test_an_items_digest_leaves_out_the_scrape_time_at_any_depth():
    capture = ItemReader(IgnoredFields(), is_scrape_time).capture
    assert capture({"a": 1, "at": NOW, "b": {"at": NOW}})[:3] == capture({"a": 1, "b": {}})[:3]
    assert capture({"a": 1, "at": NOW - timedelta(hours=1)}) != capture({"a": 1})


@pytest.mark.parametrize("as_text", [str, lambda day: day])
def test_a_value_that_the_response_contains_is_the_pages(as_text):
    times, today = is_scrape_time, NOW.date()
    assert times("last_seen", as_text(today), b"<p>Seen long ago</p>")
    assert not times("last_seen", as_text(today), f"<p>Seen {today}</p>".encode())
