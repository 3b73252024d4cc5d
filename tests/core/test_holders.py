import random
import tracemalloc
from base64 import b64encode
from urllib.parse import quote

import pytest
from scrapy import Request
from scrapy.http import Response

from scrapy_freshness.crawl.holders import Holders, Origin
from scrapy_freshness.crawl.tokens import Tokens
from scrapy_freshness.serialization import Secrets

KEY, URL, TOKEN = 2**64 - 1, "https://shop.test/", "9f8e7d6c5b4a39281706f5e4"
FOUND = {(KEY, Origin.DOWNLOAD)}


def later(holders, pages=50):
    rng = random.Random(pages)
    for key in range(1, pages):
        holders.add(key, Origin.DOWNLOAD, rng.randbytes(300).hex(" ", 10).encode())
    return holders


@pytest.mark.parametrize(
    "token",
    [TOKEN, "123e4567-e89b-12d3-a456-426614174000", "aB3/kQ9zX1+mN7pL0wE5rT==", "QwErTyUiOpAsDfGh"],
)
@pytest.mark.parametrize(
    "spell",
    [str, "t_{}-".format, lambda t: quote(f'"{t}"', ""), lambda t: t.replace("/", r"\/")],
)
def test_a_token_is_found_long_after_its_page_came(token, spell):
    holders = Holders()
    holders.add(KEY, Origin.DOWNLOAD, spell(token).encode())
    assert later(holders).of(token) == FOUND
    assert holders.of(token[::-1]) == set()


def test_a_page_that_has_a_part_of_a_token_or_repeats_it_is_no_holder():
    holders = Holders()
    holders.add(1, Origin.DOWNLOAD, b"user 12345678")
    holders.add(2, Origin.DOWNLOAD, f"12345678-{TOKEN}".encode(), known=[f"12345678-{TOKEN}"])
    holders.add(3, Origin.DOWNLOAD, b"data:image/png;base64," + b64encode(TOKEN.encode()))
    assert holders.of(f"12345678-{TOKEN}") == set()
    assert later(holders).of(b64encode(TOKEN.encode()).decode()) == set()


def test_a_token_that_does_not_look_random_is_found_if_it_is_sent_soon():
    holders = Holders()
    holders.add(KEY, Origin.DOWNLOAD, b"open-sesame or abc123")
    assert holders.of("abc123") == FOUND
    assert (later(holders).of("abc123"), holders.of("open-sesame")) == (FOUND, set())


def test_each_token_is_found_after_the_digests_have_been_sorted():
    holders, rng = Holders(), random.Random(1)
    pages = [rng.randbytes(10_000).hex(" ", 10) for _ in range(80)]
    for key, page in enumerate(pages):
        holders.add(key, Origin.DOWNLOAD, page.encode())
    for key, page in enumerate(pages):
        assert holders.of(rng.choice(page.split())) == {(key, Origin.DOWNLOAD)}


def test_pages_take_no_memory():
    holders = Holders()
    tracemalloc.start()
    later(holders, 500)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used < 100_000


@pytest.mark.parametrize(
    "content",
    [
        {"body": f"<meta name=t content={TOKEN}>".encode()},
        {"body": f'{{"access_token": "{TOKEN}"}}'.encode()},
        {"headers": {"X-Auth-Token": TOKEN}},
        {"headers": {"Set-Cookie": f"xsrf={TOKEN}; Path=/"}},
    ],
)
@pytest.mark.parametrize("is_echo", [False, True])
def test_a_token_was_handed_if_a_response_had_it_before_any_request(content, is_echo):
    tokens, bearer = Tokens(Secrets({}), [].append, ()), {"Authorization": f"Bearer {TOKEN}"}
    for request in Request(URL, headers=bearer if is_echo else {}), Request(URL, headers=bearer):
        tokens.note_request(request)
        tokens.note_download(request, Response(URL, **content), None)
    assert tokens.was_handed(TOKEN) is not is_echo


@pytest.mark.parametrize("before_the_edge", range(0, 44, 3))
def test_a_token_is_found_wherever_it_lies_in_a_large_page(before_the_edge):
    holders = Holders()
    holders.add(1, Origin.DOWNLOAD, b" " * ((1 << 18) - before_the_edge) + TOKEN.encode() + b" end")
    assert later(holders).of(TOKEN) == {(1, Origin.DOWNLOAD)}
