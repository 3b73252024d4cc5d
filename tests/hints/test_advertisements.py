"""Which of the links in pages' heads are taken for feeds."""

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse

from scrapy_freshness.crawl.advertisements import Advertisements

HOST = "https://shop.test"


def link(href, media_type="application/json", title=""):
    return f'<link rel="alternate" type="{media_type}" href="{href}" title="{title}">'


RSS = link("/rss", "application/rss+xml")
WORDPRESS = (
    link("/wp-json/wp/v2/pages/2", title="JSON")
    + link("/?rest_route=/wp/v2/pages/2")
    + link("/embed?url=/feed", "application/json+oembed")
    + link("/services/oembed?url=/feed")
)


@pytest.mark.parametrize(
    ("pages", "feeds"),
    [
        ({"/a": link("/feed.json")}, ["/feed.json"]),
        ({"/a": link("/all", "application/json; charset=utf-8", "JSON Feed")}, ["/all"]),
        ({"/": link("/index.json")}, ["/index.json"]),
        ({"/a": link("/all.json"), "/b": link("/all.json")}, ["/all.json"]),
        ({"/a": link("/a.json"), "/feeder": link("/feeder.json")}, []),
        ({"/": WORDPRESS, "/a": WORDPRESS}, []),
        ({"/": WORDPRESS + link("/feed/json")}, ["/feed/json"]),
        ({"/": WORDPRESS + link("/feed.json") + RSS}, ["/rss"]),
        ({"/": link("/index.json"), "/a": RSS}, ["/rss", "/index.json"]),
        ({"/": link("//[feed"), "/a": RSS}, ["/rss"]),
    ],
)
def test_plain_json_is_a_feed_if_it_is_called_one_or_belongs_to_the_site(pages, feeds):
    seen = Advertisements(float, finds_feeds=True)
    for path, head in pages.items():
        seen.note(HtmlResponse(HOST + path, body=head.encode()), Request(HOST + path))
    assert seen.feeds["shop.test"] == [HOST + path for path in feeds]
