"""Peak memory on a site of very large pages, beside plain Scrapy.

    python -m benchmarks.large_pages [--pages 60] [--megabytes 5]

The pages are seeded reports on loopback: sections of prose, each with a table. Between the runs the
bytes of all differ, and a tenth are edited. Needs Linux.
"""

import argparse
import random
import tempfile
from contextlib import closing
from statistics import median

from benchmarks.archive import WORDS
from benchmarks.crawl import ADDON, crawl
from tests.website import Hit, Site, html


class Reports(closing):
    """A front page, one list, and `size` pages of so many `megabytes`."""

    def __init__(self, size: int, megabytes: float) -> None:
        self.size, self.day, self._site = size, 0, Site()
        self._site.guard, self.url = self._answer, self._site.url("")
        rng = random.Random(0)
        self._sections = [_section(rng) for _ in range(5000)]
        self._count = int(megabytes * 1e6 * len(self._sections) / sum(map(len, self._sections)))
        super().__init__(self._site)

    def __enter__(self) -> "Reports":
        return self

    def _answer(self, hit: Hit) -> str | None:
        match hit.path.split("/")[1:]:
            case [""]:
                return html('<a href="/reports">Reports</a>')
            case ["reports"]:
                return html("".join(f'<p><a href="/reports/{n}">{n}</a>' for n in range(self.size)))
            case ["reports", number]:
                text = "".join(random.Random(number).choices(self._sections, k=self._count))
                edition = self.day if int(number) % 10 == 0 else 0
                menu = f'<a href="/">Home</a> Day {self.day}'
                return html(text, f"Report {number}, edition {edition}", menu)
        return None


def _section(rng: random.Random) -> str:
    def words(count: int) -> str:
        return " ".join(rng.choices(WORDS, k=count)).capitalize()

    rows = "".join(f"<tr><td>{words(3)}</td><td>{rng.randrange(10_000)}</td></tr>" for _ in "12345")
    prose = "".join(f"<p>{words(80)}.</p>" for _ in "123")
    return f'<section class="part"><h2>{words(4)}</h2>{prose}<table>{rows}</table></section>'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pages", type=int, default=60)
    parser.add_argument("--megabytes", type=float, default=5)
    parser.add_argument("--passes", type=int, default=3, help="their median counts")
    options = parser.parse_args()
    runs = {
        "plain Scrapy": None,
        "first run": {},
        "second run": {},
        "third run, full": {"FRESHNESS_MODE": "full"},
    }
    costs = {name: [] for name in runs}
    with Reports(options.pages, options.megabytes) as site:
        for _ in range(options.passes):
            with tempfile.TemporaryDirectory() as folder:
                for site.day, (name, own) in enumerate(runs.items()):
                    settings = {} if own is None else ADDON | own | {"FRESHNESS_STORE": folder}
                    costs[name].append(
                        crawl(site, **settings).expect("item_scraped_count", site.size)
                    )
    peaks = {name: median(cost.peak for cost in each) for name, each in costs.items()}
    print(f"{'':18}{'requests':>9}{'MB':>7}{'ratio':>7}")
    for name, peak in peaks.items():
        print(f"{name:18}{costs[name][0].requests:9}{peak:7.0f}{peak / peaks['plain Scrapy']:7.2f}")


if __name__ == "__main__":
    main()
