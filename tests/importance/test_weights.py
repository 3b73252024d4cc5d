"""Each source of weight, through the real frontier."""

import math
from contextlib import closing
from dataclasses import replace

import networkx
import numpy as np
import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.errors import SettingError
from scrapy_freshness.frontier.visit import Options
from scrapy_freshness.importance import imported
from scrapy_freshness.importance.imported import ImportedWeights
from scrapy_freshness.importance.index import SearchIndex
from scrapy_freshness.importance.storage import record_batches
from scrapy_freshness.importance.weights import FLOOR, Weights
from scrapy_freshness.pages.page import Record
from scrapy_freshness.planner.estimates import PageEstimates
from scrapy_freshness.simulation.driver import Answer, Driver, PageRequest, revisits
from scrapy_freshness.units import DAY

HOST = "https://shop.example"
PAGES = "/a", "/b", "/c", "/d"


class World:
    """A site of plain texts, by path, and a spider that revisits all of it every day."""

    def __init__(self):
        self.links, self.texts, self.importance = {"/": list(PAGES)}, {}, {}
        self.driver, self.now = Driver(self._answer, Config()), 1.9e9
        self.store = self.driver.store
        self.set(BUDGET="100%/run")

    def set(self, **settings):
        read = Config.from_settings({f"FRESHNESS_{name}": v for name, v in settings.items()})
        given = {name.lower(): getattr(read, name.lower()) for name in settings}
        self.driver.config = replace(self.driver.config, **given)

    def run(self):
        self.now += DAY
        visits = self.driver.run(self.now, [PageRequest(f"{HOST}/")])
        return [visit.record.url.removeprefix(HOST) for visit in revisits(visits)]

    def weigh(self, rows, *, traffic=False):
        names = np.fromiter(map(imported.name, rows), np.uint64)
        weights = ImportedWeights.merge(names, np.array([*rows.values()], float), traffic=traffic)
        ImportedWeights.shared(self.store).publish(weights)

    def records(self):
        records = (Record.load(data) for batch in self.store.scan("record") for _, data in batch)
        return {record.url.removeprefix(HOST): record for record in records}

    def estimates(self):
        estimates = PageEstimates(self.store, self.driver.config)
        estimates.table.refresh()
        estimates.learn(self.now)
        return estimates

    def weights(self, relative_to=None):
        estimates = self.estimates()
        [records] = record_batches(self.store, estimates.table.keys)
        urls = [record.url for record in records.values()]
        weights = estimates.weights(np.ones(len(urls), bool)).tolist()
        by_path = {url.removeprefix(HOST): w for url, w in zip(urls, weights, strict=True)}
        return {path: weight / by_path.get(relative_to, 1) for path, weight in by_path.items()}

    def close(self):
        self.driver.close()

    def _answer(self, url):
        path = url.removeprefix(HOST)
        links = [
            PageRequest(HOST + link, Options(importance=self.importance.get(link, 1.0)))
            for link in self.links.get(path, ())
        ]
        text = f"Page {path}\n{self.texts.get(path, '')}"
        return Answer(text.encode(), "text/plain; charset=utf-8", links=links, item={"text": text})


@pytest.fixture
def world():
    with closing(World()) as world:
        yield world


def test_with_nothing_configured_all_weigh_one_and_nothing_is_stored(world):
    world.run()
    world.texts["/a"] = "edited"
    world.run()
    assert set(world.weights().values()) == {1}
    assert "importance" not in world.store.tables()
    assert not any(record.terms or record.impacts for record in world.records().values())


