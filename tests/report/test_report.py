"""`scrapy freshness report`: its figures, and the page in a real browser."""

import json
import os
import subprocess
from contextlib import closing

import pytest
from parsel import Selector

from scrapy_freshness.pages.page import Record
from scrapy_freshness.stores.protocol import Write
from tests.crawling import Crawls, ShopSpider
from tests.report.verbs import opened, output
from tests.servers import program
from tests.website import Shop, Site

MARKUP = '"></td></title><img src=/leak><script>document.title="ran"</script>\x1b[2J'

# Frames of the same origin, which a script can measure. Each takes its scheme from its element.
VIEWER = """<!doctype html><pre></pre>
<iframe src=/report style="width: 1200px; color-scheme: light"></iframe>
<iframe src=/report style="width: 340px; color-scheme: dark"></iframe>
<script>onload = () => document.querySelector("pre").textContent = JSON.stringify(
  Array.from(frames, frame => {
    const page = frame.document, all = css => [...page.querySelectorAll(css)];
    const box = element => element.getBoundingClientRect();
    return {
      title: page.title,
      text: page.body.textContent,
      background: frame.getComputedStyle(page.body).backgroundColor.match(/\\d+/g).map(Number),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      spilling: all("section *").filter(e => box(e).right > box(e.closest("section")).right).length,
      charts: all("svg[role=img]").map(chart => [box(chart).width, box(chart).height]),
      bars: all(".plot rect").filter(bar => box(bar).height > 0).length,
      active: all("script, img, iframe").length,
      links: all("a").map(link => link.protocol),
    };
  }))</script>"""


def report(crawls):
    output(crawls, "report", "shop", "-o", "out.html")
    return (crawls.folder / "out.html").read_text()


def rows(page, title):
    found = Selector(page).xpath("//section[h2=$title]//tbody/tr", title=title)
    return [row.xpath("td").xpath("string()").getall() for row in found]


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    """A first crawl, then four runs of 11 revisits."""
    folder = tmp_path_factory.mktemp("week")
    with closing(Site()) as site, closing(Crawls(site, folder, folder / "store")) as crawls:
        shop, crawls.changed = Shop(site), []
        crawls.run(ShopSpider)
        for _ in range(4):
            shop.reprice(0, 1, 2, 3)
            run = crawls.run(ShopSpider, FRESHNESS_BUDGET="11/run")
            crawls.changed += [path for _, path in run.signals]
        crawls.advance()
        yield crawls


def test_the_figures_are_those_of_the_runs(week):
    page = report(week)
    saved, _, pages, changes = Selector(page).css(".value::text").getall()
    assert (saved, pages, changes) == (f"{11 / 23:.1%}", "23", str(len(week.changed)))
    assert not Selector(page).xpath(
        "//section[h2!='Hints' and h2!='Sitemaps and feeds']/p[@class='empty']"
    )
    assert {"/p/" + row[0].rpartition("/")[2] for row in rows(page, "Latest changes")} == set(
        week.changed
    )
    assert rows(page, "Clusters")[0][1] == "20"
    assert any("nav" in row[0] for row in rows(page, "Ignored as noise"))
    budgets = rows(page, "What another budget would buy")
    assert [row[1] for row in budgets[1:]] == ["5.5", "11", "22", "23"]
    freshness = [float(row[-1].rstrip("%")) for row in budgets]
    assert freshness == sorted(freshness)
    assert budgets[-1][2] == "100%"


def test_a_report_after_one_run_or_on_no_pages_says_what_is_missing(shop, crawls_on_each_store):
    crawls = crawls_on_each_store
    crawls.run(ShopSpider)
    assert "This needs revisits" in report(crawls)
    assert "cannot write" in output(crawls, "report", "-o", "no/such/folder.html", code=1)
    output(crawls, "forget", "*", "--yes")
    assert "No page is known yet" in report(crawls)


def test_in_a_browser(week, tmp_path):
    chromium = program("chromium")
    with opened(week) as store:
        for number, (key, data) in enumerate(row for rows in store.scan("record") for row in rows):
            record = Record.load(data)
            record.url = ("javascript:", "http://127.0.0.1/" + "long" * 100)[number % 2] + MARKUP
            record.cluster, record.callback_name, record.regions = MARKUP, MARKUP, (MARKUP,)
            store.restore([Write(key, record=record.dump())])
    site = week.site
    site.pages, site.hits = {"/": VIEWER, "/report": report(week)}, []
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={tmp_path}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    command = [chromium, *flags, "--dump-dom", site.url("/")]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    desktop, phone = json.loads(Selector(dom).css("pre::text").get())
    assert {hit.path for hit in site.hits} <= {"/", "/report", "/favicon.ico"}
    assert min(desktop["background"]) > 200 > 50 > max(phone["background"])
    for view in desktop, phone:
        assert view["title"] == "Freshness of scrapybot/shop"
        assert "<img src=/leak>" in view["text"]
        assert (view["active"], view["overflow"], view["spilling"]) == (0, 0, 0)
        assert set(view["links"]) == {"http:"}
        assert len(view["charts"]) == 4
        assert all(width > 200 and height > 150 for width, height in view["charts"])
        assert view["bars"] == 1 + 2 * 4
