"""Which of the links in pages' heads are taken for feeds."""

from types import SimpleNamespace

import pytest
from scrapy import Request, signals
from scrapy.http import HtmlResponse
from scrapy.signalmanager import SignalManager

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
    crawler = SimpleNamespace(signals=SignalManager())
    seen = Advertisements(crawler, float, finds_feeds=True)
    for path, head in pages.items():
        response = HtmlResponse(HOST + path, body=head.encode())
        results = crawler.signals.send_catch_log(
            signals.response_received, response=response, request=Request(response.url)
        )
        assert [result for _, result in results] == [None]
    assert seen.feeds["shop.test"] == [HOST + path for path in feeds]
