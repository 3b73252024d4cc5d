import gzip
import math
import random

import pytest

from scrapy_freshness.errors import InputError
from scrapy_freshness.hints import sitemaps
from scrapy_freshness.hints.sitemaps import looks_like_index, read_index

URL = "https://shop.test/maps/sitemap.xml"
DAY = 1709596800.0  # 2024-03-05
SITEMAP = """<?xml version="1.0" encoding="UTF-8"?>
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
  <url><loc>https://shop.test/café?a=1&amp;copy=2</loc><lastmod>2024-03-05</lastmod></url>
  <url><lastmod>2024-03-06T00:00:00Z</lastmod><loc>https://shop.test/b</loc></url>
</urlset>
"""
IMAGE = "<image:image><image:loc>https://shop.test/i.png</image:loc></image:image>"
AS_SERVED = {
    "clean": SITEMAP.encode(),
    "bom": SITEMAP.encode("utf-8-sig"),
    "utf-16": SITEMAP.replace("UTF-8", "UTF-16").encode("utf-16"),
    "latin-1": SITEMAP.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "gzip": gzip.compress(SITEMAP.encode()),
    "gzip, then junk": gzip.compress(SITEMAP.encode()) + b"<!-- cached -->",
    "gzip in members": b"".join(gzip.compress(x.encode()) for x in SITEMAP.partition("</url>")),
} | {
    name: SITEMAP.replace(old, new).encode()
    for name, (old, new) in {
        "blank lines": ("<?xml", "\r\n\r\n <?xml"),
        "stylesheet": ("<urlset", '<?xml-stylesheet href="s.xsl"?><!-- <rss> --><urlset'),
        "stray ampersand": ("&amp;", "&"),
        "numeric reference": ("&amp;", "&#038;"),
        "html entity": ("é", "&eacute;"),
        "cdata": ("café?a=1&amp;copy=2", "<![CDATA[café?a=1&copy=2]]>"),
        "padding": ("<loc>", "<loc>\n  "),
        "relative": ("https://shop.test", ""),
        "no namespace": (' xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"', ""),
        "odd namespace": ("http://www.sitemaps.org", "https://www.google.com "),
        "undeclared prefix": ("<url>", f"<url>{IMAGE}"),
        "control character": ("<url>", "<url>\x0b"),
        "camel case": ("lastmod", "lastMod"),
        "trailing note": ("</urlset>", "</urlset>Cached in 0.2 s"),
    }.items()
}


@pytest.mark.parametrize("form", AS_SERVED)
def test_a_sitemap_as_sites_serve_it(form):
    assert looks_like_index(AS_SERVED[form])
    assert read_index(AS_SERVED[form], URL) == (
        "sitemap",
        ["https://shop.test/café?a=1&copy=2", "https://shop.test/b"],
        [DAY, DAY + 86400],
        [],
        "",
        (),
    )


def test_news_dates_count_and_missing_ones_are_nan():
    index = read_index(
        b"""<s:urlset xmlns:s="s" xmlns:n="n">
        <s:url><s:loc>/a</s:loc><n:news><n:publication_date>2024-03-05</n:publication_date>
        </n:news></s:url>
        <s:url><s:loc>/b</s:loc><s:lastmod>soon</s:lastmod></s:url>
        <s:url><s:lastmod>2024-03-05</s:lastmod></s:url>
        <s:url><s:loc>//[bad</s:loc></s:url></s:urlset>""",
        URL,
    )
    assert index.urls == ["https://shop.test/a", "https://shop.test/b"]
    assert index.dates[0] == DAY
    assert math.isnan(index.dates[1])


def test_an_index_and_robots_txt_name_children():
    index = b"<sitemapindex><sitemap><loc>1.xml.gz</loc><lastmod>2024-03-05</lastmod></sitemap>"
    assert read_index(index + b"</sitemapindex>", URL) == (
        ("sitemap", [], [], [("https://shop.test/maps/1.xml.gz", DAY)], "", ())
    )
    robots = b"User-agent: *\rSITEMAP : /a.xml # main\r\n# Sitemap: /old.xml\r\n"
    children = read_index(robots, "https://shop.test/robots.txt").children
    assert [url for url, _ in children] == ["https://shop.test/a.xml"]


def test_each_loc_of_an_entry_gets_its_date():
    body = b"<urlset><url><loc>/a</loc><loc>/b</loc><lastmod>2024-03-05</lastmod></url></urlset>"
    assert read_index(body, URL)[1:3] == (["https://shop.test/a", "https://shop.test/b"], [DAY] * 2)


@pytest.mark.parametrize(
    "pack", [bytes, lambda body: gzip.compress(body, 0)], ids=["plain", "gzip"]
)
def test_a_cut_anywhere_leaves_the_whole_entries_before_it(pack):
    links = [f"https://shop.test/p/{number}" for number in range(100, 105)]
    entries = (f"<url><lastmod>2024-03-05</lastmod><loc>{link}</loc></url>" for link in links)
    body = pack(f"<urlset>{''.join(entries)}</urlset>".encode())
    for cut in range(body.index(b"</url>") + 6, len(body)):
        index = read_index(body[:cut], URL)
        assert index.urls == links[: body[:cut].count(b"</url>")]
        assert index.damage