def test_sources_multiply_and_explain_the_weight(world):
    world.importance = {"/a": 2, "/d": 0}
    world.set(URL_WEIGHTS='{"/a$": 3, "/[ab]$": 0.5}')
    world.run()
    world.weigh({f"{HOST}/a": 5, "/c": 4})
    weights = world.weights()
    assert world.weights("/") == pytest.approx(
        {"/": 1, "/a": 30, "/b": 0.5, "/c": 4, "/d": FLOOR * 35.5 / 5}
    )
    assert np.mean(list(weights.values())) == pytest.approx(1)
    estimates, explained = world.estimates(), Weights(world.store, world.driver.config)
    factors = [explained.factors(estimates.table, estimates.forecast, page) for page in range(5)]
    products = [math.prod(factor for _, factor in page) for page in factors]
    assert sorted(products) == pytest.approx(sorted(weights.values()))
    assert [2, 3, 5] in [[factor for _, factor in page[:3]] for page in factors]


def test_patterns_follow_the_setting_and_read_each_record_once(world, monkeypatch):
    world.set(URL_WEIGHTS={"/a": 3, "/文档/*.pdf": 2})
    world.run()
    world.links["/"].append("/%E6%96%87%E6%A1%A3/later.pdf")
    world.run()
    world.run()
    read = []
    monkeypatch.setattr(Record, "load", lambda data: read.append(data))
    estimates = world.estimates()
    assert sorted(estimates.weights(np.ones(6, bool)) * 9 / 6) == pytest.approx([1, 1, 1, 1, 2, 3])
    assert not read
    monkeypatch.undo()
    world.set(URL_WEIGHTS={"/b": 7})
    assert [world.weights("/")[path] for path in ("/a", "/b")] == pytest.approx([1, 7])


def test_imported_urls_match_loosely_and_wait_for_their_pages(world):
    rows = {"http://WWW.shop.example/a/?utm_source=x#top": 6, f"{HOST}/a": 2, "/a": 99, "/b": 4}
    world.weigh(rows | {"/café": 10, "https://other.example/c": 50}, traffic=True)
    world.run()
    world.links["/"].append("/caf%C3%A9")
    world.run()
    expected = {"/": 2, "/a": 8, "/b": 4, "/c": 2, "/d": 2, "/caf%C3%A9": 10}
    assert {path: 4 * w for path, w in world.weights("/b").items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("listed", "others"), [([5, 0.5], 1), ([0.1, 0.1], 1), ([0, 0], 1), ([0.6, 0.2], 0.2)]
)
def test_pages_that_a_table_leaves_out(listed, others):
    names = np.arange(2, dtype=np.uint64)
    assert ImportedWeights.merge(names, np.array(listed), traffic=False).others == others


def test_pagerank_follows_the_links(world):
    world.set(PAGERANK="true")
    for links in ({"/a": ["/b"], "/c": ["/b", "/d"]}, {"/a": ["/d", "/new"], "/b": ["/d"]}):
        world.links |= links
        world.run()
        graph = networkx.DiGraph(world.links)
        ranks = networkx.pagerank(graph, tol=1e-12)
        assert world.weights() == pytest.approx({p: r * len(graph) for p, r in ranks.items()})


def test_depth_is_the_shortest_way_from_a_start_page(world):
    world.set(DEPTH_WEIGHT="True")
    world.links = {"/": ["/a"], "/a": ["/b"], "/b": ["/c"], "/c": ["/d"]}
    world.run()
    world.links["/"].append("/c")
    world.run()
    expected = {"/": 1, "/a": 1 / 2, "/b": 1 / 3, "/c": 1 / 2, "/d": 1 / 3}
    assert world.weights("/") == pytest.approx(expected)


def test_looking_at_weights_writes_nothing(world):
    world.run()
    SearchIndex(world.store).import_log({"tea": 1})
    world.set(PAGERANK=True, DEPTH_WEIGHT=2, URL_WEIGHTS={"/a": 2})
    before = list(world.store.entries("importance"))
    assert len(set(world.weights().values())) > 1
    assert list(world.store.entries("importance")) == before


def test_a_damaged_import_is_reported_and_ignored(world, caplog):
    world.weigh({"/a": 5})
    world.run()
    names = [name for name, _ in world.store.entries("parts") if "weights" in name]
    world.store.put("parts", dict.fromkeys(names, b"\x83damaged"))
    assert set(world.weights().values()) == {1}
    assert "imported weights cannot be read" in caplog.text


