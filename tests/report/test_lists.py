"""What `status` and `explain` say of paginated lists, and of pages with `freshness_version`."""

import json
import random

import pytest

from scrapy_freshness.pages import format_2
from scrapy_freshness.pages.page import Flag, Record, Summary
from scrapy_freshness.stores.protocol import MIGRATION, Write
from tests.crawling import Loopback
from tests.report.test_explain import facts
from tests.report.verbs import explain, opened, output, printed, status
from tests.website import Answer, html

SIZE = 10


class Api(Loopback):
    paths = ["/api?page=1"]

    def parse(self, response):
        data = response.json()
        yield from data["results"]
        if data["next"]:
            yield response.follow(data["next"])


def row(number):
    return {"id": number, "name": f"Thing {number}", "price": 100 + number * 7 % 90}


def serve(site, count, path="/api"):
    """Publish a list, newest first, and return its rows for editing."""
    rows = [row(number) for number in reversed(range(count))]

    def page(hit):
        number = int(hit.path.rpartition("=")[2])
        following = f"{path}?page={number + 1}" if number * SIZE < len(rows) else None
        data = {"results": rows[(number - 1) * SIZE : number * SIZE], "next": following}
        return Answer(json.dumps(data), headers={"Content-Type": "application/json"})

    site.pages[path] = page
    return rows


def spared(run, pages):
    return [path for path in (f"/api?page={n}" for n in pages) if path not in run.paths]


def test_a_list_that_is_read_by_its_rows(site, crawls_on_each_store):
    crawls, rows = crawls_on_each_store, serve(site, 203)
    crawls.run(Api)
    rows[:0] = [row(204), row(203)]
    run = crawls.run(Api)
    downloaded, rebuilt = len(run.hits), run.stat("requests/rebuilt")
    assert rebuilt == 21 - downloaded > 0
    (found,) = status(crawls)["lists"]
    page = facts(crawls, path := spared(run, range(1, 22))[0])
    assert page["list"] == found
    assert 0.9 < found.pop("expected_freshness") <= 1
    assert found == {
        "url": site.url("/api?page=1"),
        "pages": 21,
        "rows": 205,
        "items": 205,
        "downloaded": downloaded,
        "rebuilt": rebuilt,
        "by_rows": True,
        "why_whole": None,
        "why_not_rebuilt": None,
    }
    line = f"page=1 has 205 rows on 21 pages: {downloaded} downloaded, {rebuilt} rebuilt."
    assert line in output(crawls, "status")
    assert line in (text := explain(crawls, path))
    assert "Rebuilt in the last run, because the downloaded pages of its list showed" in text
    assert "It has since been rebuilt" in text
    visits = [
        explain(crawls, each).partition("Next visit ")[2] for each in spared(run, range(2, 8))
    ]
    assert {visit.split()[0] for visit in visits} == {"When", "Perhaps"}
    assert any(visit.startswith("When its list needs it") for visit in visits)
    assert (page["rebuilt"], page["estimate"], page["next_visit"]) == (True, None, None)
    assert facts(crawls, "/api?page=21")["why"].startswith("Downloaded in the last run")


def test_only_the_last_run_makes_a_page_rebuilt(site, crawls):
    rows = serve(site, 403)
    crawls.run(Api)
    rows[:0] = [row(404), row(403)]
    runs = [crawls.run(Api), crawls.run(Api)]
    paths = set(spared(runs[0], range(1, 42))) - set(runs[1].paths)
    page = facts(crawls, min(paths))
    assert page["why"].startswith("Replayed in the last run")
    assert (page["rebuilt"], page["list"]["rebuilt"]) == (True, 0)
    del rows[300]
    run = crawls.run(Api)
    unshifted = paths.intersection(spared(run, range(1, 30)))
    assert facts(crawls, min(unshifted))["why"].startswith("Replayed in the last run")


def test_why_a_list_is_downloaded_whole(site, crawls):
    rows = serve(site, 203)
    crawls.run(Api)
    rows[:0] = [row(204), row(203)]
    crawls.run(Api, FRESHNESS_REBUILD_LISTS=False)
    text = "21 downloaded, 0 rebuilt. Shifted pages are downloaded, because FRESHNESS_REBUILD_LISTS"
    assert text in output(crawls, "status", FRESHNESS_REBUILD_LISTS=False)
    random.Random(1).shuffle(rows)
    crawls.run(Api)
    text = "21 downloaded, 0 rebuilt. It was downloaded whole, because its rows are shuffled."
    assert text in output(crawls, "status")
    assert text in explain(crawls, "/api?page=7")


