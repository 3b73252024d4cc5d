"""No credential reaches the store, or the add-on's logs and stats."""

import gzip
from contextlib import closing
from hashlib import sha1
from typing import get_args

import pytest
from scrapy import Request

from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.stores import namespaces, open_store
from scrapy_freshness.stores.protocol import Part
from tests.crawling import ShopSpider
from tests.website import Answer, html

SECRET = "zq8Xw3Lm9Vb2Nc7Rt5Ky"
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
CHECKS = 3  # downloads that may be spent on a replay whose items differ
GZIP = {"Content-Encoding": "gzip"}
NOTHING = {"FRESHNESS_BUDGET": "0/run"}


def with_password(url):
    return url.replace("//", f"//ann:{SECRET}@")


WAYS = {
    "cookie": lambda url: {"url": url, "cookies": {"session": SECRET}},
    "authorization": lambda url: {"url": url, "headers": {"Authorization": f"Bearer {SECRET}"}},
    "api key": lambda url: {"url": url, "headers": {"X-Api-Key": SECRET}},
    "url password": lambda url: {"url": with_password(url)},
    "url key": lambda url: {"url": f"{url}?api_key={SECRET}"},
    "signature": lambda url: {"url": f"{url}?X-Amz-Signature={SECRET}"},
    "proxy": lambda url: {"url": url, "meta": {"proxy": with_password(url)}},
    "meta": lambda url: {"url": url, "meta": {"auth": {"token": SECRET}}},
    "cb_kwargs": lambda url: {"url": url, "cb_kwargs": {"access_token": SECRET}},
    "body": lambda url: {
        "url": url,
        "method": "POST",
        "body": f"password={SECRET}",
        "meta": {"freshness_track": True},
    },
}


def everything_stored(location):
    (namespace,) = namespaces(location)
    with closing(open_store(location, namespace)) as store:
        parts = [data for part in get_args(Part) for batch in store.scan(part) for _, data in batch]
        tables = [f"{n}".encode() + data for t in store.tables() for n, data in store.entries(t)]
        unpack = ResponseArchive(store).unpack
        pages = [unpack(data) for batch in store.scan("response") for _, data in batch if data]
    return b"".join([namespace.encode(), *parts, *tables, repr(pages).encode()])


def assert_no_leak(crawls, runs):
    assert SECRET.encode() not in everything_stored(crawls.settings["FRESHNESS_STORE"])
    for run in runs:
        ours = [line for line in run.log.splitlines() if "[scrapy_freshness" in line]
        assert ours
        assert SECRET not in "".join(ours) + repr(run.stats)


def test_credentials_in_requests(site, shop, crawls):
    class Leaky(ShopSpider):
        def parse(self, response):
            for number, way in enumerate(WAYS.values()):
                yield Request(**way(f"{self.base}/p/{number}"), callback=self.parse_product)

        def parse_product(self, response, **kwargs):
            yield {"url": response.url}
            yield response.follow(self.base + "/p/19", self.parse_last)

        def parse_last(self, response):
            yield {"name": response.css("h1::text").get()}

    crawls.settings |= {"LOG_LEVEL": "DEBUG", "RETRY_ENABLED": False, "HTTPPROXY_ENABLED": True}
    runs = [crawls.run(Leaky, errors=True, FRESHNESS_BUDGET="100%/run")]
    site.guard = lambda hit: Answer("Oops", 500) if "/p/" in hit.path else None
    runs += [crawls.run(Leaky, errors=True, FRESHNESS_BUDGET="100%/run") for _ in range(3)]
    assert "times in a row" in runs[-1].log
    assert_no_leak(crawls, runs)


@pytest.mark.parametrize("source", ["argument", "cookie jar"])
def test_a_credential_under_an_innocent_name(site, shop, crawls, source):
    class Echoing(ShopSpider):
        def parse_list(self, response):
            for path in response.css("a.p::attr(href)").getall():
                yield response.follow(f"{path}?s={SECRET}", self.parse_product)

        def parse_product(self, response):
            yield {"url": response.url}

    arguments = {"api_key": SECRET} if source == "argument" else {}
    if source == "cookie jar":
        site.pages["/"] = Answer(site.pages["/"], headers={"Set-Cookie": f"sid={SECRET}"})
    runs = [crawls.run(Echoing, arguments=arguments) for _ in range(2)]
    assert runs[1].data == runs[0].data
    assert_no_leak(crawls, runs)


