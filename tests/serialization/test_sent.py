"""What a request sends."""

import pytest
from scrapy import Request

from scrapy_freshness.serialization.sent import given_cookies, logs_in, sent_cookies

URL = "https://shop.test/"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("user=ann&password=a", True),
        ("user%5Bpass%5D=a", True),
        ("ctl00%24Password%24text=a", True),
        ('{"a": {"client_secret" : 1234}}', True),
        (r'{"variables": "{\"pwd\":\"a\"}"}', True),
        ('{"query": "mutation { login(password: $word) }"}', True),
        ('--x\r\nContent-Disposition: form-data; name="passwd"\r\n\r\na\r\n--x--', True),
        ('<s:Password type="text">a</s:Password>', True),
        ("name=The+Secret+Garden&page=2", False),
        ('{"query": "password manager", "page": 2}', False),
        ('--x\r\nContent-Disposition: form-data; name="q"\r\n\r\nsecret\r\n--x--', False),
        ("passengers=2", False),
    ],
)
def test_a_login_has_a_field_that_is_named_as_a_password(body, expected):
    assert logs_in(Request(URL, method="POST", body=body)) is expected


def test_cookies():
    request = Request(URL, headers={"Cookie": ["a=1;b=2; ", "c"]}, cookies={"d": 4})
    assert sent_cookies(request) == [b"a=1", b"b=2", b"c"]
    assert given_cookies(request) == [{"name": "d", "value": 4}]
    assert sent_cookies(Request(URL)) == given_cookies(Request(URL)) == []
