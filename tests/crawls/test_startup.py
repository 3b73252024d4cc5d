"""What stops a crawl before its first request, and which pages a run shares with others."""

import os
import re
import socket
import sqlite3
import textwrap

import pytest
from scrapy.core.scheduler import Scheduler

from scrapy_freshness.scheduler import FreshnessScheduler
from scrapy_freshness.stores import namespaces
from tests.crawling import ShopSpider


class OwnScheduler(Scheduler):
    pass


class DerivedScheduler(FreshnessScheduler):
    pass


class LaterAddon:
    def update_settings(self, settings):
        settings.set("SCHEDULER", OwnScheduler, "addon")


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"FRESHNESS_BUDGET": "500"}, "FRESHNESS_BUDGET = '500' cannot be used: write it like \""),
        ({"FRESHNESS_BUGDET": "5/run"}, "Did you mean FRESHNESS_BUDGET?"),
        ({"FRESHNESS_IGNORE_SELECTORS": "div[["}, "FRESHNESS_IGNORE_SELECTORS"),
        ({"FRESHNESS_STORE": f"redis://:s3cret@127.0.0.1:{closed_port()}"}, "127.0.0.1"),
        ({"SCHEDULER": OwnScheduler}, "OwnScheduler, but scrapy-freshness needs its own"),
        ({"ADDONS": {"scrapy_freshness.Addon": 1, LaterAddon: 2}}, "OwnScheduler"),
        (
            {"FRESHNESS_MODE": "continuous", "FEEDS": {"ftp://127.0.0.1/a": {"format": "jl"}}},
            "batch_item_count",
        ),
        (
            {
                "FRESHNESS_MODE": "continuous",
                "FEEDS": {os.devnull: {"format": "jl", "mode": "create"}},
            },
            "Scrapy would write nothing",
        ),
    ],
)
def test_bad_input_stops_the_crawl(shop, crawls, settings, message):
    run = crawls.run(ShopSpider, errors=True, **settings)
    assert (run.exit_code, run.paths) == (1, [])
    assert message in run.log.partition("Traceback")[0]
    assert "s3cret" not in run.log


def test_a_store_of_a_newer_format_stops_the_crawl(shop, crawls):
    crawls.run(ShopSpider)
    for path in crawls.folder.glob("store/**/*.sqlite*"):
        if not path.name.endswith(("-wal", "-shm", ".lock")):
            database = sqlite3.connect(path)
            database.execute("PRAGMA user_version = 99")
            database.close()
    run = crawls.run(ShopSpider, errors=True)
    assert (run.exit_code, run.paths) == (1, [])
    assert "format 99" in run.log


@pytest.mark.parametrize("scheduler", [Scheduler, DerivedScheduler])
def test_schedulers_that_do_not_conflict(shop, crawls, scheduler):
    assert crawls.run(ShopSpider, SCHEDULER=scheduler).stat("pages/new") == 23


def test_the_add_on_can_be_turned_off(shop, crawls):
    assert len(crawls.run(ShopSpider, FRESHNESS_ENABLED="False").items) == 20
    assert not (crawls.folder / "store").exists()


def test_spider_arguments_choose_the_namespace(shop, crawls):
    class Forgetful(ShopSpider):
        def __init__(self, **arguments):
            pass

    arguments = [{"q": "a", "_job": "1"}, {"q": "a", "_job": "2"}, {"q": "b"}]
    runs = [crawls.run(Forgetful, arguments=each) for each in arguments]
    assert [run.stat("pages/new") for run in runs] == [23, 0, 23]
    assert ["arguments are new" in run.log for run in runs] == [False, False, True]
    assert len(namespaces(crawls.settings["FRESHNESS_STORE"])) == 2


@pytest.mark.parametrize("command", ["fetch", "parse", "shell", "check"])
def test_debugging_commands_leave_the_store_alone(site, shop, crawls, monkeypatch, command):
    (crawls.folder / "scrapy.cfg").write_text("")
    (crawls.folder / "debugged.py").write_text(
        textwrap.dedent(f'''
            import scrapy

            class Debugged(scrapy.Spider):
                name = "debugged"
                allowed_domains = ["127.0.0.1"]

                def parse(self, response):
                    """
                    @url {site.url("/p/1")}
                    @returns items 1 1
                    """
                    yield {{"url": response.url}}
        ''')
    )
    monkeypatch.syspath_prepend(crawls.folder)
    url = site.url("/p/1")
    arguments = {"parse": [url, "--spider=debugged"], "shell": [url, "-c", "response"], "check": []}
    run = crawls.command(
        command,
        *arguments.get(command, [url]),
        ADDONS={"scrapy_freshness.Addon": 500},
        SPIDER_MODULES=["debugged"],
    )
    assert (run.exit_code, run.paths) == (0, ["/p/1"]), run.log
    assert not (crawls.folder / "store").exists()


def test_the_summary(shop, crawls):
    class Posting(ShopSpider):
        def parse(self, response):
            yield response.follow("/p/0", self.parse_product, method="POST")
            yield from super().parse(response)

    crawls.run(Posting)
    shop.reprice(*shop.prices)
    log = crawls.run(Posting, FRESHNESS_BUDGET="100%/run").log
    assert "Fetched 23 pages (22 revisited, 1 in the entry chain) and replayed 0." in log
    assert "20 changed" in log
    assert "Items: 21 changed." in log
    assert "not GET: 1" in log
    assert "-s FRESHNESS_MODE=full" in log


def test_the_summary_ends_with_advice(shop, crawls):
    class Forcing(ShopSpider):
        def parse_list(self, response):
            for request in super().parse_list(response):
                yield request.replace(meta={"freshness_force": True})

    def last_line(**options):
        summary = crawls.run(Forcing, **options).log.rpartition("INFO: Fetched ")[2]
        return re.split(r"\n\d{4}-\d\d-\d\d ", summary)[0].splitlines()[-1]

    assert last_line().startswith("A first run downloads every page.")
    assert "of the 23 that were made: 20 forced. Take freshness_force off" in last_line()
    assert last_line(arguments={"q": "a"}).startswith("These spider arguments are new")