class Issuer:
    """Gives a new token whenever the home page is asked for, and shows it on some pages."""

    def __init__(self, site, crawls):
        self._site, self._crawls, self.tokens = site, crawls, []
        self.shown, self.template = "/p/", "<meta name='t' content='{}'>"
        self.cookie, site.guard = "", self

    def __call__(self, hit):
        headers = {}
        if hit.path == "/":
            self.tokens.append(sha1(bytes(len(self.tokens))).hexdigest())
            headers = {"Set-Cookie": f"{self.cookie}={self.tokens[-1]}"} if self.cookie else {}
        if hit.path.startswith("/stock"):
            return Answer(html("<p>Plenty.</p>"), 200 if self.tokens[-1] in repr(hit) else 401)
        if not isinstance(page := self._site.pages.get(hit.path), str):
            return None
        extra = self.template.format(self.tokens[-1]) * hit.path.startswith(self.shown)
        return Answer(gzip.compress((page + extra).encode()), 200, headers | GZIP)

    @property
    def stored(self):
        everything = everything_stored(self._crawls.settings["FRESHNESS_STORE"])
        return [token for token in self.tokens if token.encode() in everything]


@pytest.fixture
def issuer(site, shop, crawls):
    return Issuer(site, crawls)


def token_in(response):
    return response.css("meta::attr(content)").get()


class Reader(ShopSpider):
    def parse_product(self, response):
        yield {"name": response.css("h1::text").get(), "token": token_in(response)}


def test_a_page_that_repeats_a_secret_is_replayed_with_this_runs(issuer, crawls):
    issuer.cookie = "csrftoken"
    crawls.run(Reader)
    run = crawls.run(Reader, **NOTHING)
    assert [item["token"] for item in run.items] == [issuer.tokens[1]] * 20
    assert (len(run.fetched("/p/")) <= CHECKS, issuer.stored) == (True, [])


@pytest.mark.parametrize("budget", ["0/run", "100%/run"])
def test_it_is_downloaded_if_the_run_has_no_value_for_its_item(site, issuer, crawls, budget):
    def with_etag(hit):
        answer = issuer(hit)
        if answer and hit.path.startswith("/p/"):
            answer.headers["ETag"] = '"1"'
        return Answer(status=304) if "if-none-match" in hit.headers else answer

    issuer.cookie, site.guard = "csrftoken", with_etag
    crawls.run(Reader)
    issuer.cookie = ""
    run = crawls.run(Reader, FRESHNESS_BUDGET=budget)
    assert [item["token"] for item in run.items] == [issuer.tokens[1]] * 20


def test_no_cookie_jar_gets_the_token_of_another(site, shop, crawls):
    class TwoJars(Reader):
        async def start(self):
            for jar in 0, 1:
                yield Request(f"{self.base}/list/{jar}", self.parse_list, meta={"cookiejar": jar})

        def parse_list(self, response):
            for request in super().parse_list(response):
                yield request.replace(meta={"cookiejar": response.meta["cookiejar"]})

    def guard(hit):
        token = hit.headers.get("cookie", "")[4:] or f"{SECRET}{len(issued)}x{hit.path[-1]}"
        page = site.pages.get(hit.path, "") + f"<meta content='{token}'>"
        issued.append(token)
        return Answer(
            page, headers={"Set-Cookie": f"sid={token}; Path=/"} if "list" in hit.path else {}
        )

    issued, site.guard = [], guard
    crawls.run(TwoJars)
    issued[:] = [""] * 100
    run = crawls.run(TwoJars, **NOTHING)
    assert (len(run.items), len(run.fetched("/p/")) <= CHECKS) == (20, True)
    for item in run.items:
        assert item["token"] in issued
        assert int(item["token"][-1]) == int(item["name"][8:]) % 2


@pytest.mark.parametrize("cookie", ["", "sid"])
def test_csrf_tokens_are_left_alone_only_without_a_credential(issuer, crawls, cookie):
    issuer.cookie, issuer.template = cookie, f"<meta name='csrf-token' content='{SECRET}'>"
    crawls.run(ShopSpider)
    is_stored = SECRET.encode() in everything_stored(crawls.settings["FRESHNESS_STORE"])
    assert is_stored == (not cookie)


def test_a_link_never_sends_a_stand_in(issuer, crawls):
    class Asks(ShopSpider):
        def parse_product(self, response):
            if response.url.endswith("/p/3"):
                yield response.follow(f"/stock?t={token_in(response)}", super().parse_product)

    issuer.shown, issuer.template = "/p/3", "<meta name='access_token' content='{}'>"
    crawls.run(ShopSpider)
    run = crawls.run(Asks, **NOTHING)
    assert sorted(run.paths) == ["/", "/p/3", f"/stock?t={issuer.tokens[1]}"]
    assert issuer.stored == []


def test_no_item_of_new_code_has_a_stand_in(issuer, crawls):
    issuer.shown, issuer.template = "/p/3", "<meta name='access_token' content='{}'>"
    crawls.run(ShopSpider)
    run = crawls.run(Reader, **NOTHING)
    assert [item["token"] for item in run.items if item["token"]] == [issuer.tokens[1]]


