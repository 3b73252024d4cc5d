"""Requests saved and items right on recordings of real web applications, with default settings.

    python -m benchmarks.applications FOLDER/shop.tar.xz FOLDER/blog.tar.xz ...

A recording is a tar file, with one of the names in benchmarks/recorded_spiders.py. Its `days.json`
lists the days, each with a Unix `time` and the `responses`: for each URL a status, headers, and the
name of a file in `bodies/`. As the real servers did, it refuses a request that lacks the token or
the day's session.

Every crawler runs once a day. The first day, on which all download everything, is not scored. Every
request counts: a 304, robots.txt and sitemaps too. An item is right if plain Scrapy gives the same
on that day, and wrong if it does not. A change is an item of plain Scrapy's that it did not give
the day before. deltafetch is scored by the table that its runs add up to.
"""

import argparse
import json
import tarfile
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from scrapy import Request, Spider

from benchmarks import daily
from benchmarks.recorded_spiders import SPIDERS, TOKEN, Tracker


@dataclass
class Day:
    time: float
    replies: dict[str, daily.Reply]

    def admits(self, request: Request) -> bool:
        if request.url.startswith("https://catalog.example/api/"):
            return request.headers.get("Authorization") == TOKEN.encode()
        if request.url.startswith("https://tracker.example/acme/"):
            _, headers, _ = self.replies[Tracker.login]
            session = headers["Set-Cookie"][0].partition(";")[0]
            return session.encode() in (request.headers.get("Cookie") or b"")
        return True


def read_recording(path: Path) -> list[Day]:
    with tarfile.open(path) as archive:
        files = {Path(m.name).name: archive.extractfile(m).read() for m in archive if m.isfile()}
    return [
        Day(
            day["time"],
            {url: (*head, files[body]) for url, (*head, body) in day["responses"].items()},
        )
        for day in json.loads(files["days.json"])
    ]


async def crawl(kind: str, spider: type[Spider], days: list[Day]) -> tuple[list[daily.Run], int]:
    """The runs, and the bytes that are stored after the last."""
    with daily.Crawler(kind, ROBOTSTXT_OBEY=True) as crawler:
        runs = [await crawler.run(spider, day.replies.get, day.time, day.admits) for day in days]
        for before, run in pairwise(runs) if kind == daily.DELTA else ():
            table = {item.get("url") or item["id"]: item for item in before.items + run.items}
            run.items = list(table.values())
        files = (path for path in Path(crawler.name).rglob("*") if path.is_file())
        return runs, sum(path.stat().st_size for path in files)


def score(runs: list[daily.Run], truths: list[daily.Run], stored: int) -> str:
    def items(run: daily.Run) -> Counter[str]:
        return Counter(json.dumps(item, sort_keys=True) for item in run.items)

    changes = [items(truth) - items(before) for before, truth in pairwise(truths)]
    runs, truths = runs[1:], truths[1:]
    found = sum((items(run) & news).total() for run, news in zip(runs, changes, strict=True))
    made, full = (sum(len(run.requests) for run in each) for each in (runs, truths))
    given, due = (sum(len(run.items) for run in each) for each in (runs, truths))
    right = [(items(run) & items(truth)).total() for run, truth in zip(runs, truths, strict=True)]
    worst = min(count / len(truth.items) for count, truth in zip(right, truths, strict=True))
    size = f"{stored / len(truths[-1].requests) / 1000:.1f}" if stored else ""
    return (
        f"{made:9,}{1 - made / full:8.1%}{sum(right) / due:8.1%}{worst:11.1%}"
        f"{(given - sum(right)) / due:8.1%}{found / sum(map(Counter.total, changes)):12.1%}"
        f"{size:>11}"
    )


async def main(recordings: dict[str, Path], most_days: int | None) -> None:
    print(f"{'':42} requests   saved   right  worst day   wrong  on its day  kB a page")
    for name, path in recordings.items():
        days = read_recording(path)[:most_days]
        for spider in SPIDERS[name]:
            truths, label = None, name if spider.name == name else f"{name}, {spider.name}"
            for kind in daily.PLAIN, daily.OURS, daily.CACHE, daily.DELTA:
                runs, stored = await crawl(kind, spider, days)
                truths = truths or runs
                print(f"{label:24}{kind:18}{score(runs, truths, stored)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--days", type=int, help="only so many of the first")
    options = parser.parse_args()
    named = {path.name.partition(".")[0]: path for path in options.recordings}
    if not (named.keys() <= SPIDERS.keys() and all(map(Path.is_file, named.values()))):
        parser.error(f"give files with these names: {', '.join(SPIDERS)}")
    if options.days is not None and options.days < 2:
        parser.error("--days must be at least 2")
    daily.run(main(named, options.days))