def test_a_text_sitemap():
    index = read_index(b"\nhttps://shop.test/a\r\nhttps://shop.test/b\r\n", URL)
    assert index.urls == ["https://shop.test/a", "https://shop.test/b"]


FEEDS = {
    "rss 2": """<rss xmlns:a="http://www.w3.org/2005/Atom"><channel><link>/</link><item>
        <title>Fish & chips&nbsp;</title><a:link rel="self" href="/self"/><link>/news/1</link>
        <pubDate>Mon, 04 Mar 2024 00:00:00 GMT</pubDate><a:updated>2024-03-05</a:updated>
        </item></channel></rss>""",
    "guid": """<rss><channel><item><guid isPermaLink="true">https://shop.test/news/1</guid>
        <pubDate>Tue, 05 Mar 2024 00:00:00 +0000</pubDate></item>
        <item><guid isPermaLink="false">https://shop.test/?p=2</guid></item></channel></rss>""",
    "rss 1": """<rdf:RDF xmlns:rdf="r" xmlns:dc="d" xmlns="http://purl.org/rss/1.0/">
        <item><link>https://shop.test/news/1</link><dc:date>2024-03-05</dc:date></item></rdf:RDF>""",
    "atom": """<feed xmlns="http://www.w3.org/2005/Atom" xml:base="/news/"><entry>
        <link rel="edit" href="edit"/><link type="application/pdf" href="1.pdf"/><link href="1"/>
        <updated>2024-03-05T00:00:00Z</updated><published>2020-01-01T00:00:00Z</published>
        <source><updated>2025-01-01T00:00:00Z</updated></source></entry></feed>""",
    "atom with bases": """<feed xmlns="http://www.w3.org/2005/Atom" xml:base="/é/a/">
        <entry xml:base="../../"><updated>2024-03-05T00:00:00Z</updated>
        <title type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml"><b>Fish</b></div></title>
        <link rel="http://www.iana.org/assignments/relation/related" href="other"/>
        <link rel="http://www.iana.org/assignments/relation/alternate" xml:base="news/" href="1"/>
        </entry></feed>""",
    "atom 0.3": """<feed version="0.3" xmlns="http://purl.org/atom/ns#"><entry>
        <link rel="service.edit" type="application/atom+xml" href="/edit"/>
        <link rel="alternate" type="text/html" href="/news/1"/>
        <issued>2024-03-05T00:00:00Z</issued><created>2024-03-01</created></entry></feed>""",
    "json": r"""{"version": "https:\/\/jsonfeed.org\/version\/1.1", "items": [{"id": 7},
        {"id": "1", "url": "https://shop.test/news/1", "external_url": "https://other.test/",
         "title": "Fish",
         "date_published": "2020-01-01T00:00:00Z", "date_modified": "2024-03-05T00:00:00Z"}]}""",
}


@pytest.mark.parametrize("form", FEEDS)
def test_feeds(form):
    body = FEEDS[form].encode()
    assert looks_like_index(body)
    title = {"rss 2": "Fish & chips", "atom with bases": "Fish", "json": "Fish"}.get(form, "")
    assert read_index(body, URL) == ("feed", ["https://shop.test/news/1"], [DAY], [], "", [title])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b'{"urls": []}', "not a sitemap"),
        (b"<!DOCTYPE html><html><body><feed>Not found", "HTML page"),
        (SITEMAP.encode()[:130], "well-formed XML: line 2"),
        (b"<urlset>" + b"<a>" * 5000, "well-formed"),
        (b'<!DOCTYPE x [<!ENTITY a "aaaa">]><urlset>&a;</urlset>', "entities"),
        (AS_SERVED["gzip"][:40], "cut short"),
        (gzip.compress(b"") * 20_000, "members"),
        (b'{"items": [' + b'{"id":' * 5000, "not a sitemap"),
        (b"\x1f\x8bnonsense", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(body, cause):
    with pytest.raises(InputError, match=cause):
        read_index(body, URL)


def test_limits(monkeypatch):
    monkeypatch.setattr(sitemaps, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(sitemaps, "MAX_ENTRIES", 1)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_index(gzip.compress(b" " * (8 << 20)), URL)
    with pytest.raises(InputError, match="limit of 1 entries"):
        read_index(SITEMAP.encode(), URL)


@pytest.mark.parametrize(
    "body",
    [b"", b'{"a": "<rss >"}', b"<products><feed/>", b"\x1f\x8bx", gzip.compress(b"a,b", mtime=0)],
)
def test_other_bodies_are_not_taken_for_an_index(body):
    assert not looks_like_index(body)


def test_damage_gives_an_index_or_an_input_error():
    rng = random.Random(2)
    bodies = [*AS_SERVED.values(), *(feed.encode() for feed in FEEDS.values())]
    for _ in range(1000):
        body = bytearray(rng.choice(bodies))
        for _ in range(rng.randrange(1, 4)):
            body[rng.randrange(len(body))] = rng.choice(b'<>&;:/"\0\xff ')
        try:
            index = read_index(bytes(body), URL)
        except InputError:
            continue
        assert len(index.urls) == len(index.dates)