class AsksLast(ShopSpider):
    """Sends the token of the first page that has one, after forty other pages."""

    custom_settings = {"CONCURRENT_REQUESTS": 1}
    token, seen = None, 0

    def parse(self, response):
        yield response.follow("/p/0", self.parse_product, priority=1)
        yield from (response.follow(f"/p/{n}", self.parse_product) for n in range(1, 41))

    def parse_product(self, response):
        yield from super().parse_product(response)
        self.token, self.seen = self.token or token_in(response), self.seen + 1
        if self.seen == 41:
            yield self.ask(response).replace(callback=self.parse_stock)

    def ask(self, response):
        headers = {"Authorization": f"Bearer {self.token}"}
        return response.follow("/stock", headers=headers, meta={"freshness_track": False})

    def parse_stock(self, response):
        yield {"stock": True}


class AsksByCookie(AsksLast):
    def ask(self, response):
        return response.follow("/stock", cookies={"auth": self.token}, meta={"freshness_force": 1})


@pytest.fixture
def larger(shop):
    shop.prices |= dict.fromkeys(range(20, 41), 100)
    shop.publish()


@pytest.mark.usefixtures("larger")
@pytest.mark.parametrize(
    ("spider", "name"), [(AsksLast, "t"), (AsksLast, "access_token"), (AsksByCookie, "t")]
)
def test_a_page_whose_token_is_sent_much_later_is_downloaded(issuer, crawls, spider, name):
    issuer.shown, issuer.template = "/p/0", f"<meta name='{name}' content='{{}}'>"
    first = crawls.run(spider)
    assert ({"stock": True} in first.items, issuer.stored) == (True, [])
    for _ in range(2):
        run = crawls.run(spider, **NOTHING)
        assert (run.paths, run.data, issuer.stored) == (["/", "/p/0", "/stock"], first.data, [])


@pytest.mark.usefixtures("larger")
def test_a_page_is_replayed_again_once_its_token_is_no_longer_sent(issuer, crawls):
    class AsksNothing(AsksLast):
        seen = 100

    issuer.shown = "/p/0"
    crawls.run(AsksLast)
    runs = [crawls.run(AsksNothing, **NOTHING) for _ in range(3)]
    assert [run.fetched("/p/") for run in runs] == [["/p/0"], ["/p/0"], []]


@pytest.mark.usefixtures("larger")
@pytest.mark.parametrize("way", ["link", "follow-up"])
def test_pages_stored_before_their_token_was_known_are_erased_and_masked(issuer, crawls, way):
    class Posts(AsksLast):
        def ask(self, response):
            return response.follow("/stock", method="POST", body=f"csrf={token_in(response)}")

    spider = AsksLast if way == "link" else Posts
    issuer.template = "<meta name='csrf-token' content='{}'>"
    first = crawls.run(spider)
    assert issuer.stored == []
    runs = [crawls.run(spider, **NOTHING) for _ in range(3)]
    assert ([run.data for run in runs], issuer.stored) == ([first.data] * 3, [])
    assert len(runs[-1].fetched("/p/")) <= 2


def test_credentials_in_responses_are_not_stored_and_bar_no_replay(site, shop, crawls):
    class AlsoWhole(ShopSpider):
        def parse_product(self, response):
            yield from super().parse_product(response)
            yield from ({"jwt": text} for text in response.css("#jwt::text").getall())

    pages = site.pages
    pages["/p/1"] = Answer(pages["/p/1"], headers={"Authorization": f"Bearer {SECRET}1"})
    pages["/p/2"] = Answer(pages["/p/2"] + f"{SECRET}2", headers={"X-Auth-Token": f"{SECRET}2"})
    pages["/p/3"] += f'<script>start({{"refresh_token": "{SECRET}3"}}, "{JWT}")</script>'
    pages["/p/4"] += f'<p id="jwt">{JWT}4</p>'
    first, run = crawls.run(AlsoWhole), crawls.run(AlsoWhole, **NOTHING)
    assert (run.paths, run.data) == (["/", "/p/4"], first.data)
    assert_no_leak(crawls, [first, run])
    assert JWT.encode() not in everything_stored(crawls.settings["FRESHNESS_STORE"])


def test_a_token_is_not_quoted_as_a_change(site, shop, crawls):
    site.pages["/list/0"] = Answer('{"user": "ann"}', headers={"Content-Type": "application/json"})

    class Quiet(ShopSpider):
        def parse_list(self, response): ...

    first = crawls.run(Quiet)
    site.pages["/list/0"].body = f'{{"user": "bob", "access_token": "{SECRET}"}}'
    assert_no_leak(crawls, [first, crawls.run(Quiet, FRESHNESS_MODE="full")])
    assert b"bob" in everything_stored(crawls.settings["FRESHNESS_STORE"])


def test_a_password_that_is_a_word_of_the_page_is_not_replaced(shop, crawls):
    crawls.settings["DEFAULT_REQUEST_HEADERS"] = {"X-Password": "fine"}
    first, run = crawls.run(ShopSpider), crawls.run(ShopSpider, **NOTHING)
    assert (run.stat("requests/unstored/secret"), run.data) == (20, first.data)
