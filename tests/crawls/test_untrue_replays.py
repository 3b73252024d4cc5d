"""A replay's items go out only if a download would have given them."""

import itertools
import json
import threading
import uuid
from collections import Counter
from datetime import UTC, datetime

import pytest
from scrapy import Request, signals

from scrapy_freshness.pages.page import Record
from scrapy_freshness.stores.protocol import Write
from tests.crawling import DAY, START, ShopSpider
from tests.crawls.test_replay import open_only_store
from tests.website import Answer, Shop, html


@pytest.fixture
def shop(site):
    return Shop(site, products=40)


def day_of(clock):
    return int((clock() - START) // DAY)


def show(shop, extra):
    """Add `extra(number)` to each product's page."""

    def answer(hit):
        if hit.path.startswith("/p/"):
            text = extra(int(hit.path[3:]))
            return shop.site.pages[hit.path].replace("</main>", f"<p id=x>{text}</p></main>")
        return None

    shop.site.guard = answer


def show_ages(shop, crawls, aged=lambda number: True):
    clock = crawls.settings["FRESHNESS_CLOCK"]
    show(shop, lambda n: f"{n % 9 + 2 + day_of(clock)} days ago" if aged(n) else "In spring")


def posted(spider, response):
    age = response.css("#x::text").re_first(r"(\d+) days")
    return day_of(spider.settings["FRESHNESS_CLOCK"]) - int(age) if age else "spring"


def reading(**fields):
    class Reads(ShopSpider):
        def parse_product(self, response):
            self.crawler.stats.inc_value("calls")
            (item,) = super().parse_product(response)
            yield item | {name: read(self, response) for name, read in fields.items()}

    return Reads


def beside_plain(crawls, spider, count, **options):
    runs = []
    for _ in range(count):
        runs.append(crawls.run(spider, **options))
        assert runs[-1].data == crawls.plain(spider, **options).data, runs[-1].log
    return runs


@pytest.mark.parametrize("options", [{}, {"FRESHNESS_BUDGET": "2/run"}, {"CONCURRENT_REQUESTS": 1}])
def test_dates_worked_out_from_ages(shop, crawls, options):
    show_ages(shop, crawls)
    *_, last = runs = beside_plain(crawls, reading(posted=posted), 4, **options)
    assert "Replays did not give what downloads give for: posted." in runs[1].log
    assert "freshness_fetched" in last.log
    assert last.stats["calls"] <= len(shop.prices) + 2
    assert all(max(Counter(run.fetched("/p/")).values()) == 1 for run in runs)


@pytest.mark.parametrize(
    "spell",
    [
        float,
        lambda time: datetime.fromtimestamp(time, UTC),
        lambda time: datetime.fromtimestamp(time, UTC).isoformat(),
    ],
    ids=["number", "datetime", "text"],
)
def test_precise_times_worked_out_from_ages_at_another_time_of_day(shop, crawls, spell):
    def moment(spider, response):
        age = int(response.css("#x::text").re_first(r"\d+"))
        return spell(spider.settings["FRESHNESS_CLOCK"]() - age * DAY)

    show_ages(shop, crawls)
    crawls.run(spider := reading(posted=moment))
    assert crawls.run(spider, days=1.01).data == crawls.plain(spider).data


def test_only_the_pages_that_would_show_the_fault_are_downloaded(shop, crawls):
    show_ages(shop, crawls, lambda number: number % 10 == 3)
    last = beside_plain(crawls, reading(posted=posted), 5)[-1]
    assert last.stat("requests/unstored/untrue") == 4
    assert len(last.fetched("/p/")) < len(shop.prices) / 2


def test_a_store_without_sketches_is_mended_within_three_runs(shop, crawls):
    show_ages(shop, crawls)
    crawls.run(spider := reading(posted=posted))
    with open_only_store(crawls) as store:
        for key, data in itertools.chain.from_iterable(list(store.scan("record"))):
            record = Record.load(data)
            record.sketches = []
            store.restore([Write(key, record=record.dump())])
    for _ in range(2):
        crawls.run(spider)
    beside_plain(crawls, spider, 1)


def test_the_remedy_brings_the_savings_back(shop, crawls):
    class Mended(ShopSpider):
        def parse_product(self, response):
            age = int(response.css("#x::text").re_first(r"\d+"))
            day = (response.meta["freshness_fetched"] - START) // DAY
            yield {"name": response.url, "posted": day - age}

    show_ages(shop, crawls)
    for spider in [reading(posted=posted)] * 2 + [Mended] * 3:
        run = crawls.run(spider)
    assert {item["posted"] for item in run.items} == set(range(-10, -1))
    assert not run.stat("requests/unstored")


def test_new_code_that_works_out_dates_from_ages(shop, crawls):
    class Earlier(ShopSpider):
        pass

    show_ages(shop, crawls)
    for _ in range(3):
        crawls.run(Earlier)
    beside_plain(crawls, reading(posted=posted), 2)


def test_new_code_reads_a_field_that_has_moved_all_along(shop, crawls):
    clock = crawls.settings["FRESHNESS_CLOCK"]
    show(shop, lambda n: f"{n + day_of(clock) * (n % 2)} in stock")
    for _ in range(4):
        crawls.run(ShopSpider)
    beside_plain(crawls, reading(stock=lambda _, response: response.css("#x::text").get()), 1)


def test_rows_with_dates_and_random_ids(site, crawls):
    class Rows(ShopSpider):
        paths = [f"/board/{number}" for number in range(20)]

        def parse(self, response):
            today = day_of(self.settings["FRESHNESS_CLOCK"])
            for name, age in response.json():
                day = today - age if age else None
                yield {
                    "name": name,
                    "board": response.url,
                    "posted": day,
                    "id": uuid.uuid4(),
                    "kind": "job",
                }

    clock = crawls.settings["FRESHNESS_CLOCK"]
    site.guard = lambda hit: json.dumps(
        [[f"{hit.path} {n}", (n > 1) * (n + day_of(clock))] for n in range(5)]
    )
    for _ in range(3):
        got, want = (
            [{**item, "id": 0} for item in run.items]
            for run in (crawls.run(Rows), crawls.plain(Rows))
        )
        assert sorted(got, key=str) == sorted(want, key=str)


class LeavesAValue:
    """Stands for a browser's event handler, which a replay does not set off."""

    def __init__(self, crawler):
        crawler.signals.connect(self.note, signals.response_downloaded)

    from_crawler = classmethod(lambda cls, crawler: cls(crawler))

    def note(self, response, spider):
        spider.heard[response.url] = day_of(spider.settings["FRESHNESS_CLOCK"])


@pytest.mark.parametrize("without", ["none", "no field", "no item"])
def test_a_value_that_only_a_download_leaves(shop, crawls, without):
    class Listens(ShopSpider):
        heard = {}

        def parse_product(self, response):
            item = {"name": response.url, "stock": self.heard.pop(response.url, None)}
            if item["stock"] is not None or without == "none":
                yield item
            elif without == "no field":
                yield {"name": response.url}

    beside_plain(crawls, Listens, 3, EXTENSIONS={LeavesAValue: 0})


def test_a_spider_that_guards_its_side_effects_is_still_checked(shop, crawls):
    def guarded(spider, response):
        spider.crawler.stats.inc_value("effects", "stored" not in response.flags)
        return posted(spider, response)

    show_ages(shop, crawls)
    assert beside_plain(crawls, reading(posted=guarded), 2)[1].stats["effects"] == len(shop.prices)


def test_a_spider_may_skip_replays(shop, crawls):
    class Skips(ShopSpider):
        def parse_product(self, response):
            if "stored" not in response.flags:
                yield from super().parse_product(response)

    crawls.run(Skips)
    assert len(crawls.run(Skips).items) < len(shop.prices) / 2


def test_a_spider_that_filters_its_own_duplicates_loses_no_item(shop, crawls):
    class Filters(reading(posted=posted)):
        seen = set()

        def parse_product(self, response):
            if response.url not in self.seen:
                self.seen.add(response.url)
                yield from super().parse_product(response)

    show_ages(shop, crawls)
    runs = [crawls.run(Filters) for _ in range(4)]
    assert [len(run.items) for run in runs] == [len(shop.prices)] * 4
    assert runs[-1].data == crawls.plain(Filters).data


@pytest.mark.parametrize("has_ages", [False, True])
def test_a_second_kind_of_item_that_comes_once_in_a_run(shop, crawls, has_ages):
    class WithSellers(reading(posted=posted)):
        seen = set()

        def parse_product(self, response):
            yield from super().parse_product(response)
            if (seller := int(response.url.rpartition("/")[2]) // 3) not in self.seen:
                self.seen.add(seller)
                yield {"seller": seller, "kind": "seller"}

    show_ages(shop, crawls, lambda _: has_ages)
    assert not any(run.stat("items/removed") for run in beside_plain(crawls, WithSellers, 3))


def test_an_item_that_went_out_before_the_doubt_does_not_come_again(shop, crawls):
    class WithReviews(ShopSpider):
        def parse_product(self, response):
            yield from super().parse_product(response)
            today = day_of(self.settings["FRESHNESS_CLOCK"])
            yield {"review": response.url, "posted": posted(self, response), "day": today}

    show_ages(shop, crawls)
    crawls.run(WithReviews)
    shop.reprice(3, 8, 13, 22)
    got, want = crawls.run(WithReviews).data, crawls.plain(WithReviews).data
    assert len(got) == len(want)
    assert [item for item in got if "review" in item] == [item for item in want if "review" in item]
    beside_plain(crawls, WithReviews, 1)


@pytest.mark.parametrize("can_be_copied", [True, False])
def test_a_half_built_item_is_added_to_once(shop, crawls, can_be_copied):
    class Builds(ShopSpider):
        def parse_list(self, response):
            for link in response.css("a.p"):
                data = {"item": {"path": ["Home"]}, "lock": can_be_copied or threading.Lock()}
                yield response.follow(link, self.parse_product, cb_kwargs=data)

        def parse_product(self, response, item, lock):
            item["path"].append(response.url)
            yield item | {"posted": posted(self, response)}

    show_ages(shop, crawls)
    crawls.run(Builds)
    if not can_be_copied:
        assert [len(item["path"]) for item in crawls.run(Builds).items] == [2] * len(shop.prices)
        crawls.run(Builds)
    beside_plain(crawls, Builds, 1)


def test_a_doubted_page_that_cannot_be_downloaded_keeps_its_item(site, shop, crawls):
    show_ages(shop, crawls)
    spider, aged = reading(posted=posted), site.guard
    crawls.run(spider)
    site.guard = lambda hit: Answer("Down", 500) if hit.path.endswith("7") else aged(hit)
    assert len(crawls.run(spider, RETRY_ENABLED=False).items) == len(shop.prices)


def test_links_that_bypass_the_filter_are_followed_once(site, shop, crawls):
    class Follows(reading(posted=posted)):
        def parse_product(self, response):
            yield from super().parse_product(response)
            yield Request(response.url.replace("/p/", "/seller/"), self.seller, dont_filter=True)

        def seller(self, response):
            yield {"name": response.url}

    site.pages |= {f"/seller/{number}": html("<p>A seller.</p>") for number in shop.prices}
    show_ages(shop, crawls)
    beside_plain(crawls, Follows, 2)


@pytest.mark.parametrize(
    "own",
    [
        lambda spider, _: day_of(spider.settings["FRESHNESS_CLOCK"]),
        lambda spider, _, counter=itertools.count(): next(counter),  # noqa: B008
        lambda *_: uuid.uuid4(),
        lambda _, response: response.meta["freshness_fetched"],
        lambda _, response: "replay" if "stored" in response.flags else "download",
    ],
    ids=["day", "counter", "uuid", "fetched", "flag"],
)
def test_a_field_of_the_run_costs_no_download_and_no_second_call(shop, crawls, own):
    runs = [crawls.run(reading(own=own)) for _ in range(4)]
    assert [run.stats["calls"] for run in runs] == [len(shop.prices)] * 4
    assert not any(run.stat("requests/unstored") for run in runs)


def test_downloads_that_agree_clear_a_field_for_good(shop, crawls):
    """The clock rightly decides a field of a few pages, which the sample mostly lacks."""
    spider = reading(due=lambda s, r: r.url.endswith("0") and day_of(s.settings["FRESHNESS_CLOCK"]))
    runs = beside_plain(crawls, spider, 4)
    assert sum(run.stat("requests/unstored/untrue") for run in runs) == 3
    assert "Replays did not give" not in "".join(run.log for run in runs)


def test_replays_that_fill_scrapys_memory_do_not_wait_for_ever(shop, crawls):
    show_ages(shop, crawls)
    beside_plain(crawls, reading(posted=posted), 2, SCRAPER_SLOT_MAX_ACTIVE_SIZE=3000)


def test_links_are_renewed_before_they_lapse(site, shop, crawls):
    clock = crawls.settings["FRESHNESS_CLOCK"]
    show(
        shop,
        lambda n: f"<img src='/{n}.jpg?Expires={int(clock() + 5 * DAY)}&Signature={uuid.uuid4()}'>",
    )
    spider = reading(image=lambda _, response: response.css("img::attr(src)").get())
    for day in range(6):
        run = crawls.run(spider, FRESHNESS_BUDGET="4/run")
        assert min(int(item["image"].split("=")[1][:10]) for item in run.items) > clock() + 2 * DAY
        assert (run.stat("requests/unstored/lapsing") > 30) == (day == 3)
    assert not crawls.run(spider, FRESHNESS_MODE="full", FRESHNESS_EMIT="changed").items


def test_data_that_comes_without_a_body(site, shop, crawls):
    class ReadsHeaders(ShopSpider):
        def parse_product(self, response):
            yield {"name": response.url, "price": response.headers["Price"].decode()}

    site.guard = lambda hit: (
        hit.path.startswith("/p/") and Answer(headers={"Price": shop.prices[int(hit.path[3:])]})
    )
    assert len(beside_plain(crawls, ReadsHeaders, 3)[-1].fetched("/p/")) < len(shop.prices) / 2
    shop.reprice(*shop.prices)
    (run,) = beside_plain(crawls, ReadsHeaders, 1)
    assert Counter(kind for kind, _ in run.signals)["changed"] == len(shop.prices)


def test_a_blank_page_that_gives_an_empty_item_is_still_a_failure(site, shop, crawls):
    site.guard = lambda hit: hit.path == "/p/3" and Answer("")
    assert crawls.run(ShopSpider).stat("pages/unavailable") == 1
    site.guard = None
    beside_plain(crawls, ShopSpider, 1)


def test_a_304_brings_a_new_next_link(site, crawls):
    class Pages(ShopSpider):
        def parse(self, response):
            yield from response.follow_all(["/api/first"], self.rows)

        def rows(self, response):
            yield from response.json()
            if link := response.headers.get("Link"):
                yield response.follow(link.decode()[1:].partition(">")[0], self.rows)

    def first(hit):
        if "if-none-match" in hit.headers:
            return Answer(status=304, headers=headers)
        return Answer('[{"name": 1}]', headers=headers)

    headers = {"ETag": '"1"'}
    site.pages |= {"/": html("<p>An API.</p>"), "/api/first": first, "/api/more": '[{"name": 2}]'}
    crawls.run(Pages)
    headers["Link"] = '</api/more>; rel="next"'
    revalidated = crawls.run(Pages, FRESHNESS_BUDGET="100%/run")
    replayed = crawls.run(Pages, days=0, FRESHNESS_BUDGET="100%/run")
    assert (revalidated.stat("requests/not_modified"), replayed.paths) == (1, ["/"])
    assert revalidated.data == replayed.data == [{"name": 1}, {"name": 2}]


def test_a_304_that_httpcache_asked_for_is_not_stored(site, shop, crawls):
    site.etags = True
    cache = {
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy",
    }
    crawls.run(ShopSpider, **cache)
    assert crawls.run(ShopSpider, FRESHNESS_MODE="full", **cache).stats["httpcache/revalidate"]
    assert len(beside_plain(crawls, ShopSpider, 1)[0].fetched("/p/")) < len(shop.prices) / 2


def test_runs_that_come_close_together_are_sampled_in_turn(shop, crawls):
    for _ in range(3):
        crawls.run(ShopSpider)
    runs = [crawls.run(ShopSpider, days=40 / DAY) for _ in range(4)]
    assert [bool(run.stat("sample/pages")) for run in runs] == [False, True, False, True]
