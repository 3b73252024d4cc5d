from collections import namedtuple
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import pytest
from itemloaders import ItemLoader
from scrapy import Request, Selector, Spider
from scrapy.http import HtmlResponse, JsonRequest
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from scrapy_freshness.serialization import RequestCodec, Secrets, UnstorableError
from scrapy_freshness.serialization.ignored import IgnoredFields
from scrapy_freshness.serialization.tree import pack

URL = "https://shop.test/p/1"
KEY = "k-9f8e7d6c5b4a"


class Methods:
    name = "shop"
    partner_secret = "kept-in-the-class"

    def product(self, response, **kwargs): ...
    def review(self, response): ...
    def _failed(self, failure): ...
    def closed(self, reason): ...


class Shop(Methods, Spider):
    pass


class ApiRequest(Request):
    attributes = (*Request.attributes, "version")

    def __init__(self, *args, version=1, priority=5, **kwargs):
        super().__init__(*args, priority=priority, **kwargs)
        self.version = version


@dataclass
class Draft:
    price: Decimal


class PageMethod:
    def __init__(self, method, result=None):
        self.method, self.result = method, result


spider = Shop()


def codec(of=spider, ignore=()):
    return RequestCodec(of, Secrets({"api_key": KEY}), IgnoredFields(ignore))


Description = namedtuple("Description", "kind data variant")


def read(request, of=spider):
    reader = codec(of, ignore=["at"])
    return Description(reader.kind(request), reader.passed_data(request), reader.variant(request))


def describe(callback=spider.product, **options):
    return read(Request(URL, callback, **options))


def refusal(action, argument):
    with pytest.raises(UnstorableError) as raised:
        action(argument)
    return raised.value.reason


@pytest.mark.parametrize(
    "request_",
    [
        Request(URL),
        Request(URL + "?page=2", spider.parse, method="HEAD", encoding="latin-1", flags=["a"]),
        Request(URL, spider.product, errback=spider._failed, priority=-3, dont_filter=True),
        Request(URL, headers={"Accept": ["a", "b"], "Referer": URL, "X-Requested-With": "XHR"}),
        Request(URL, cb_kwargs={"draft": Draft(Decimal("1.5")), "key": "colour", "auth": False}),
        Request(URL, meta={"depth": 2, "cookiejar": 1, "freshness_key": "a1b2c3d4e5", "_own": 1}),
        Request(URL, meta={"playwright": True, "zyte_api": {"a": [1]}, "proxy": "http://p.test"}),
        Request(URL, meta={"row": '{"key": "colour",  "n": NaN}', "deep": "[" * 900 + "]" * 900}),
        JsonRequest(URL, dumps_kwargs={"indent": 2}),
        ApiRequest(URL, version=2, priority=0),
    ],
)
def test_a_request_comes_back(request_):
    thawed = codec().thaw(codec().freeze(request_))
    assert type(thawed) is type(request_)
    for name in set(request_.attributes) - {"parent_id"}:
        assert getattr(thawed, name) == getattr(request_, name)
    assert read(thawed) == read(request_)


def test_bookkeeping_and_a_secret_referer_are_dropped():
    meta = {"retry_times": 1, "redirect_urls": [URL], "_freshness": object(), "depth": 1}
    request = Request(URL, meta=meta, headers={"Referer": f"https://shop.test/{KEY}/"})
    thawed = codec().thaw(codec().freeze(request))
    assert (thawed.meta, thawed.headers) == ({"depth": 1}, {})


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"callback": lambda response: None}, "callback"),
        ({"callback": partial(spider.product, a=1)}, "callback"),
        ({"errback": Shop()._failed}, "callback"),
        ({"meta": {"loader": ItemLoader()}}, "meta"),
        ({"cb_kwargs": {"lock": object()}}, "cb_kwargs"),
        ({"method": "POST", "body": "page=2"}, "body"),
        ({"url": f"{URL}/{KEY}"}, "credentials"),
        ({"url": f"{URL}/{Shop.partner_secret}"}, "credentials"),
        ({"cookies": {"a": "b"}}, "credentials"),
        ({"headers": {"Authorization": "x"}}, "credentials"),
        ({"headers": {"X-Client": "0a1b2c3d4e5f6a7b8c9d0e1f"}}, "credentials"),
        ({"meta": {"proxy": "http://ann:pw@p.test"}}, "credentials"),
        ({"meta": {"http_pass": "pw"}}, "credentials"),
        ({"meta": {"zyte_api": {"h": [{"name": "Cookie", "value": "a=b"}]}}}, "credentials"),
        ({"meta": {"headers": {b"X-Auth-Token": [b"abc"]}}}, "credentials"),
        ({"cb_kwargs": {"headers": [("X-Api-Key", "abc")]}}, "credentials"),
        ({"cb_kwargs": {"innocent": Draft(KEY)}}, "credentials"),
        ({"cb_kwargs": {"innocent": {(KEY, 1): 1}}}, "credentials"),
        ({"cb_kwargs": {"innocent": "Bearer abc.def"}}, "credentials"),
        ({"meta": {"login": '{"user": "ann", "password": "tiger"}'}}, "credentials"),
        ({"meta": {"login": b' [{"db": "{\\"pwd\\": \\"tiger\\"}"}]'}}, "credentials"),
    ],
)
def test_what_cannot_be_stored_is_still_described(options, reason):
    request = Request(**{"url": URL, **options})
    assert refusal(codec().freeze, request) == reason
    assert read(request) == read(request)


