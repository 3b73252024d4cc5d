"""With the real scrapy-playwright, and Chromium."""

import pytest
from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider

from tests.compat.modes import NO_PAGE
from tests.compat.plugins import plugin
from tests.compat.zyte import KEY
from tests.crawling import Loopback
from tests.servers import program
from tests.website import Answer, html

PageMethod = plugin("scrapy_playwright.page").PageMethod
HANDLER = plugin("scrapy_playwright.handler").ScrapyPlaywrightDownloadHandler
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PRODUCTS = [f"/p/{number}" for number in range(4)]


@pytest.fixture(autouse=True)
def browser(crawls):
    crawls.settings |= {
        "DOWNLOAD_HANDLERS": {"http": HANDLER, "ftp": None, "s3": None},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": program("chromium"), "args": OFFLINE},
        "FRESHNESS_FIND_HINTS": False,
    }


def links(paths):
    return "".join(f'<a href="{path}">{path}</a> ' for path in paths)


def publish(site, script=""):
    """A front page and its products, whose prices are in the currency that a cookie names."""

    def product(hit):
        currency = "EUR" if "region=de" in hit.headers.get("cookie", "") else "USD"
        price = f'<p>Price: <b class="price">10{hit.path[-1]} {currency}</b></p>'
        return html(f"{price}<script>{script}</script>", f"Product {hit.path[-1]}")

    site.pages |= dict.fromkeys(PRODUCTS, product)
    site.pages["/"] = html(links(PRODUCTS), "Shop")


class Rendering(Loopback):
    """The front page needs no browser."""

    def render(self, path, callback, **meta):
        return Request(self.base + path, callback, meta={"playwright": True, **meta})

    def parse(self, response):
        return self.products()

    def products(self):
        return [self.render(path, self.parse_product) for path in PRODUCTS]

    def parse_product(self, response):
        yield {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}


class Evaluating(Rendering):
    def products(self):
        for path in PRODUCTS:
            methods = [PageMethod("evaluate", "window.stock")]
            yield self.render(path, self.parse_product, playwright_page_methods=methods)

    def parse_product(self, response):
        yield {"url": response.url, "stock": response.meta["playwright_page_methods"][0].result}


class Listening(Rendering):
    stocks = {}

    def products(self):
        meta = {"playwright_page_event_handlers": {"console": "on_console"}}
        return [self.render(path, self.parse_product, **meta) for path in PRODUCTS]

    def on_console(self, message):
        if message.type == "log":
            self.stocks[message.page.url] = int(message.text)

    def parse_product(self, response):
        yield {"url": response.url, "stock": self.stocks.get(response.url)}


@pytest.mark.parametrize("spider", [Evaluating, Listening])
def test_what_only_the_browser_leaves_is_not_lost(site, crawls, spider):
    publish(site, "console.log(window.stock = 7 * location.pathname.slice(3) + 1)")
    plain = crawls.plain(spider)
    assert sorted(item["stock"] for item in plain.items) == [1, 8, 15, 22]
    assert crawls.run(spider).data == plain.data
    assert crawls.run(spider).data == plain.data


class Regional(Rendering):
    """The page that picks the region leads to the products."""

    def parse(self, response):
        # The other pages end after the cookie is set, and before this one does.
        methods = [PageMethod("wait_for_timeout", 500)]
        yield self.render("/region", self.parse_region, playwright_page_methods=methods)
        yield from (self.render(f"/about/{n}", self.parse_product) for n in range(2))

    def parse_region(self, response):
        return self.products()


class RegionalWhenIdle(Regional):
    """It leads nowhere, and the products follow when it is through."""

    async def start(self):
        self.crawler.signals.connect(self.on_idle, signals.spider_idle)
        yield Request(self.base + "/")

    def parse_region(self, response):
        pass

    def on_idle(self):
        self.crawler.signals.disconnect(self.on_idle, signals.spider_idle)
        for request in self.products():
            self.crawler.engine.crawl(request)
        raise DontCloseSpider


def behind_zyte_and_on_a_thread(site):
    """The handler is scrapy-zyte-api's fallback, and has a loop of its own as on Windows."""
    front = plugin("scrapy_zyte_api.handler").ScrapyZyteAPIHTTPDownloadHandler
    return {
        "DOWNLOAD_HANDLERS": {"http": front, "ftp": None, "s3": None},
        "ZYTE_API_FALLBACK_HTTP_HANDLER": HANDLER,
        "ZYTE_API_KEY": KEY,
        "ZYTE_API_URL": site.url("/"),
        "_PLAYWRIGHT_THREADED_LOOP": True,
    }


@pytest.mark.parametrize(
    ("spider", "script", "setup"),
    [
        (Regional, "document.cookie = 'region=de'", None),
        (RegionalWhenIdle, "fetch('/choose')", behind_zyte_and_on_a_thread),
    ],
    ids=["by a script", "by a script's request"],
)
def test_the_page_that_sets_a_cookie_comes_first_in_every_run(site, crawls, spider, script, setup):
    crawls.settings |= setup(site) if setup else {}
    publish(site)
    site.pages |= {f"/about/{n}": html("<p>Since 1921.</p>", f"About {n}") for n in range(2)}
    site.pages["/region"] = html(f"<p>You shop in Germany.</p><script>{script}</script>")
    site.pages["/choose"] = Answer("Done", headers={"Set-Cookie": "region=de; HttpOnly"})
    plain = crawls.plain(spider)
    assert sum("EUR" in (item["price"] or "") for item in plain.items) == len(PRODUCTS)
    assert crawls.run(spider).data == plain.data
    assert "/region" in crawls.run(spider, **NO_PAGE).paths
    assert crawls.command("freshness", "refetch", "*/p/0").exit_code == 0
    run = crawls.run(spider, **NO_PAGE)
    assert (run.data, run.fetched("/p/")) == (plain.data, ["/p/0"])


def test_cookies_that_every_page_sets_leave_the_savings(site, crawls):
    analytics = """
        if (!document.cookie.includes('visitor=')) document.cookie = `visitor=${Math.random()}`;
        document.cookie = `last_view=${Math.random()}`;
        document.cookie = `seen_${location.pathname.slice(3)}=1`;
    """
    publish(site, analytics)
    first, run = crawls.run(Rendering), crawls.run(Rendering, **NO_PAGE)
    assert run.data == first.data == crawls.plain(Rendering).data
    assert len(run.fetched("/p/")) <= 2
