"""A garbled summary costs one download. It stops no crawl and no verb."""

import math
import os
import random
import sqlite3
import warnings
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest

from scrapy_freshness.model import Traits, begin, describe, observe
from scrapy_freshness.pages.page import SUMMARY, Record, Summary
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores import MEMORY, open_store
from scrapy_freshness.stores.protocol import Write
from tests.crawling import DAY, START, ShopSpider
from tests.report.verbs import contents, opened, output
from tests.website import Shop

SEEDS = range(int(os.environ.get("TEST_SEEDS", "1")))
NOTHING = {"FRESHNESS_BUDGET": "0/run"}
FIELDS = [(part, name) for part in SUMMARY.names for name in SUMMARY[part].names]
FLOATS = [math.nan, math.inf, -math.inf, 1e300, 3e38, 1e12, 9e10, 6e4, 1, 1e-44, 0, -1, -9e9, -3e38]


def with_odd_fields(summary, draw):
    """A summary in which a few fields have extreme values."""
    row = np.frombuffer(summary, SUMMARY).copy()
    for part, name in draw.sample(FIELDS, draw.randint(1, 4)):
        kind = row[part][name].dtype
        most = None if kind.kind == "f" else np.iinfo(kind).max
        with np.errstate(over="ignore"):
            row[part][name] = draw.choice(
                [0, 1, most // 2, most, draw.randrange(most)] if most else FLOATS
            )
    return row.tobytes()


def garbled(summary, draw):
    at = draw.randrange(len(summary))
    return draw.choice(
        [
            draw.randbytes(draw.randint(1, 400)),
            draw.randbytes(len(summary)),
            draw.randbytes(1) * len(summary),
            summary[:at] + draw.randbytes(1) + summary[at + 1 :],
            *(with_odd_fields(summary, draw) for _ in range(4)),
        ]
    )


def summaries(crawls):
    """The key and the summary of each page, by its path."""
    pages, base = contents(crawls)[0], crawls.site.url("")
    paths = {key: Record.load(data).url.removeprefix(base) for key, data in pages["record"].items()}
    return dict(sorted((path, (key, pages["summary"][key])) for key, path in paths.items()))


def test_the_table_and_a_visit_agree_on_what_is_damaged():
    draw, blank = random.Random(1), Summary().dump()
    stored = {key: garbled(blank, draw) for key in range(2000)}
    with closing(open_store(MEMORY, "shop")) as store:
        store.restore([Write(*page) for page in stored.items()])
        (table := PageTable(store)).refresh()
    sound = {key: data for key, data in stored.items() if Summary.load(data)}
    assert 200 < len(sound) < 1800
    found = {int(key): table.summary(index) for index, key in enumerate(table.keys)}
    assert found == dict.fromkeys(stored, blank) | sound


def test_a_summary_that_passes_for_sound_can_be_shown_and_stays_sound():
    draw, traits = random.Random(1), Traits("http://a.test/", "parse", None)
    summary, passed = Summary(history=begin(traits, START, None)).dump(), 0
    for _ in range(4000):
        if page := Summary.load(data := garbled(summary, draw)):
            past = describe(page.history)
            for time in past.first_seen, past.changed_at or 0, *dict(past.recent):
                assert datetime.fromtimestamp(time, UTC).year > 1000
            visit = {"changed": draw.random() < 0.5, "modified": None, "new_links": 9}
            page.history = observe(page.history, traits, START + passed * DAY, **visit)
            summary, passed = page.dump(), passed + 1
            assert Summary.load(summary), data
    assert passed > 500


def test_a_garbled_summary_costs_one_download(shop, crawls_on_each_store):
    crawls, draw = crawls_on_each_store, random.Random(1)
    first, pages = crawls.run(ShopSpider), summaries(crawls)
    key, summary = pages["/p/0"]
    nan = np.frombuffer(summary, SUMMARY).copy()
    nan["history"]["visited"] = math.nan
    kinds = nan.tobytes(), b"\xff" * len(summary), draw.randbytes(len(summary)), summary[1:], b"?"
    with opened(crawls) as store:
        store.restore([Write(pages[f"/p/{n}"][0], data) for n, data in enumerate(kinds)])
    run = crawls.run(ShopSpider, **NOTHING)
    assert (run.fetched("/p/"), run.data) == ([f"/p/{n}" for n in range(5)], first.data)
    assert run.stat("store/corrupt_records") == 5
    assert f"{key:016x} is corrupt" in run.log
    assert crawls.run(ShopSpider, **NOTHING).paths == ["/"]


@pytest.mark.parametrize("value", ["7", "printf('%.*c', length(data), 'x')", "x'ff' || ''"])
def test_sqlite_may_hold_a_value_of_any_type(shop, crawls, value):
    first = crawls.run(ShopSpider)
    key = summaries(crawls)["/p/0"][0] - 2**63
    with closing(sqlite3.connect(next(crawls.folder.glob("store/*/pages.sqlite3")))) as db, db:
        db.execute(f"UPDATE summary SET data = {value} WHERE key = ?", (key,))
    output(crawls, "export", "shop", "shop.backup")
    run = crawls.run(ShopSpider, **NOTHING)
    assert (run.paths, run.data) == (["/", "/p/0"], first.data)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_stops_a_crawl_or_a_verb(site, crawls, seed):
    draw, shop = random.Random(seed), Shop(site, products=60)
    settings = [{}, {"FRESHNESS_BUDGET": "20/run", "FRESHNESS_WEIGH_BY_SIZE": True}][seed % 2]
    crawls.run(ShopSpider)
    shop.reprice(*range(10))
    whole = crawls.run(ShopSpider, FRESHNESS_MODE="full")
    pages = dict(draw.sample(list(summaries(crawls).items()), 45))
    damage = {path: garbled(summary, draw) for path, (_, summary) in pages.items()}
    with opened(crawls) as store:
        store.restore([Write(pages[path][0], data) for path, data in damage.items()])
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        for verb in ["status"], ["report", "-o", "report.html"], ["changes"]:
            output(crawls, *verb, **settings)
        for path in pages:
            output(crawls, "explain", "shop", site.url(path))
        output(crawls, "refetch", "shop", "/p/1.$")
        output(crawls, "forget", "shop", "/p/2.$", "--yes")
        run = crawls.run(ShopSpider, **settings)
        assert run.data == whole.data
        assert {path for path, data in damage.items() if not Summary.load(data)} <= {*run.paths}
        assert len(run.paths) == len({*run.paths})
        again = crawls.run(ShopSpider, FRESHNESS_MODE="full")
        assert (again.data, again.stat("store/corrupt_records")) == (whole.data, 0)
        assert all(Summary.load(summary) for _, summary in summaries(crawls).values())
