"""A shop that can fail and lie, and seeded histories of what befalls it between crawls."""

import math
import random
from dataclasses import dataclass
from hashlib import sha1
from urllib.parse import urlsplit
from zlib import crc32

from tests.crawling import DAY, START, ShopSpider
from tests.hints.sites import urlset
from tests.website import Answer, html

SOURCES = ("sitemap", "cards", "validators")
OUTAGES = ("404", "503", "empty lists")


class PathFingerprinter:
    """The sample is drawn by fingerprint, so the server's port must not decide what it finds."""

    def fingerprint(self, request):
        return sha1(urlsplit(request.url)._replace(netloc="").geturl().encode()).digest()


class Market:
    """A front page, a list for each section, and products. Pages are made when they are asked for.

    It has those of SOURCES that are `offered`. One that is `lying` stays as it was through an edit.
    """

    def __init__(self, site, crawls, products=60, sections=3, offered=(), folders=True):
        self.site, self.crawls, self.now = site, crawls, START
        self.sections, self.folders = sections, folders
        self.offered, self.lying = set(offered), set()
        self.outage, self.down = None, range(sections)  # one of OUTAGES, and the sections it hits
        self.skew = 0.0  # the days by which the crawler's clock is wrong
        self.prices, self._told = {}, {source: {} for source in SOURCES}
        for _ in range(products):
            self.add(START - 50 * DAY)
        site.guard = self._answer
        crawls.settings |= {
            "RETRY_ENABLED": False,
            "REQUEST_FINGERPRINTER_CLASS": PathFingerprinter,
        }

    def add(self, time=None):
        number = max(self.prices, default=-1) + 1
        self.prices[number] = 100 + number
        self._tell(number, SOURCES, time or self.now)

    def edit(self, numbers):
        for number in numbers:
            self.prices[number] += 1
            self._tell(number, set(SOURCES) - self.lying, self.now + 60)

    def section(self, section):
        return [number for number in self.prices if number % self.sections == section]

    def path(self, number):
        return f"/p/{f'{number % self.sections}/' * self.folders}{number}"

    def crawl(self, days=1.0, **settings):
        """The result has the `claim`, and the `truth`: the share of products that are right."""
        self.now += days * DAY
        clock = self.crawls.settings["FRESHNESS_CLOCK"]()
        days = (self.now - clock) / DAY + self.skew
        run = self.crawls.run(ShopSpider, days=days, **settings)
        got = {(item["name"], item["price"]) for item in run.items}
        right = [(f"Product {n}", str(price)) in got for n, price in self.prices.items()]
        run.claim, run.truth = run.stats["freshness/expected_freshness"], sum(right) / len(right)
        return run

    def _tell(self, number, sources, time):
        for source in sources:
            self._told[source][number] = time if source == "sitemap" else self.prices[number]

    def _answer(self, hit):
        _, kind, *numbers = hit.path.split("/")
        if not kind:
            links = (
                f'<li><a class="list" href="/list/{n}">List {n}</a>' for n in range(self.sections)
            )
            return html(f"<p>Welcome to the shop.</p><ul>{''.join(links)}</ul>", "Shop")
        if kind == "sitemap.xml" and "sitemap" in self.offered:
            dates = self._told["sitemap"]
            return urlset((self.site.url(self.path(n)), dates[n]) for n in self.prices)
        if kind not in ("list", "p"):
            return None
        number = int(numbers[-1])
        outage = self.outage if number % self.sections in self.down else None
        if outage in ("404", "503"):
            return Answer("Sorry", int(outage))
        if kind == "list":
            return self._list(number, [] if outage else self.section(number))
        return self._product(number, hit) if number in self.prices else None

    def _list(self, section, numbers):
        cards = "".join(
            f'<li><a class="p" href="{self.path(n)}">Product {n}</a>'
            + f" <b>${self._told['cards'][n]}.00</b>" * ("cards" in self.offered)
            for n in numbers
        )
        return html(f"<p>In stock:</p><ul>{cards}</ul>", f"List {section}")

    def _product(self, number, hit):
        headers = {}
        if "validators" in self.offered:
            headers["ETag"] = f'"{crc32(b"%d" % self._told["validators"][number])}"'
            if hit.headers.get("if-none-match") == headers["ETag"]:
                return Answer(status=304)
        price = f'<p>Price: <b class="price">{self.prices[number]}</b></p>'
        page = html(f"<p>A fine product, made to last.</p>{price}", f"Product {number}")
        return Answer(page, headers=headers)


