import json
import random
import tracemalloc
from base64 import b64encode
from html import escape
from urllib.parse import quote, quote_plus

import pytest
from scrapy import Request
from scrapy.http import JsonRequest

from scrapy_freshness.serialization import Secrets, redact
from scrapy_freshness.serialization.credentials import held_by
from scrapy_freshness.serialization.sent import has_stand_in

JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
UUID = "123e4567-e89b-12d3-a456-426614174000"
VALUE = "Zq8 xT4+mW2/vLp9"
URL = "https://shop.test/"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("https://ann:{}@shop.test/", "p@ss"),
        ("http://{}@proxy.test:8011", "abcdef:"),
        ("https://shop.test/?page=2&api_key={}&q=a", "abc"),
        ("https://shop.test/?accessToken={}", "abc"),
        ("https://shop.test/?user%5Bpassword%5D={}", "1234"),
        ("https://shop.test/?key={}", UUID),
        ("https://shop.test/?key={}", "topsecretvalue"),
        ("https://shop.test/?Expires=1&Signature={}", "Ab3%2Bx9Zk~Q"),
        ("https://shop.test/?X-Amz-Signature={}", "abcdef"),
        ("https://shop.test/?PHPSESSID={}", "abc123"),
        ("https://shop.test/a;jsessionid={}?page=2", "A1B2"),
        ("https://shop.test/(S({}))/a", "lit3py55t21z5v55vlm25s55"),
        ("https://shop.test/#access_token={}", "abc"),
        ("https://shop.test/v1/{}/a", JWT),
        ("https://proxy.test/?url={}", "https%3A%2F%2Fshop.test%2F%3Ftoken%3Dabc"),
        ("https://proxy.test/?url=https://shop.test/?token={}", "abc"),
        ("Bearer {}", "abc.def"),
        ("Bearer {}", "abcdefghij"),
    ],
)
def test_secret_parts_of_a_url_are_replaced(template, secret):
    assert redact(template.format(secret)) == template.format("***")


@pytest.mark.parametrize(
    "ending",
    [
        *("?page=2", "?keyword=a1b2c3d4e5f6", "?sort_key=price_desc_2x", "?author=J.Smith1999"),
        *("?sku=AB12CD34EF56", f"p/{UUID}", f"?id={UUID}", "?key=colour", "?key=PROJ-12345"),
        *("?key=blue-running-shoes", "?session=2023-2024", "?sid=12345", "?sign=capricorn"),
        *("?pageToken=CgVhYmNkZRIF", "?token=", "?monkey=a1b2c3d4e5", "@ann", "?to=a@b.test"),
        *(
            "?auth=true",
            "?passenger=2",
            "?q=secret",
            "?bypass=1",
            "?tokenizer=bert2base",
            "Bearer bonds",
        ),
    ],
)
def test_ordinary_urls_are_left_alone(ending):
    assert Secrets({"category": "shop"}).redact(URL + ending) == URL + ending


def post(body):
    return Request(URL, method="POST", body=body)


@pytest.mark.parametrize(
    "request_",
    [
        Request(URL, headers={"X-Api-Key": VALUE}),
        Request(URL, headers={"Authorization": b"Basic " + b64encode(f"ann:{VALUE}".encode())}),
        Request(URL, headers={"Cookie": f"currency=EURO; sessionid={VALUE}"}),
        Request(URL, cookies={"currency": "EURO", "auth": VALUE}),
        Request(URL, cookies=[{"name": "token", "value": VALUE, "domain": "EURO"}]),
        Request(URL, meta={"api": [{"credentials": {"user": "EURO", "pin": VALUE}}]}),
        Request(URL, cb_kwargs={"refresh_token": VALUE}),
        Request(URL + "?apikey=Zq8%20xT4%2BmW2%2FvLp9"),
        Request(URL, meta={"login": json.dumps({"user": "EURO", "password": VALUE})}),
        post("user=EURO&password=Zq8+xT4%2BmW2%2FvLp9"),
        post(f'--x\r\nContent-Disposition: form-data; name="pwd"\r\n\r\n{VALUE}\r\n--x--'),
        JsonRequest(URL, data={"login": {"name": "EURO", "password": VALUE}}),
    ],
)
def test_a_value_once_seen_is_known_under_any_name(request_):
    secrets = Secrets({})
    secrets.learn_from_transport(request_)
    secrets.learn_from_data(request_)
    assert secrets.redact(URL + "?x=Zq8+xT4%2BmW2%2FvLp9") == URL + "?x=***"
    assert secrets.found_in(f"see {VALUE}.".encode())
    assert not secrets.found_in(b"currency: EURO")


def test_arguments_at_any_depth():
    secrets = Secrets({"config": '{"db": {"password": "tiger7"}}', "url": "ftp://a:lion42@b.test"})
    assert secrets.redact(URL + "tiger7/lion42/tiger7s") == URL + "***/***/tiger7s"


def test_a_password_that_is_a_plain_word_counts_only_where_it_is_sent():
    secrets, page = Secrets({"db_password": "Product"}), b"<h1>Product 7</h1>"
    assert secrets.redact(URL + "Product?p=Product&q=Products") == URL + "Product?p=***&q=Products"
    assert not secrets.found_in(page)
    secrets.learn_from_transport(post("password=Product"))
    assert secrets.found_in(page) == {"Product"}