@pytest.mark.parametrize(
    "stored",
    [{"c": name} for name in ("renamed", "close", "closed", "start", "__init__", "log", "name")]
    + [{"t": "subprocess:Popen"}, {"t": "this:Request"}, {"o": {"nonsense": 1}}, {"u": 1}],
)
def test_stored_data_can_name_only_callbacks_and_request_classes(stored):
    assert refusal(codec().thaw, pack({"u": URL, **stored})) in ("callback", "class", "data")


def closing_over(value):
    return lambda response: spider.product(response, value=value)


def loader(name):
    filled = ItemLoader()
    filled.add_value("name", name)
    return filled


@pytest.mark.parametrize(
    "options",
    [
        lambda value: {"cb_kwargs": {"a": value}},
        lambda value: {"meta": {"item": {"a": value}}},
        lambda value: {"meta": {"loader": loader(value)}},
        lambda value: {"meta": {"row": Selector(text=f"<p>{value}</p>")}},
        lambda value: {"callback": partial(spider.product, a=value)},
        lambda value: {"callback": closing_over(value)},
        lambda value: {"callback": lambda response, a=value: None},
    ],
)
def test_the_digest_follows_the_data_passed_on(options):
    assert describe(**options("a")) == describe(**options("a"))
    assert 0 != describe(**options("a")).data != describe(**options("b")).data != 0


def test_a_spiders_own_meta_counts_whatever_its_name():
    assert describe(meta={"_item": 1}).data != describe(meta={"_item": 2}).data


def test_the_digest_leaves_out_bookkeeping_secrets_and_ignored_fields():
    inherited = {"depth": 3, "download_latency": 0.1, "download_timeout": 180, "at": 1, "_ban": 1}
    inherited |= {"_hsparent": 7}
    assert describe(meta=inherited) == describe() == ("product", 0, 0)
    assert describe(None) == describe(spider.parse)
    first, second = (
        describe(cb_kwargs={"copy": token, "token": token, "item": {"at": token}})
        for token in ("first-1234", "second-5678")
    )
    assert first == second


def test_what_can_alter_the_answer_makes_a_variant_but_is_not_data():
    def scripted(*arguments):
        return describe(meta={"playwright_page_methods": [PageMethod(*arguments)]})

    descriptions = [
        describe(),
        describe(headers={"Accept-Language": "de"}),
        describe(headers={"Accept-Language": "fr"}),
        describe(cookies={"currency": "EUR"}),
        describe(meta={"download_handler": "browser"}),
        scripted("click"),
        scripted("scroll"),
    ]
    assert len({each.variant for each in descriptions}) == len(descriptions)
    assert not any(each.data for each in descriptions)
    assert scripted("click", "result") == scripted("click")


def test_callbacks_credentials_and_incidental_headers_make_no_variant():
    for options in (
        {"callback": spider.review, "errback": spider._failed},
        {"callback": lambda response: spider.review(response)},
        {"meta": {"handle_httpstatus_list": [404]}},
        {"headers": {"User-Agent": "a", "Referer": URL, "Authorization": "Bearer abc.def"}},
    ):
        assert describe(**options)[1:] == (0, 0)
    first, second = (describe(cookies={"sessionid": value}) for value in ("a1b2c3", "d4e5f6"))
    assert first == second


def test_a_cycle_hides_no_other_value():
    cycle = []
    cycle.append(cycle)
    assert describe(meta={"a": cycle, "b": 1}).data != describe(meta={"a": cycle, "b": 2}).data


def crawl_spider(*rules):
    compiled = [Rule(LinkExtractor(allow=pattern), callback) for pattern, callback in rules]
    return type("Site", (Methods, CrawlSpider), {"rules": compiled})()


def followed(by):
    (request,) = by._requests_to_follow(HtmlResponse(URL, body=f'<a href="{URL}">1</a>'.encode()))
    return request


def test_a_rule_is_found_again_after_reordering():
    old = crawl_spider(("/c/", None), ("/p/", "product"))
    new = crawl_spider(("/p/", "product"), ("/c/", None))
    thawed = codec(new).thaw(codec(old).freeze(followed(old)))
    meta = followed(old).meta | {"rule": 0}
    assert (thawed.callback, thawed.meta) == (new._callback, meta)
    assert read(thawed, new) == read(followed(old), old)
    assert read(thawed, new) == ("product", 0, 0)
    follower = crawl_spider(("/p/", None))
    assert codec(follower).kind(followed(follower)) == "follow"


@pytest.mark.parametrize(
    "rules", [[("/p/2", "product")], [("/p/", "review")], [("/1", "review"), ("/p/", "product")]]
)
def test_a_request_that_the_new_rules_would_not_make_is_refused(rules):
    old = crawl_spider(("/p/", "product"))
    assert refusal(codec(crawl_spider(*rules)).thaw, codec(old).freeze(followed(old))) == "rule"


def test_sitemap_rules_bind_only_the_requests_that_they_made():
    old, new = (
        type("Map", (Methods, SitemapSpider), {"sitemap_rules": [(pattern, "product")]})()
        for pattern in ("/p/", "/p/2")
    )
    listed = codec(old).freeze(Request(URL, old.product))
    assert codec(old).thaw(listed).callback == old.product
    assert refusal(codec(new).thaw, listed) == "rule"
    assert codec(new).thaw(codec(old).freeze(Request(URL, old.review))).callback == new.review
