import importlib
import sys
import zipfile

import pytest
from scrapy import Spider
from scrapy.linkextractors import LinkExtractor
from scrapy.settings import Settings
from scrapy.spiders import CrawlSpider, Rule

from scrapy_freshness.capture import code_digest

PROJECT = {
    "__init__.py": "",
    "settings.py": "DELAY = 1",
    "items.py": "class Product(dict):\n    unit = 'kg'\nclass Unused:\n    size = 1",
    "text.py": "SEPARATOR = ','\ndef split(text):\n    return text.split(SEPARATOR)\nSPARE = 1",
    "late.py": "def tidy(text):\n    return text.strip()",
    "starred.py": "LIMIT = 10",
    "middlewares.py": "class Stamp:\n    mark = 'x'",
    "base.py": "import scrapy\nclass Base(scrapy.Spider):\n    currency = 'EUR'",
    "spiders.py": '''
from html import unescape as clean
from . import settings, text
from .base import Base
from .starred import *
from store.items import Product

SELECTORS = {"name": "h1"}
SELECTORS["price"] = ".price"
START = "https://shop.test/"

class Shop(Base):
    """The shop."""
    name = "shop"
    start_urls = [START]
    custom_settings = {"RETRY_TIMES": 2}
    seen = []

    def parse(self, response):
        from store.late import tidy  # late
        yield Product(a=tidy(text.split(clean(SELECTORS))), b=LIMIT, c=settings.DELAY)

class Other(Base):
    name = "other"
''',
}
SETTINGS = Settings({"SPIDER_MIDDLEWARES": {"store.middlewares.Stamp": 1}})


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """Write the project with one edit, over the last one, and import its spider anew."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload():
        for name in [name for name in sys.modules if name.partition(".")[0] == "store"]:
            del sys.modules[name]

    def write(old="", new="", *, egg=None):
        assert any(old in text for text in PROJECT.values())
        files = {f"store/{name}": text.replace(old, new) for name, text in PROJECT.items()}
        if egg:
            (tmp_path / "site-packages").mkdir(exist_ok=True)
            with zipfile.ZipFile(root := tmp_path / "site-packages" / egg, "w") as archive:
                for name, text in files.items():
                    archive.writestr(name, text)
        else:
            ((root := tmp_path) / "store").mkdir(exist_ok=True)
            for name, text in files.items():
                (root / name).write_text(text)
        unload()
        monkeypatch.syspath_prepend(root)
        return importlib.import_module("store.spiders").Shop()

    yield write
    unload()


@pytest.mark.parametrize(
    "edit",
    [
        ("a=tidy", "z=tidy"),
        ('"h1"', '"h2"'),
        (".price", ".cost"),
        ("'kg'", "'lb'"),
        ("','", "';'"),
        ("strip", "lower"),
        ("EUR", "USD"),
        ("LIMIT = 10", "LIMIT = 20"),
        ("'x'", "'y'"),
        ("import unescape", "import escape"),
    ],
    ids=str,
)
def test_an_edit_that_shapes_the_output_counts(deploy, edit):
    assert code_digest(deploy(), SETTINGS) != code_digest(deploy(*edit), SETTINGS)


@pytest.mark.parametrize(
    "edit",
    [
        ("# late", "# early\n\n"),
        ("The shop.", "A shop."),
        ("(self, response):", "(\n self, response: object,\n):\n        'Parse.'"),
        ('"h1"', "'h1'"),
        ('"other"', '"another"'),
        ("shop.test", "store.test"),
        ("RETRY_TIMES", "DOWNLOAD_DELAY"),
        ("DELAY = 1", "DELAY = 2"),
        ("size = 1", "size = 2"),
        ("SPARE = 1", "SPARE = 2"),
    ],
    ids=str,
)
def test_any_other_edit_does_not(deploy, edit):
    assert code_digest(deploy(), SETTINGS) == code_digest(deploy(*edit), SETTINGS)


def test_running_the_spider_changes_nothing_and_reading_it_imports_nothing(deploy):
    spider = deploy()
    before = code_digest(spider, SETTINGS)
    assert "store.late" not in sys.modules
    spider.seen.append(1)
    importlib.import_module("store.late")
    assert code_digest(spider, SETTINGS) == before


def test_code_that_is_deeper_than_the_stack(deploy):
    first, second = (
        code_digest(deploy("LIMIT = 10", f"LIMIT = {start}" + " + 1" * 1200), SETTINGS)
        for start in (1, 2)
    )
    assert first != second


def test_an_egg_is_read_like_a_folder(deploy):
    plain = code_digest(deploy(), SETTINGS)
    assert code_digest(deploy(egg="1.egg"), SETTINGS) == plain
    assert code_digest(deploy("strip", "lower", egg="2.egg"), SETTINGS) != plain


def test_limits_set_at_run_time_count():
    class Site(CrawlSpider):
        name = "site"

    def digest(allow="/p/", domains=("a.test", "b.test"), **settings):
        spider = Site(rules=[Rule(LinkExtractor(allow=allow))], allowed_domains=list(domains))
        return code_digest(spider, Settings(settings))

    assert digest() == digest(domains=("b.test", "a.test"), DOWNLOAD_DELAY=3)
    assert len({digest(), digest("/c/"), digest(domains=["a.test"]), digest(DEPTH_LIMIT=2)}) == 4


def with_closure(selector):
    class Made(Spider):
        def parse(self, response):
            return response.css(selector)

    return Made


def with_attribute(selector):
    return type("Made", (Spider,), {"selector": selector, "start_urls": (str(object()),)})


def without_source(selector):
    namespace = {"__name__": "typed_in", "Spider": Spider}
    exec(f"class Made(Spider):\n def parse(self, r): return r.css({selector!r})", namespace)
    return namespace["Made"]


def with_a_base_without_source(selector):
    return type("Made", (Spider,), {"parse": without_source(selector).parse})


@pytest.mark.parametrize(
    "factory", [with_closure, with_attribute, without_source, with_a_base_without_source]
)
def test_classes_from_a_factory(factory):
    first, again, other = (
        code_digest(factory(selector)("made"), Settings()) for selector in ("h1", "h1", "h2")
    )
    assert first == again != other