def test_weight_draws_visits_and_no_page_starves(world):
    world.importance = {"/a": 100, "/d": 0}
    world.set(BUDGET="2/run", MAX_INTERVAL="5d")
    visited = []
    for day in range(12):
        world.texts = dict.fromkeys(PAGES, f"Edition {day // 3}")
        visited += world.run()
    assert visited.count("/a") >= 10
    assert 2 <= visited.count("/d") <= 3


def test_size_weighs_only_when_asked_to(world):
    for day in range(4):
        lines = [f"Line {number} stays as it is." for number in range(30)]
        world.texts["/a"] = "\n".join(lines[:15] + [f"{line} {day}" for line in lines[15:]])
        world.texts["/b"] = "\n".join([*lines, f"Edition {day}"])
        world.run()
    assert set(world.weights().values()) == {1}
    world.set(WEIGH_BY_SIZE="1")
    weights = world.weights()
    assert weights["/a"] > weights["/c"] > weights["/b"]


def test_changes_that_move_search_results_weigh_most(world):
    SearchIndex(world.store).import_log({"绿茶": 90, "咖啡": 10})
    for day in range(4):
        offer = "有货" if day % 2 else "{}有货"
        world.texts = {"/a": offer.format("绿茶"), "/b": offer.format("咖啡"), "/c": f"第{day}天"}
        world.run()
    impacts = {path: world.records()[path].impacts for path in PAGES}
    assert impacts == {"/a": (0.9,) * 3, "/b": (0.1,) * 3, "/c": (0,) * 3, "/d": ()}
    weights = world.weights()
    assert weights["/a"] > weights["/b"] > weights["/c"]

    SearchIndex(world.store).remove_log()
    world.run()
    assert set(world.weights().values()) == {1}
    assert not any(record.terms for record in world.records().values())


def test_the_hook_sees_each_change_and_recent_answers_count(world):
    changes = []

    def hook(change):
        changes.append(change)
        return len(changes) if change.url.endswith("/a") else None

    SearchIndex(world.store).import_log({"tea": 1})
    world.set(IMPACT=hook)
    for day in range(11):
        world.texts["/a"] = f"tea {day}" if day % 2 else f"milk {day}"
        world.run()
    world.texts["/b"] = "edited"
    world.run()
    first = changes[0]
    assert (first.url, first.text, first.search_impact) == (f"{HOST}/a", "Page /a tea 1", 1)
    assert first.body == b"Page /a\ntea 1"
    assert world.records()["/a"].impacts == (3, 4, 5, 6, 7, 8, 9, 10)
    assert world.records()["/b"].impacts == ()
    assert world.estimates().table.details["impact"][:].max() == 6.5


@pytest.mark.parametrize("answer", [-1, math.nan, math.inf, "high", []])
def test_a_bad_answer_of_the_hook_is_reported_and_ignored(world, caplog, answer):
    world.set(IMPACT=lambda change: answer)
    world.run()
    world.texts["/a"] = "edited"
    world.run()
    record = world.records()["/a"]
    assert (record.status, record.impacts) == ("changed", ())
    assert f"FRESHNESS_IMPACT failed on {HOST}/a" in caplog.text


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("URL_WEIGHTS", "/news/", "map URL patterns to weights"),
        ("URL_WEIGHTS", '{"/news/": -1}', "-1 is not a number from 0"),
        ("URL_WEIGHTS", {"(": 1}, "not a valid URL pattern"),
        ("DEPTH_WEIGHT", "deep", "not a number from 0 to 10"),
        ("IMPACT", "os.getcwd", "one argument"),
        ("IMPACT", "asyncio.sleep", "not async def"),
    ],
)
def test_bad_settings(name, value, message):
    with pytest.raises(SettingError, match=f"FRESHNESS_{name}.*{message}"):
        Config.from_settings({f"FRESHNESS_{name}": value})
