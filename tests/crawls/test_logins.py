"""Logins, tokens and POST requests."""

import json
from urllib.parse import parse_qs

import pytest
from scrapy import Request

from tests.crawling import Loopback, ShopSpider
from tests.crawls.checks import assert_catches_up, assert_works_unchanged
from tests.crawls.test_secrets import CHECKS, everything_stored
from tests.website import Answer, Shop, html, redirect

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
LOGIN_PAGE = html(
    '<form method="post"><input name="user"><input type="password" name="password">'
    "<button>Sign in</button></form>",
    "Sign in",
)


class Members:
    """Guards the shop: /welcome links to /login, whose POST leads to /confirm, which lets in."""

    def __init__(self, site):
        self.sessions, self.password = 0, "hunter2-hunter2"
        self.pages_a_session, self.refusal = 1000, redirect("/login")
        self._left = 0
        site.guard = self

    def __call__(self, hit):
        cookie = hit.headers.get("cookie", "")
        if hit.path == "/welcome":
            return html('<p>Members only.</p><a href="/login">Sign in</a>')
        if hit.path == "/login" and hit.method == "GET":
            return LOGIN_PAGE
        if hit.path == "/login":
            if parse_qs(hit.body.decode())["password"] != [self.password]:
                return LOGIN_PAGE
            self.sessions += 1
            page = html('<p>One more step.</p><a href="/confirm">Confirm</a>')
            return Answer(page, headers={"Set-Cookie": f"half={self.sessions}"})
        if hit.path == "/confirm" and f"half={self.sessions}" in cookie:
            self._left = self.pages_a_session
            page = html('<p>You are in.</p><a href="/">Go on</a>')
            return Answer(page, headers={"Set-Cookie": f"session={self.sessions}"})
        self._left -= 1
        return None if f"session={self.sessions}" in cookie and self._left >= 0 else self.refusal


class Member(ShopSpider):
    paths = ["/welcome"]

    def parse(self, response):
        yield response.follow("/login", self.log_in)

    def log_in(self, response):
        body = "user=ann&password=hunter2-hunter2"
        yield Request(response.url, self.confirm, "POST", FORM, body)

    def confirm(self, response):
        yield from response.follow_all(css="main a", callback=self.enter)

    def enter(self, response):
        yield from response.follow_all(css="main a", callback=super().parse)

    def parse_product(self, response):
        if response.css(".price"):
            yield from super().parse_product(response)


class StorableMember(Member):
    def enter(self, response):
        yield from response.follow_all(css="main a", callback=self.parse_home)

    def parse_home(self, response):
        yield from ShopSpider.parse(self, response)


@pytest.fixture
def members(site, shop):
    return Members(site)


@pytest.mark.parametrize("spider", [Member, StorableMember])
def test_login_of_several_steps(shop, members, crawls, spider):
    assert_works_unchanged(crawls, spider, lambda: shop.reprice(5))


def test_login_under_a_tight_budget(members, crawls):
    first = crawls.run(StorableMember)
    for _ in range(3):
        run = crawls.run(StorableMember, FRESHNESS_BUDGET="1/run")
        assert run.paths[:4] == ["/welcome", "/login", "/login", "/confirm"]
        assert (run.stat("requests/revisited"), run.stat("pages/unavailable")) == (1, 0)
        assert run.data == first.data


def test_a_csrf_token_that_changes_at_the_login_and_is_on_every_page(site, members, crawls):
    class WithToken(StorableMember):
        def log_in(self, response):
            token = response.css("[name=_csrf]::attr(value)").get()
            for request in super().log_in(response):
                yield request.replace(body=request.body + f"&_csrf={token}".encode())

        def parse_product(self, response):
            for item in super().parse_product(response):
                yield item | {"token": response.css("[name=_csrf]::attr(value)").get()}

    def guard(hit):
        answer = members(hit) or site.pages.get(hit.path, "")
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        token = f"Rk3nB7sD9f8e7d6c{members.sessions}{'in' if 'cookie' in hit.headers else 'out'}"
        field = f'<input type="hidden" name="_csrf" value="{token}">' * (hit.method == "GET")
        return Answer(answer.body + field, answer.status, answer.headers)

    site.guard = guard
    crawls.run(WithToken)
    run = crawls.run(WithToken, FRESHNESS_BUDGET="0/run")
    assert [item["token"] for item in run.items] == ["Rk3nB7sD9f8e7d6c2in"] * 20
    assert len(run.fetched("/p/")) <= CHECKS
    assert b"Rk3nB7sD" not in everything_stored(crawls.settings["FRESHNESS_STORE"])


def test_no_revisits_go_out_while_the_login_fails(members, crawls):
    first = crawls.run(StorableMember)
    members.password, right = "another", members.password
    for _ in range(2):
        run = crawls.run(StorableMember, errors=True, FRESHNESS_BUDGET="100%/run")
        assert run.paths == ["/welcome", "/login", "/login"]
        assert "entry chain failed" in run.log
        assert run.data == first.data
    members.password = right
    run = crawls.run(StorableMember, FRESHNESS_BUDGET="100%/run")
    assert (run.data, run.stat("pages/new")) == (first.data, 0)


