"""A paginated list is read by its rows, and still gives what plain Scrapy does."""

import json
import signal
import threading
import uuid
from itertools import pairwise

import pytest
from scrapy import FormRequest

from tests.crawling import Loopback, wait_for
from tests.crawls.listing import Listing, ListSpider, by_id
from tests.crawls.test_changes import Table
from tests.crawls.test_secrets import everything_stored
from tests.website import Answer, html, redirect


def learn(crawls, listing, spider=ListSpider):
    """Two runs, after which shifted rows have earned trust."""
    crawls.run(spider)
    listing.add()
    return crawls.run(spider)


class Flagged(ListSpider):
    def parse(self, response, page=0):
        self.crawler.stats.inc_value(f"flags/{'+'.join(sorted(response.flags))}")
        return super().parse(response, page)


def test_shifted_pages_are_rebuilt_and_counted_once(crawls):
    listing = Listing(crawls, 30)
    listing.is_gzipped = crawls.site.etags = True
    learn(crawls, listing, Flagged)
    listing.add(3)
    del listing.rows[60]
    run = crawls.run(Flagged, CLOSESPIDER_PAGECOUNT=32)
    assert run.items == listing.ordered()
    assert run.stats["finish_reason"] == "finished"
    assert len(run.paths) == len(set(run.paths)) == run.stats["downloader/request_count"] < 20
    assert run.stats["flags/rebuilt+stored"] == run.stat("requests/rebuilt") == 31 - len(run.paths)
    assert run.stats["response_received_count"] == 31
    by_status = (n for name, n in run.stats.items() if "downloader/response_status" in name)
    assert sum(by_status) == 31


def test_without_rebuilding_only_unshifted_pages_are_replayed(crawls):
    listing = Listing(crawls, 30)
    crawls.settings["FRESHNESS_REBUILD_LISTS"] = False
    assert len(learn(crawls, listing).paths) == 30
    del listing.rows[30]
    run = crawls.run(ListSpider)
    assert run.items == listing.ordered()
    assert not run.stat("requests/rebuilt")
    assert {f"/list?page={page}" for page in range(24, 31)} <= set(run.paths)
    assert len(run.paths) < 25


