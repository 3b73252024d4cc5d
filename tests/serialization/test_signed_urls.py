"""A signed URL says when it expires, and a new signature makes no other item."""

import math

import pytest

from scrapy_freshness.serialization import ItemReader
from scrapy_freshness.serialization.ignored import IgnoredFields

UNTIL = 1_900_003_600  # 2030-03-17 18:46:40
capture = ItemReader(IgnoredFields()).capture


@pytest.mark.parametrize(
    "query",
    [
        "Expires=1900003600&Signature={}&Key-Pair-Id=K2JCJMDEHXQW5F",
        "X-Amz-Algorithm=AWS4&X-Amz-Date=20300317T174640Z&X-Amz-Expires=3600&X-Amz-Signature={}",
        "X-Goog-Date=20300317T174640Z&amp;X-Goog-Expires=3600&amp;X-Goog-Signature={}",
        "sv=2024&se=2030-03-17T18%3A46%3A40Z&sig={}",
        "__token__=exp=1900003600~hmac={}",
        "oh={}&oe=713FC110",
        "md5={}&expires=1900003600000",
    ],
)
def test_the_ways_to_sign(query):
    def item(signature, width=80):
        url = f"https://cdn.example/1.jpg?sku={width}&{query.format(signature)}"
        return capture({"images": [url], "html": f'<img src="{url}">'})

    assert item("0123456789abcdef").expiry == UNTIL
    assert item("0123456789abcdef").digest == item("fedcba9876543210").digest
    assert item("0123456789abcdef").digest != item("0123456789abcdef", width=90).digest


@pytest.mark.parametrize(
    "query",
    ["expires={}", "e=5&token=abcdefgh{}", "until=soon&sig=abcdefgh{}", "signature=abcdefgh{}"],
)
def test_a_url_without_both_a_signature_and_an_end_stays_as_it_is(query):
    one, other = (capture({"url": f"/a?{query.format(n)}"}) for n in (UNTIL, UNTIL + 1))
    assert (one.expiry, one.digest == other.digest) == (math.inf, False)