def test_no_revisits_go_out_while_the_start_page_fails(site, shop, crawls):
    first = crawls.run(ShopSpider)
    site.pages["/"] = Answer("Down", 503)
    run = crawls.run(ShopSpider, errors=True, RETRY_ENABLED=False, FRESHNESS_BUDGET="100%/run")
    assert (run.paths, run.data) == (["/"], first.data)
    assert "answered 503" in run.log


def test_one_dead_start_url_does_not_stop_the_others(site, shop, crawls):
    class WithDeadUrl(ShopSpider):
        paths = ["/", "/never-existed"]

    for _ in range(2):
        run = crawls.run(WithDeadUrl, FRESHNESS_BUDGET="5/run")
    assert run.stat("requests/revisited") == 5


@pytest.mark.parametrize(
    "refusal",
    [
        redirect("/login"),
        redirect("/welcome"),
        redirect("http://localhost:1/single-sign-on"),
        LOGIN_PAGE,
        html("<p>Your session is over, so we have put your things away.</p>", "Goodbye"),
        Answer("Who are you?", 401),
    ],
    ids=["to login", "to start", "off site", "login form", "notice", "401"],
)
def test_a_login_that_expires_loses_nothing(shop, members, crawls, refusal):
    crawls.settings["FRESHNESS_BUDGET"] = "100%/run"
    first = crawls.run(StorableMember)
    members.pages_a_session, members.refusal = 8, refusal
    run = crawls.run(StorableMember, errors=True)
    assert (run.stat("verdict"), run.exit_code) in {("doubted", 0), ("failed", 1)}
    assert "Traceback" not in run.log
    assert run.stat("pages/unavailable") >= 14
    assert (run.stat("pages/gone"), run.data) == (0, first.data)
    members.pages_a_session = 1000
    shop.reprice(*range(0, 20, 3))
    assert assert_catches_up(crawls, StorableMember).stat("pages/new") == 0


def test_tokens_in_headers(site, shop, crawls):
    class Bearer(ShopSpider):
        async def start(self):
            yield Request(self.base + "/token", self.parse_token, method="POST")

        def parse_token(self, response):
            self.headers = {"Authorization": f"Bearer {response.json()['token']}"}
            yield response.follow("/", headers=self.headers)

        def parse(self, response):
            yield from response.follow_all(
                css="a.list", callback=self.parse_list, headers=self.headers
            )

        def parse_list(self, response):
            yield from response.follow_all(
                css="a.p", callback=self.parse_product, headers=self.headers
            )

    def guard(hit):
        if hit.path == "/token":
            tokens.append(f"t0k3n-{len(tokens)}-8f3a9c1e")
            return Answer(json.dumps({"token": tokens[-1]}))
        assert hit.headers["authorization"] == f"Bearer {tokens[-1]}"
        return None

    tokens, site.guard = [], guard
    assert_works_unchanged(crawls, Bearer, lambda: shop.reprice(5))


@pytest.mark.parametrize("first_page", ["start", "/"])
def test_post_pagination(site, shop, crawls, first_page):
    class Searching(ShopSpider, Loopback):
        async def start(self):
            yield self.search(0) if first_page == "start" else Request(self.base + "/")

        def parse(self, response):
            yield self.search(0)

        def search(self, page):
            return Request(self.base + "/search", self.parse_results, "POST", FORM, f"page={page}")

        def parse_results(self, response):
            yield {"results": response.css("a.p::text").getall()}
            yield from self.parse_list(response)
            if page := response.css("#next::text").get():
                yield self.search(page)

    def search(hit):
        page = int(hit.body[5:])
        return site.pages[f"/list/{page}"] + '<b id="next">1</b>' * (page == 0)

    def edit():
        shop.lists[1].remove(5)
        shop.reprice(4)

    site.pages["/search"] = search
    assert_works_unchanged(crawls, Searching, edit)


@pytest.mark.parametrize(("region", "barred"), [(None, 0), ("/p/18", 1)])
def test_a_cookie_that_every_product_renews_bars_none_of_them(site, crawls, region, barred):
    def guard(hit):
        if not hit.path.startswith("/p/"):
            return None
        cookies = {"Set-Cookie": f"viewed={hit.path[3:]}; Path=/"}
        if hit.path == region:
            cookies["set-cookie"] = "region=eu; Path=/"
        return Answer(site.pages[hit.path], headers=cookies)

    Shop(site, products=19, lists=1)
    site.guard, settings = guard, {"CONCURRENT_REQUESTS": 1}
    assert crawls.run(ShopSpider, **settings).paths[2] == "/p/18"
    run = crawls.run(ShopSpider, FRESHNESS_BUDGET="0/run", **settings)
    assert (len(run.items), run.stat("requests/unstored/cookie")) == (19, barred)
