"""Recrawls a real site with the example project's CrawlSpider: Python's HTML documentation.

    python benchmarks/python_docs.py /usr/share/doc/python3/html [--store redis://...]

One sentence is edited in five pages and the navigation in all. A full run has to find exactly those
five, and a run with a budget of 50 has to write every page's item all the same.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urldefrag

PROJECT = Path(__file__).parents[1] / "example_project"
START, DAY = 1_900_000_000, 86_400
SENTENCE = re.compile(r'(role="main".*?<p>[^<]*?) the ', re.DOTALL)


def clock():
    return float(os.environ["BENCHMARK_NOW"])


class ChangeLog:
    """A Scrapy extension that prints what a crawl found."""

    @classmethod
    def from_crawler(cls, crawler):
        from scrapy import signals

        from scrapy_freshness.signals import page_changed

        log = cls()
        log.stats, log.changed = crawler.stats, []
        crawler.signals.connect(log.on_change, page_changed)
        crawler.signals.connect(log.on_close, signals.spider_closed)
        return log

    def on_change(self, url):
        self.changed.append(urldefrag(url).url)

    def on_close(self):
        print(json.dumps({"changed": self.changed, **self.stats.get_stats()}, default=str))


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def crawl(url, day, folder, **settings):
    feed = folder / "items.jsonl"
    settings |= {"FRESHNESS_CLOCK": "python_docs.clock", "LOG_LEVEL": "WARNING"}
    settings["EXTENSIONS"] = json.dumps({"python_docs.ChangeLog": 0})
    command = [sys.executable, "-m", "scrapy", "crawl", "site", "-a", f"url={url}", "-O", feed]
    command += [f"-s{name}={value}" for name, value in settings.items()]
    environment = os.environ | {
        "BENCHMARK_NOW": str(START + day * DAY),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path[1:]]),
        "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
    }
    done = subprocess.run(command, cwd=PROJECT, env=environment, stdout=subprocess.PIPE, check=True)
    with feed.open(encoding="utf-8") as lines:
        return json.loads(done.stdout), sorted(_page(line) for line in lines)


def _page(item):
    """Which of a page's fragments a crawl meets first is a matter of chance."""
    return urldefrag(json.loads(item)["url"]).url


def edit(site, pages):
    for path in site.rglob("*.html"):
        text = path.read_text("utf-8")
        text = text.replace(">modules</a>", ">all modules</a>").replace("Report a Bug", "Report it")
        if path in pages:
            text = SENTENCE.sub(r"\1 that other ", text, count=1)
        path.write_text(text, "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("html", type=Path)
    parser.add_argument("--store", help="a Redis URL; the default is SQLite in a temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site = Path(shutil.copytree(options.html, folder / "site", ignore_dangling_symlinks=True))
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=site))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}/"
        store = {"FRESHNESS_STORE": options.store or folder, "FRESHNESS_NAMESPACE": uuid.uuid4()}
        run = partial(crawl, base + "index.html", folder=folder, **store)

        _, pages = run(0)
        paths = (site / url.removeprefix(base) for url in pages)
        prose = [
            path for path in paths if path.is_file() and SENTENCE.search(path.read_text("utf-8"))
        ]
        edited = random.Random(0).sample(prose, 5)
        edit(site, edited)
        full, _ = run(1, FRESHNESS_MODE="full")
        batch, written = run(2, FRESHNESS_BUDGET="50/run")

    exact = sorted(full["changed"]) == sorted(base + str(p.relative_to(site)) for p in edited)
    # Looking for a sitemap comes out of the budget too.
    spent = sum(batch.get(f"freshness/requests/{role}", 0) for role in ("revisited", "sitemaps"))
    print(f"first run: {len(pages)} items")
    print(f"full run: {len(full['changed'])} pages changed, the edited ones: {exact}")
    print("".join(f"  {url}\n" for url in sorted(full["changed"])), end="")
    print(f"batch run: {spent} of the budget spent, {len(written)} items")
    sys.exit(not (exact and spent == 50 and written == pages))


if __name__ == "__main__":
    main()
