"""The add-on in a project on disk, under Scrapy's commands, and in a changed Scrapy."""

import shutil
import sys

import pytest
from scrapy import signals
from scrapy.core.engine import ExecutionEngine
from scrapy.core.scraper import Scraper
from scrapy.settings import default_settings
from scrapy.utils.test import get_crawler

from tests.crawling import QUIET, Running, ShopSpider

ADDONS = {"scrapy_freshness.Addon": 500}
SPIDER = """
from tests.crawling import ShopSpider as _Base
from project import tidy

class Tidy(_Base):
    name = "tidy"

    def parse_product(self, response):
        yield {"name": tidy(response.css("h1::text").get())}
"""


def test_a_package_whose_function_hides_its_module(site, shop, crawls, monkeypatch):
    (package := crawls.folder / "project").mkdir()
    (package / "__init__.py").write_text("from .tidy import tidy\n")
    (package / "tidy.py").write_text("def tidy(text):\n    return text.upper()\n")
    (package / "spiders.py").write_text(SPIDER)
    (crawls.folder / "scrapy.cfg").touch()
    monkeypatch.setattr(sys, "path", [str(crawls.folder), *sys.path])
    settings = {"ADDONS": ADDONS, "SPIDER_MODULES": ["project.spiders"], "TEST_SITE": site.url("")}
    for _ in range(2):
        run = crawls.command("crawl", "tidy", "-O", "out.jl", **settings)
        assert run.exit_code == 0, run.log
        assert (crawls.folder / "out.jl").read_text().count("PRODUCT") == 20
    assert not run.fetched("/p/")


def test_the_settings_command_opens_no_store(crawls):
    run = crawls.command("settings", "--get", "BOT_NAME", ADDONS=ADDONS, BOT_NAME="shopbot")
    assert (run.exit_code, run.log.splitlines()[-1]) == (0, "shopbot"), run.log
    assert not (crawls.folder / "store").exists()


def test_a_projects_own_tests_can_build_a_crawler(crawls):
    def build(_):
        settings = {**QUIET, **crawls.settings, "ADDONS": ADDONS, "TWISTED_REACTOR": None}
        import twisted.internet.reactor  # noqa: F401

        print(get_crawler(ShopSpider, settings).settings["SCHEDULER"].__name__)

    run = Running(crawls, build).wait()
    assert (run.exit_code, run.log.splitlines()[-1]) == (0, "FreshnessScheduler"), run.log
    assert not (crawls.folder / "store").exists()


class DotScrapyPersistence:
    """As on Scrapy Cloud: an extension fetches the folder, and saves it when the engine stops."""

    @classmethod
    def from_crawler(cls, crawler):
        shutil.copytree("bucket", ".scrapy", dirs_exist_ok=True)
        crawler.signals.connect(cls.save, signals.engine_stopped)
        return cls()

    @staticmethod
    def save():
        shutil.rmtree("bucket")
        shutil.copytree(".scrapy", "bucket")


class HubstorageSpiderMiddleware:
    """As on Scrapy Cloud: next to the engine, it gives each request the number of its parent."""

    def __init__(self):
        self.number = id(self)

    async def process_spider_output(self, response, result):
        self.number += 1
        async for output in result:
            if hasattr(output, "meta"):
                output.meta["_hsparent"] = self.number
            yield output


@pytest.mark.parametrize("emit", ["all", "changed"])
def test_scrapy_cloud(shop, crawls, emit):
    (crawls.folder / "bucket").mkdir()
    (crawls.folder / "scrapy.cfg").touch()
    base = {**default_settings.SPIDER_MIDDLEWARES_BASE, HubstorageSpiderMiddleware: -1}
    crawls.settings |= {"FRESHNESS_STORE": None, "FRESHNESS_EMIT": emit}
    crawls.settings |= {"EXTENSIONS": {DotScrapyPersistence: 0}, "SPIDER_MIDDLEWARES_BASE": base}
    first = crawls.run(ShopSpider)
    for _ in range(2):
        shutil.rmtree(crawls.folder / ".scrapy")
        job = crawls.run(ShopSpider, FRESHNESS_BUDGET="5/run")
        assert job.data == (first.data if emit == "all" else []), job.log
        assert (len(first.paths), len(job.paths)) == (23, 6)
        assert not job.stat("pages/changed")


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (ExecutionEngine, "_handle_downloader_output"),
        (Scraper, "handle_spider_output_async"),
        (Scraper, "start_itemproc_async"),
        (Scraper, "close_spider_async"),
    ],
)
def test_a_missing_part_of_scrapy_stops_the_crawl(shop, crawls, monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    run = crawls.run(ShopSpider, errors=True)
    assert (run.exit_code, run.paths) == (1, []), run.log
    assert f"has no {owner.__name__}.{name}, which scrapy-freshness needs" in run.log
    assert not (crawls.folder / "store").exists()