def test_a_flood_of_signatures_takes_no_memory_and_hides_nothing():
    secrets = Secrets({"token": "from-an-argument"})
    secrets.learn_from_transport(post("password=from-the-login"))
    urls = [f"{URL}?sig=a{number}b{number}c0ffee" for number in range(1500)]
    secrets.redact(urls[0])
    tracemalloc.start()
    for url in urls:
        secrets.redact(url)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used < 100_000
    for value in "from-an-argument", "from-the-login":
        assert secrets.found_in(value.encode()) == {value}
    assert secrets.may_remain_in(urls[0].encode())
    assert not secrets.may_remain_in(f"{URL}?page=2".encode())


def test_a_secret_is_found_and_disguised_in_any_spelling():
    rng = random.Random(1)
    spellings = [str, quote, quote_plus, escape, lambda text: text.replace("/", r"\/")]
    for _ in range(200):
        value = "7" + "".join(rng.choices("abXY09/+= &<é", k=rng.randrange(8, 40))) + "z"
        secrets = Secrets({"password": value})
        page = f"<a>{rng.choice(spellings)(value)}</a><b>{rng.choice(spellings)(value)}</b>"
        assert secrets.found_in(page.encode()) == {value}
        disguised = secrets.disguise(page.encode())
        assert not secrets.found_in(disguised)
        assert len(disguised) == len(page.encode())
        assert secrets.comparable(disguised.decode()) == secrets.comparable(page)
        assert secrets.comparable(page) == "<a>***</a><b>***</b>"


def test_a_short_secret_counts_only_as_a_whole_word():
    secrets = Secrets({"password": "ab12"})
    assert secrets.found_in(b"crab123") == set()
    assert secrets.found_in(b"is ab12.") == {"ab12"}
    assert secrets.disguise(b"crab123 ab12") == b"crab123 5ec2e7"


def test_a_stand_in_is_recognised_and_never_learned():
    secrets = Secrets({"password": VALUE})
    stand_in = secrets.disguise(VALUE.encode()).decode()
    for request in (
        Request(f"{URL}?token={stand_in}"),
        Request(URL, headers={"X-Csrf-Token": stand_in}),
        post(f"token={stand_in}"),
    ):
        assert has_stand_in(request)
        assert secrets.sent_by(request) == set()
    assert not has_stand_in(post(f"token={VALUE}"))


@pytest.mark.parametrize(
    ("request_", "is_sent"),
    [
        (Request(f"{URL}?token={UUID}"), True),
        (Request(URL, headers={"Authorization": f"Bearer {UUID}"}), True),
        (JsonRequest(URL, data={"csrf": UUID}), True),
        (Request(URL, headers={"Cookie": f"sessionid={UUID}"}), False),
        (Request(URL, cookies={"sessionid": UUID}), False),
        (Request(URL, headers={"Referer": f"{URL}?token={UUID}"}), False),
        (Request(f"{URL}p/{UUID}", meta={"token": UUID}), False),
    ],
)
def test_what_a_request_sends_outside_its_cookies(request_, is_sent):
    assert Secrets({}).sent_by(request_) == ({UUID} if is_sent else set())


def test_a_known_token_is_sent_under_any_name():
    assert Secrets({"api_key": UUID}).sent_by(Request(f"{URL}v1/{UUID}/a")) == {UUID}


TOKEN = "Zq8xT4/mW2vLp9Rk3"


@pytest.mark.parametrize(
    "template",
    [
        '{{"access_token": "{}", "expires_in": 3600}}',
        '{{"data":{{"refreshToken":"{}"}}}}',
        r'"{{\"id_token\":\"{}\"}}"',
        "mapboxgl.accessToken = '{}';",
        '<div data-props="{{&quot;authToken&quot;:&quot;{}&quot;}}">',
        '<div data-access-token="{}">',
        '<input name="refresh_token" type="hidden" value="{}">',
        '<meta content="{}" name="api-token">',
        "<AccessToken>{}</AccessToken>",
        "oauth_token={}&scope=read",
    ],
)
def test_a_value_named_as_an_access_token_is_found_in_a_response(template):
    for spelling in TOKEN, TOKEN.replace("/", r"\/"):
        assert list(held_by(template.format(spelling).encode())) == [TOKEN]
    assert list(held_by(f"<img src='/i/{JWT}'>".encode())) == [JWT]


@pytest.mark.parametrize(
    "text",
    [
        f'{{"nextPageToken": "{TOKEN}", "token": "{TOKEN}", "valid_token": "{TOKEN}"}}',
        '{"access_token": null, "refresh_token": "required", "grant": "refresh_token"}',
        '{"access_token_expires": "2024-03-05T10:00:00Z", "accessToken": "/oauth/token"}',
        "curl /api?access_token=YOUR_ACCESS_TOKEN",
        "this.accessToken=response.data.value;",
        "<p>An access token: lasts-one-hour</p>",
    ],
)
def test_other_values_are_no_tokens(text):
    assert held_by(text.encode(), csrf=True) == {}


@pytest.mark.parametrize(
    "name", ["_csrf", "csrf-token", "csrfmiddlewaretoken", "authenticity_token", "_token"]
)
def test_a_csrf_token_is_found_on_request(name):
    text = f'<input type="hidden" name="{name}" value="{TOKEN}">'.encode()
    assert (held_by(text), held_by(text, csrf=True)) == ({}, {TOKEN: name})