class Grouped(Listing):
    """Rows stand under headings, except at the head of the list, which so earns trust."""

    def markup(self, rows):
        groups = [min(row["id"] // 3, 5) for row in rows]
        return "".join(
            f"<h2>Group {group}</h2>" * (group != last) + Listing.markup(self, [row])
            for row, (last, group) in zip(rows, pairwise([None, *groups]), strict=True)
        )


class GroupSpider(ListSpider):
    def read_row(self, row):
        group = row.xpath("preceding-sibling::h2[1]/text()").get()
        return super().read_row(row) | {"group": group}


@pytest.mark.parametrize("has_details", [False, True])
def test_a_heading_between_rows_never_goes_to_the_wrong_row(crawls, has_details):
    listing = Grouped(crawls, 20)
    listing.is_html, crawls.settings["TEST_DETAILS"] = True, has_details
    crawls.run(GroupSpider)
    for _ in range(2):
        listing.add()
        groups = {n: item["group"] for n, item in by_id(crawls.run(GroupSpider).items).items()}
        assert groups == {n: f"Group {min(n // 3, 5)}" for n in listing.rows}


def test_a_list_that_breaks_in_the_middle_or_is_paged_anew(site, crawls):
    listing = Listing(crawls, paging="offsets")
    crawls.settings["RETRY_ENABLED"] = False
    learn(crawls, listing)
    broken = [f"/list?offset={offset}" for offset in range(20, 44, 4)]
    site.guard = lambda hit: Answer("Oops", 500) if hit.path in broken else listing(hit)
    run = crawls.run(ListSpider)
    assert by_id(run.items) == listing.items()  # the last good responses stand in
    assert run.stat("expected_freshness") < 0.7
    site.guard = listing
    listing.add()
    assert by_id(crawls.run(ListSpider).items) == listing.items()
    listing.size = 8
    run = crawls.run(ListSpider)
    assert by_id(run.items) == listing.items()
    assert len(run.paths) == 9


class Stopping(ListSpider):
    def further(self, response, data, page):
        is_known = (row["id"] <= self.settings.getint("TEST_KNOWN") for row in data["rows"])
        if not self.settings.get("TEST_STOPS_AT", any)(is_known):
            yield from super().further(response, data, page)


@pytest.mark.parametrize(("stops_at", "pages"), [(any, 3), (all, 4)])
def test_a_spider_that_stops_at_known_rows_costs_no_look_ahead(crawls, stops_at, pages):
    listing = Listing(crawls, 20)
    crawls.run(Stopping)
    listing.add(9)
    run = crawls.run(Stopping, TEST_KNOWN=79, TEST_STOPS_AT=stops_at)
    assert run.items == listing.ordered()[: 4 * pages]
    assert len(run.paths) == pages


def test_a_limit_that_comes_and_goes_wastes_one_look_ahead(crawls):
    listing, wasted = Listing(crawls, 20), []
    for pages in 20, 7, 20, 7:
        listing.add()
        run = crawls.run(ListSpider, DEPTH_LIMIT=pages - 1)
        assert run.items == listing.ordered()[: 4 * pages]
        wasted.append(len(run.paths) - pages)
    assert wasted[1] < 10
    assert max(wasted[2:]) <= 0


def test_cursors_that_name_rows_cost_no_more_than_the_sample(crawls):
    listing = Listing(crawls, 20, order="oldest", paging="cursor")
    crawls.run(ListSpider)
    del listing.rows[6]
    run = crawls.run(ListSpider, FRESHNESS_TARGET=1)
    assert run.items == listing.ordered()
    assert len(run.paths) <= 20 + 5


def test_cursors_that_name_places_are_read_like_page_numbers(crawls):
    listing = Listing(crawls, 30, paging="place")
    learn(crawls, listing)
    del listing.rows[70]
    run = crawls.run(ListSpider)
    assert run.items == listing.ordered()
    assert run.stat("requests/rebuilt") > 5


def test_a_crawl_that_is_closing_stops_looking_ahead(site, crawls):
    listing = Listing(crawls, 30)
    crawls.run(ListSpider)
    crawls.advance()
    worker = crawls.start(ListSpider, CONCURRENT_REQUESTS=1, FRESHNESS_TARGET=1)

    def stop_at_the_second(hit):
        if "page" in hit.path and "Closing spider" not in worker.log:
            worker.send()
            wait_for(lambda: "Closing spider" in worker.log)
        return listing(hit)

    site.guard = stop_at_the_second
    assert len(worker.wait().paths) <= 3


@pytest.mark.parametrize("limit", ["FRESHNESS_BUDGET", "FRESHNESS_HOST_BUDGET"])
def test_a_budget_bounds_a_list_but_for_the_pages_that_keep_it_whole(crawls, limit):
    listing = Listing(crawls, 20)
    learn(crawls, listing)
    crawls.settings[limit] = "3/run"
    for number in listing.rows:
        listing.edit(number)
    run = crawls.run(ListSpider)
    assert len(run.paths) == 1 + 3
    assert by_id(run.items).keys() == listing.rows.keys()
    assert run.stat("expected_freshness") < 0.5
    listing.add()
    del listing.rows[20], listing.rows[21]
    assert by_id(crawls.run(ListSpider).items).keys() == listing.rows.keys()


def test_a_budget_that_the_ends_would_use_up_reaches_the_middle(crawls):
    listing = Listing(crawls, 6)
    crawls.run(ListSpider)
    runs = [crawls.run(ListSpider, FRESHNESS_BUDGET="1/run") for _ in range(4)]
    assert [run.paths[1:] == ["/list?page=6"] for run in runs] == [True, False, True, False]
    assert runs[1].paths != runs[3].paths
    assert runs[3].items == listing.ordered()


@pytest.mark.parametrize(("key", "emit"), [("id", "changed"), (None, "all")])
def test_a_rebuilt_page_makes_no_change_record(crawls, key, emit):
    listing, table = Listing(crawls, 20), Table(crawls, key, FRESHNESS_EMIT=emit)
    table.run(ListSpider)
    for _ in range(2):
        listing.add()
        (record,) = table.run(ListSpider)
        assert (record["change"], record["item"]) == ("added", listing.ordered()[0])
    assert table.result.stat("requests/rebuilt")
    del listing.rows[42]
    records = table.run(ListSpider) + table.run(ListSpider)
    assert [(each["change"], each["item"]["id"]) for each in records] == [("removed", 42)]


@pytest.mark.parametrize("paging", ["next", "starts"])
def test_a_kill_in_the_middle_of_a_list_loses_no_row(site, crawls, paging):
    listing, is_over = Listing(crawls, 20, paging=paging), threading.Event()
    learn(crawls, listing)
    listing.add()

    def hang_at_the_new_page(hit):
        if hit.path == "/list?page=21":
            is_over.wait(30)
        return listing(hit)

    site.guard, first = hang_at_the_new_page, len(site.hits)
    crawls.advance()
    worker = crawls.start(ListSpider)
    wait_for(lambda: any(hit.path == "/list?page=21" for hit in site.hits[first:]))
    is_over.wait(0.3)  # for its commits
    worker.send(signal.SIGKILL)
    worker.wait()
    is_over.set()
    for _ in range(2):
        listing.add()
        assert by_id(crawls.run(ListSpider).items) == listing.items()


def test_a_list_without_an_end(crawls):
    listing = Listing(crawls, 500)
    crawls.settings |= {"DEPTH_LIMIT": 19}
    learn(crawls, listing)
    listing.add(2)
    run = crawls.run(ListSpider)
    assert run.items == listing.ordered()[:80]
    assert len(run.paths) < 20


def test_a_page_that_swells_to_50_000_rows(site, crawls):
    class Counting(ListSpider):
        def parse(self, response, page=0):
            yield {"page": response.url, "rows": len(response.json()["rows"])}
            yield from self.further(response, response.json(), page)

    listing = Listing(crawls, 8)
    crawls.run(Counting)
    huge = json.dumps({"next": "", "rows": [{"id": n} for n in range(50_000)]})
    site.guard = lambda hit: huge if hit.path == "/list?page=8" else listing(hit)
    for _ in range(2):
        run = crawls.run(Counting)
        assert [item["rows"] for item in run.items] == [4] * 7 + [50_000]
        assert len(run.paths) <= 8
    assert len(everything_stored(crawls.settings["FRESHNESS_STORE"])) < 2 * len(huge)


def test_a_list_behind_a_login_with_a_token_on_each_page(site, crawls):
    class Member(ListSpider):
        async def start(self):
            yield FormRequest(f"{self.base}/login", formdata={"password": "Made-up-Pass-2"})

        def parse(self, response, page=0):
            assert (
                response.css("[name=csrf-token]::attr(content)").get()
                == response.css("[name=csrf_token]::attr(value)").get()
            )
            return super().parse(response, page)

    listing, tokens = Listing(crawls, 20), []
    listing.is_html = True

    def guard(hit):
        if hit.path == "/login":
            tokens.append(uuid.uuid4().hex)
            return redirect("/list", **{"Set-Cookie": f"csrftoken={tokens[-1]}"})
        if tokens[-1] not in hit.headers.get("cookie", ""):
            return Answer("Who are you?", 403)
        head = f'<meta name="csrf-token" content="{tokens[-1]}">'
        form = f'<form><input type="hidden" name="csrf_token" value="{tokens[-1]}"></form>'
        return listing(hit).body.replace("<nav>", f"{head}{form}<nav>")

    site.guard = guard
    learn(crawls, listing, Member)
    for _ in range(2):
        listing.add()
        run = crawls.run(Member)
        assert run.items == listing.ordered()
    assert run.stat("requests/rebuilt")
    stored = everything_stored(crawls.settings["FRESHNESS_STORE"])
    assert not [token for token in tokens if token.encode() in stored]


class Versioned(ListSpider):
    def parse_row(self, response, row):
        meta = {"freshness_version": row["price"]}
        yield response.follow(f"/row/{row['id']}", self.parse_details, meta=meta)

    def parse_details(self, response):
        yield {"name": response.css("h1::text").get(), "price": int(response.css("b::text").get())}


@pytest.mark.parametrize("spider", [ListSpider, Versioned])
def test_a_changed_row_or_version_downloads_its_page_on_top_of_the_budget(crawls, spider):
    listing = Listing(crawls, 1, 12)
    crawls.settings |= {"TEST_DETAILS": True, "FRESHNESS_BUDGET": "0/run"}
    crawls.run(spider)
    listing.edit(5)
    run = crawls.run(spider)
    assert run.fetched("/row") == ["/row/5"]
    paid = {item["name"]: item.get("paid", item["price"]) for item in run.items}
    assert paid == {row["name"]: row["price"] for row in listing.ordered()}
    assert crawls.run(spider).fetched("/row") == []


@pytest.mark.parametrize("pages", [4, 16])
def test_a_link_that_is_pushed_onto_a_new_or_rebuilt_page_is_not_taken_for_lost(crawls, pages):
    class Linking(Versioned):
        def parse_row(self, response, row):
            yield response.follow(f"/row/{row['id']}", self.parse_details)

    listing = Listing(crawls, pages)
    learn(crawls, listing, Linking)
    listing.add()
    run = crawls.run(Linking)
    assert (run.stat("requests/new"), run.stat("requests/revisited/hinted")) == (2, 0)


def test_a_changed_row_that_is_alone_on_its_page_is_not_joined_with_an_old_response(crawls):
    listing = Listing(crawls, 2, 12)
    listing.add(2)
    crawls.settings |= {"TEST_DETAILS": True, "FRESHNESS_HOST_BUDGET": "2/run"}
    crawls.run(ListSpider)
    listing.edit(1)
    item = by_id(crawls.run(ListSpider).items)[1]
    assert item["price"] == item["paid"] == listing.rows[1]["price"]


@pytest.mark.parametrize("budget", [None, "6/run"])
def test_the_ends_of_a_series_are_downloaded_in_every_run(site, crawls, budget):
    class Months(Loopback):
        def parse(self, response):
            yield from response.follow_all(css="main a", callback=self.parse_month)

        def parse_month(self, response):
            yield from ({"post": post} for post in response.css("main li::text").getall())

    def publish(month, posts):
        rows = "".join(f"<li>Post {post} of month {month}</li>" for post in range(posts))
        site.pages[paths[month]] = html(f"<p>The posts:</p><ul>{rows}</ul>", "Archive")

    paths = [f"/archive/{2020 + month // 12}/{month % 12 + 1}" for month in range(36)]
    site.pages["/"] = html("".join(f'<a href="{path}">Month</a>' for path in paths))
    for month in range(36):
        publish(month, 4 * (month < 30))
    crawls.settings |= {"FRESHNESS_BUDGET": budget, "FRESHNESS_FIND_HINTS": False}
    crawls.settings["FRESHNESS_TARGET"] = 0.5
    crawls.run(Months)
    for month, posts, total in (29, 5, 121), (30, 2, 123), (31, 2, 125):
        publish(month, posts)
        run = crawls.run(Months)
        assert len(run.items) == total
        assert paths[0] in run.paths
        assert len(run.paths) <= (7 if budget else 30)


def test_queries_become_pages_and_other_posts_do_not(site, crawls):
    class Posting(Loopback):
        def parse(self, response):
            token = response.css("input::attr(value)").get()
            for path, fields in forms.items():
                for number in range(6):
                    form = fields | {"shelf": f"shelf-{number}-of-six", "csrf_token": token}
                    yield FormRequest(self.base + path, self.parse_answer, formdata=form)

        def parse_answer(self, response):
            yield response.json()

    def echo(hit):
        return json.dumps({"path": hit.path, "shelf": hit.body.split(b"shelf-")[1][:1].decode()})

    forms = {"/search": {}, "/vote": {}, "/order": {}, "/basket": {}}
    forms |= {"/enter": {"password": "Made-up-Pass-2"}, "/graphql": {"query": "\nmutation {buy}"}}
    site.pages |= dict.fromkeys(forms, echo) | {
        "/": lambda _: html(f'<input type="hidden" name="csrf_token" value="{uuid.uuid4().hex}">'),
        "/vote": '{"ok": true}',
        "/order": lambda _: json.dumps({"order": uuid.uuid4().hex}),
        "/basket": lambda hit: Answer(echo(hit), headers={"Set-Cookie": f"b={uuid.uuid4().hex}"}),
    }
    runs = [crawls.run(Posting, FRESHNESS_BUDGET="0/run") for _ in range(4)]
    assert [len(run.fetched("/search")) for run in runs] == [6, 6, 6, 0]
    assert {len(run.fetched(path)) for run in runs for path in forms.keys() - {"/search"}} == {6}
    assert len(runs[-1].items) == 36
    assert b"-of-six" not in everything_stored(crawls.settings["FRESHNESS_STORE"])
