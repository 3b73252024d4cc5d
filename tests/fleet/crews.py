"""Workers that are sure to overlap, and a site that can hold them at a chosen point."""

import gzip
import json
import os
import threading
import uuid
from collections import Counter
from contextlib import suppress

from scrapy.settings.default_settings import DEFAULT_REQUEST_HEADERS

from tests.crawling import ShopSpider, wait_for

_NUMBER = "accept-encoding"  # a header that does not make its sender another asker
PATIENCE = float(os.environ.get("TEST_PATIENCE", 60))


class Gate:
    """Guards a site. A request waits while `holds(hit)` is true."""

    def __init__(self, site):
        self.holds = lambda hit: False
        self._changed = threading.Condition()
        self._inner, site.guard = site.guard, self

    def __call__(self, hit):
        with self._changed:
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self.holds(hit), PATIENCE)
        return self._inner and self._inner(hit)

    def hold(self, condition):
        with self._changed:
            self.holds = condition
            self._changed.notify_all()

    def open(self):
        self.hold(lambda hit: False)


class Crew:
    """Workers in one run. The first plans. Each tells the site its number."""

    def __init__(self, crawls, gate, spider=ShopSpider, **settings):
        self.workers = []
        self._crawls, self._gate, self._spider = crawls, gate, spider
        self._settings = {"CONCURRENT_REQUESTS": 2, **settings}
        self._first_hit = len(crawls.site.hits)

    @property
    def hits(self):
        return self._crawls.site.hits[self._first_hit :]

    def fetched(self, prefix="/p/", by=None):
        hits = (hit for hit in self.hits if by is None or worker_of(hit) == by)
        return [hit.path for hit in hits if hit.path.startswith(prefix)]

    def add(self, **settings):
        """Start one more worker, and wait until it has joined the run."""
        number = len(self.workers)
        headers = DEFAULT_REQUEST_HEADERS | {_NUMBER: str(number)}
        settings = self._settings | {"DEFAULT_REQUEST_HEADERS": headers} | settings
        self.workers.append(self._crawls.start(self._spider, **settings))
        wait_for(lambda: self.fetched("/", by=number), PATIENCE)

    def assemble(self, size, then=lambda hit: False, days=1.0):
        """Start `size` workers together. From then on, the gate holds what `then` says."""
        self._crawls.advance(days)
        self._gate.hold(lambda hit: True)
        for _ in range(size):
            self.add()
        self._gate.hold(then)
        return self

    def until_all_have_a_product(self, hit):
        return is_product(hit) and not all(self.fetched(by=n) for n in range(len(self.workers)))

    def await_product(self, worker):
        wait_for(lambda: self.fetched(by=worker), PATIENCE)

    def finish(self, killed=()):
        """The results of the workers that were not killed, all of which must have ended well."""
        results = [w.wait(PATIENCE) for n, w in enumerate(self.workers) if n not in killed]
        for result in results:
            assert result.exit_code == 0, result.log
            assert not result.stats.get("log_count/ERROR"), result.log
            assert "Traceback" not in result.log, result.log
        return results


class Feed:
    """What workers have stored in their feeds so far. With `batch`, in compressed files."""

    def __init__(self, folder, batch=0):
        self._folder, self._batch = folder / "feeds", batch

    def setting(self):
        options = {"format": "jsonlines", "uri_params": lambda given, _: given | _unique()}
        if self._batch:
            options["batch_item_count"] = self._batch
            options["postprocessing"] = ["scrapy.extensions.postprocessing.GzipPlugin"]
        return {f"{self._folder}/%(batch_id)d-%(unique)s": options}

    def prices(self):
        items = []
        for path in self._folder.glob("*"):
            with suppress(EOFError):
                data = gzip.decompress(path.read_bytes()) if self._batch else path.read_bytes()
                items += map(json.loads, data.split(b"\n")[:-1])
        return prices(items)

    def latest(self):
        """Prices only rise."""
        return sorted(dict(self.prices()).items())


def _unique():
    return {"unique": uuid.uuid4().hex}


def worker_of(hit):
    number = hit.headers.get(_NUMBER, "")
    return int(number) if number.isdigit() else None


def is_product(hit):
    return hit.path.startswith("/p/")


def prices(items):
    """Sorted, with repeats."""
    return sorted((item["name"], int(item["price"])) for item in items)


def output(results):
    return prices(item for result in results for item in result.items)


def catalogue(shop, numbers=None):
    numbers = shop.prices if numbers is None else numbers
    return sorted((f"Product {number}", shop.prices[number]) for number in numbers)


def repeats(paths):
    return [path for path, count in Counter(paths).items() if count > 1]
