import tracemalloc
from base64 import b64encode

import pytest
from scrapy import Request
from scrapy.http import JsonRequest

from scrapy_freshness.serialization import Secrets, redact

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
        post("user=EURO&password=Zq8+xT4%2BmW2%2FvLp9"),
        post(f'--x\r\nContent-Disposition: form-data; name="pwd"\r\n\r\n{VALUE}\r\n--x--'),
        JsonRequest(URL, data={"login": {"name": "EURO", "password": VALUE}}),
    ],
)
def test_a_value_once_seen_is_known_under_any_name(request_):
    secrets = Secrets({})
    secrets.learn(request_)
    assert secrets.redact(URL + "?x=Zq8+xT4%2BmW2%2FvLp9") == URL + "?x=***"
    assert secrets.appear_in({"note": [f"see {VALUE}."]})
    assert not secrets.appear_in({"currency": "EURO"})


def test_arguments_at_any_depth():
    secrets = Secrets({"config": '{"db": {"password": "tiger"}}', "url": "ftp://a:lion42@b.test"})
    assert secrets.redact(URL + "tiger/lion42/tigers") == URL + "***/***/tigers"


def test_a_flood_of_signatures_takes_no_memory_and_hides_nothing():
    secrets = Secrets({"token": "from-an-argument"})
    secrets.learn(post("password=from-the-login"))
    urls = [f"{URL}?sig=a{number}b{number}c0ffee" for number in range(1500)]
    secrets.redact(urls[0])
    tracemalloc.start()
    for url in urls:
        secrets.redact(url)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used < 100_000
    assert all(map(secrets.appear_in, ["from-an-argument", "from-the-login", urls[0]]))