@dataclass
class Step:
    """One run of a history."""

    events: list[str]  # since the run before
    is_healthy: bool
    has_recovered: bool  # it is the first healthy run after an outage
    run: object

    @property
    def gap(self):
        return self.run.claim - self.run.truth

    def __str__(self):
        run = self.run
        figures = f"claimed {run.claim:.3f}, true {run.truth:.3f}, {len(run.hits):3} requests"
        return f"{figures}  {', '.join(self.events)}"


class History:
    """Iterating over it makes the runs. The site stays as a run saw it until the next is asked for.

    Each product changes at a rate of its own. From the fourth run on, every other run comes after
    a mass edit, an outage, a source that starts or stops lying, or a jump of the crawler's clock.
    """

    def __init__(self, seed, site, crawls, runs=12, products=(60, 140)):
        self._random = rng = random.Random(seed)
        offered = [source for source in SOURCES if rng.random() < 0.5]
        sizes = rng.randint(*products), rng.randint(2, 6)
        self.market = Market(site, crawls, *sizes, offered, folders=rng.random() < 0.5)
        self._runs, self._days = runs, rng.choice([1 / 24, 1, 1, 3])
        self._rate = math.exp(rng.uniform(math.log(0.001), math.log(0.1)))  # changes a run
        self._paces = {}
        self._outage_ends = self._skew_ends = 0

    def __str__(self):
        market = self.market
        return (
            f"{len(market.prices)} products in {market.sections} sections, {sorted(market.offered)}"
            f", {self._rate:.1%} change between runs {self._days * 24:g} hours apart"
        )

    def __iter__(self):
        return self.steps()

    def steps(self, **settings):
        rng, market = self._random, self.market
        kinds = [self._mass_edit, self._outage, self._lie, self._jump]
        for number in range(self._runs):
            was_down, events = market.outage, []
            if number >= self._outage_ends:
                market.outage = None
            if number == self._skew_ends and market.skew:
                market.skew, events = 0, ["the clock is right again"]
            if number:
                self._edit()
            if number >= 3 and rng.random() < 0.5:
                events.append(rng.choice(kinds)(number))
            if market.outage:
                events.append(f"{market.outage} in sections {list(market.down)}")
            run = market.crawl(self._days, **settings)
            is_healthy = not market.outage
            yield Step([*filter(None, events)], is_healthy, bool(was_down) and is_healthy, run)

    def _edit(self):
        rng, market = self._random, self.market
        if rng.random() < 0.3:
            market.add()
        if rng.random() < 0.3:
            del market.prices[rng.choice(list(market.prices)[:-1])]
        for number in market.prices:
            pace = self._paces.setdefault(number, rng.lognormvariate(-0.5, 1))  # 1 on average
            if rng.expovariate(self._rate * pace) < 1:
                market.edit([number])

    def _mass_edit(self, number):
        rng, market = self._random, self.market
        section = rng.choice([None, rng.randrange(market.sections)])
        share = rng.choice([1, rng.uniform(0.2, 1)])
        products = market.prices if section is None else market.section(section)
        market.edit([product for product in products if rng.random() < share])
        return f"{share:.0%} of {'all' if section is None else f'section {section}'} edited"

    def _outage(self, number):
        rng, market = self._random, self.market
        market.outage, self._outage_ends = rng.choice(OUTAGES), number + rng.randint(1, 4)
        market.down = rng.choice([range(market.sections), [rng.randrange(market.sections)]])

    def _lie(self, number):
        if not (offered := sorted(self.market.offered)):
            return None
        self.market.lying ^= {self._random.choice(offered)}
        return f"lying: {sorted(self.market.lying)}"

    def _jump(self, number):
        rng = self._random
        self.market.skew = rng.choice([-1, 1]) * rng.choice([0.1, 2, 40, 365])
        self._skew_ends = number + rng.choice([1, 1, 3, self._runs])
        return f"the clock is {self.market.skew:+g} days off"


def longest_boast(steps, margin=0.05):
    """The most runs in a row that claim more than `margin` above the truth."""
    longest = streak = 0
    for step in steps:
        streak = streak + 1 if step.gap > margin else 0
        longest = max(longest, streak)
    return longest