def test_a_list_whose_ranks_are_read_says_why_it_is_not_rebuilt(site, crawls):
    class Ranking(Api):
        def parse(self, response):
            for place, each in enumerate(super().parse(response)):
                yield each | {"place": place} if isinstance(each, dict) else each

    rows = serve(site, 103)
    crawls.run(Ranking)
    rows[:0] = [row(104), row(103)]
    crawls.run(Ranking)
    text = "11 downloaded, 0 rebuilt. Shifted pages are downloaded, because too few rows"
    assert text in output(crawls, "status")


def test_a_list_without_a_budget_to_read_it(site, crawls):
    class Behind(Api):
        async def start(self):
            async for request in super().start():
                yield request.replace(url=self.base, callback=self.parse_home)

        def parse_home(self, response):
            yield response.follow("/api?page=1", self.parse)
            yield response.follow("/about", self.parse_about)

        def parse_about(self, response):
            yield {"about": response.css("p::text").get()}

    serve(site, 203)
    site.pages |= {"/": html("<p>Welcome.</p>"), "/about": html("<p>About us.</p>")}
    crawls.run(Behind)
    assert not crawls.run(Behind, FRESHNESS_BUDGET="0/run").fetched("/api")
    crawls.advance()
    text = explain(crawls, "/api?page=21")
    assert "Replayed in the last run, because the budget had no room for its list." in text
    assert "In the next run if the budget has room, because it is at an end" in text


def test_status_shows_the_longest_lists_and_keeps_their_urls_harmless(site, crawls):
    class Many(Api):
        paths = [f"/{name}?page=1" for name in "abcdefg"]

    for name in "abcdefg":
        serve(site, 40 if name == "f" else 30, f"/{name}")
    crawls.run(Many)
    assert [found["pages"] for found in status(crawls)["lists"]] == [4] + [3] * 6
    with opened(crawls) as store:
        for key, data in (each for batch in store.scan("record") for each in batch):
            record = Record.load(data)
            record.url += "\x1b[2J"
            store.restore([Write(key, record=record.dump())])
    assert "\x1b" not in printed(crawls, "status") + printed(crawls, "status", "--json")
    text = output(crawls, "status").partition("Lists ")[2]
    assert text.startswith(site.url("/f?page=1"))
    assert text.count("whole or not at all, because it has fewer than 6 pages.") == 5
    assert "and 2 more" in text


class AllAtOnce(Loopback):
    paths = [f"/api?page={number}" for number in range(1, 13)]

    def parse(self, response):
        yield from response.json()["results"]


def serve_by_cursor(site, count):
    def page(hit):
        left = int(hit.path.partition("cursor=c")[2] or count)
        following = f"/api?cursor=c{left - SIZE}" if left > SIZE else None
        data = {"results": [row(left - n) for n in range(SIZE)], "next": following}
        return Answer(json.dumps(data), headers={"Content-Type": "application/json"})

    site.pages["/api"] = page


class ByCursor(Api):
    paths = ["/api?cursor=c120"]


def as_format_2(data):
    page = Summary.load(data)
    fields = {name: getattr(page, name, 0) for name in format_2.FIELDS}
    flags = (bit for name, bit in format_2.FLAGS.items() if page.has(getattr(Flag, name, 0)))
    fields |= {"series": page.pagination_id, "flags": sum(flags)}
    return format_2.SUMMARY.pack(*fields.values())


@pytest.mark.parametrize(
    ("spider", "publish"), [(Api, serve), (AllAtOnce, serve), (ByCursor, serve_by_cursor)]
)
def test_a_list_from_format_2_is_named_by_its_first_page(site, crawls, spider, publish):
    publish(site, 120)
    crawls.run(spider)
    with opened(crawls) as store:
        summaries = [each for batch in store.scan("summary") for each in batch]
        store.restore([Write(key, as_format_2(data)) for key, data in summaries])
        store.put(MIGRATION[0], {MIGRATION[1]: b""})
    (found,) = status(crawls)["lists"]
    assert (found["url"], found["pages"]) == (site.url(spider.paths[0]), 12)


def test_a_page_with_a_version_waits_for_another(site, shop, crawls):
    class Versioned(Loopback):
        def parse(self, response):
            for number, price in shop.prices.items():
                meta = {"freshness_version": price}
                yield response.follow(f"/p/{number}", self.parse_product, meta=meta)

        def parse_product(self, response):
            yield {"price": response.css(".price::text").get()}

    crawls.run(Versioned)
    shop.reprice(3)
    run = crawls.run(Versioned)
    assert "Downloaded in the last run, because its freshness_version" in explain(crawls, "/p/3")
    text = explain(crawls, path := min({f"/p/{n}" for n in range(20)} - set(run.paths)))
    assert "because its freshness_version was that of its last download." in text
    assert "Next visit When its freshness_version changes, or it is sampled." in text
    page = facts(crawls, path)
    assert (page["versioned"], page["next_visit"], page["list"]) == (True, None, None)
