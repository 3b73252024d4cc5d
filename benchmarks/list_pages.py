"""What the prices on a shop's list pages are worth: real daily crawls against round robin.

    python -m benchmarks.list_pages [--hidden 0.05] [--per-page 48] [--budgets 5,8]

The seeded shop lists the newest products first, so each one that comes or goes shifts others
between list pages. A `hidden` share of the edits shows only on the product's own page. Freshness
compares the spider's output with the shop, over time. The crawl pays for every request, while
round robin pays only for its revisits of products: it is told of new ones for free.
"""

import argparse
import math
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np
from scrapy import Spider

from benchmarks import daily
from scrapy_freshness.simulation.comparison import Curve
from scrapy_freshness.simulation.peers import round_robin
from scrapy_freshness.simulation.timeline import Point, Timeline
from scrapy_freshness.simulation.trace import Life, Trace
from scrapy_freshness.units import DAY

START = 1_767_225_600.0
CATEGORIES = ("garden", "kitchen", "tools", "toys", "lighting")
RATE_SPREAD = 1.0  # of the logarithm of the products' rates
LIFETIME = 730  # days for which an average product is sold


@dataclass
class Product:
    """Times are in days."""

    number: int
    category: str
    added: float
    removed: float
    repriced: np.ndarray
    rewritten: np.ndarray

    def item(self, day: int) -> dict[str, object]:
        price = 20 + self.number % 70 + 3 * int((self.repriced <= day).sum())
        warranty = 2 + int((self.rewritten <= day).sum())
        text = f"Model {self.number} is made to last, and comes with {warranty} spare parts."
        return {"number": self.number, "price": f"${price}.99", "description": text}

    def life(self) -> Life:
        days = sorted([*self.repriced, *self.rewritten, self.removed])
        added, *changes = (START + DAY * day for day in (self.added, *days))
        return Life(str(self.number), added, changes, changes[-1])


class Shop:
    def __init__(self, options: argparse.Namespace) -> None:
        rng, days = np.random.default_rng(options.seed), options.days
        arrivals = np.sort(rng.uniform(0, days, rng.poisson(options.products * days / LIFETIME)))
        self.day, self.per_page = 0, options.per_page
        self.products: list[Product] = []
        for number, added in enumerate([0.0] * options.products + arrivals.tolist()):
            removed = added + rng.exponential(LIFETIME)
            rate = rng.lognormal(-(RATE_SPREAD**2) / 2, RATE_SPREAD) / options.days_between_edits
            end = min(removed, days)
            edits = rng.uniform(added, end, rng.poisson(rate * (end - added)))
            hidden = rng.random(len(edits)) < options.hidden
            category = str(rng.choice(CATEGORIES))
            product = Product(number, category, added, removed, edits[~hidden], edits[hidden])
            self.products.append(product)
        trace = Trace("shop", [p.life() for p in self.products], START, START + days * DAY)
        self.timeline = Timeline(trace, seconds=days * DAY, gap=DAY, pages=len(trace.pages), seed=0)

    def on_sale(self) -> list[Product]:
        return [product for product in self.products if product.added <= self.day < product.removed]

    def __call__(self, url: str) -> daily.Reply | None:
        body = self._page(urlsplit(url).path)
        return (200, daily.HTML, body.encode()) if body else None

    def _page(self, path: str) -> str | None:
        match path.split("/")[1:]:
            case [""]:
                links = "".join(f'<li><a rel="list" href="/{c}/1">{c}</a>' for c in CATEGORIES)
                return self._html("Shop", f"<p>Everything for the home.</p><ul>{links}</ul>")
            case ["product", number]:
                return self._product_page(self.products[int(number)])
            case [category, number] if category in CATEGORIES:
                return self._list_page(category, int(number))
        return None

    def _product_page(self, product: Product) -> str | None:
        if product.removed <= self.day:
            return None
        main = '<p class="price">{price}</p><p class="description">{description}</p>'
        return self._html(f"Model {product.number}", main.format(**product.item(self.day)))

    def _list_page(self, category: str, number: int) -> str | None:
        listed = [product for product in reversed(self.on_sale()) if product.category == category]
        pages = math.ceil(len(listed) / self.per_page)
        if number > pages:
            return None
        card = (
            '<li class="card"><a rel="product" href="/product/{number}"><img src="/{number}.jpg">'
            '<h2>Model {number}</h2></a><span class="price">{price}</span><button>Buy</button>'
        )
        shown = listed[(number - 1) * self.per_page : number * self.per_page]
        cards = "".join(card.format(**product.item(self.day)) for product in shown)
        more = f'<a rel="list" href="/{category}/{number + 1}">Next</a>' * (number < pages)
        return self._html(category, f"<p>{len(listed)} products</p><ul>{cards}</ul>{more}")

    def _html(self, title: str, main: str) -> str:
        nav = f'<nav><a href="/">Home</a> <a href="/offer-{self.day}">Offer {self.day}</a></nav>'
        return f"<!doctype html><title>{title}</title>{nav}<main><h1>{title}</h1>{main}</main>"


class ShopSpider(Spider):
    name = "shop"
    allowed_domains = ["shop.example"]
    start_urls = ["https://shop.example/"]

    def parse(self, response):
        yield from response.follow_all(css="a[rel=list]")
        yield from response.follow_all(css="a[rel=product]", callback=self.parse_product)

    def parse_product(self, response):
        yield {
            "number": int(response.url.rpartition("/")[2]),
            "price": response.css(".price::text").get(),
            "description": response.css(".description::text").get(),
        }


def stale_days(shop: Shop, items: dict[int, object]) -> list[float]:
    """For each product in the shop or the output: how much of the coming day its item is wrong."""
    truth = {product.number: product for product in shop.on_sale()}
    stale = [1.0] * len(items.keys() - truth.keys())
    for number, product in truth.items():
        edits = np.concatenate([product.repriced, product.rewritten, [product.removed]])
        right = items.get(number) == product.item(shop.day)
        stale.append(max(0.0, shop.day + 1 - edits[edits > shop.day].min()) if right else 1.0)
    return stale


async def measure(shop: Shop, budget: str) -> tuple[Point, float]:
    """The crawl's requests for each product and its freshness, and the lists' share of those."""
    paths, stale = [], []
    with daily.Crawler(daily.OURS, FRESHNESS_BUDGET=budget) as crawler:
        for day in range(shop.timeline.runs):
            shop.day = day
            run = await crawler.run(ShopSpider, shop, START + day * DAY)
            if day >= shop.timeline.warm_up:
                paths += [urlsplit(url).path for url in run.requests]
                stale += stale_days(shop, {item["number"]: item for item in run.items})
    lists = sum(not path.startswith("/product/") for path in paths)
    return Point(len(paths) / len(stale), 1 - float(np.mean(stale))), lists / len(paths)


async def main(options: argparse.Namespace) -> None:
    shop = Shop(options)
    peer = Curve(round_robin(shop.timeline, np.geomspace(0.01, 1, 40)))
    print("Budget  Requests a product a day  Of them lists  Freshness  Round robin needs  Ratio")
    for percent in options.budgets.split(","):
        (requests, freshness), lists = await measure(shop, f"{percent}%/run")
        needed = peer.revisits(freshness) or 1.0
        print(
            f"{percent:>5}%  {requests:>24.3f}  {lists:>13.0%}  {freshness:>9.4f}"
            f"  {needed:>17.3f}  {needed / requests:>5.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--products", type=int, default=1500)
    parser.add_argument("--per-page", type=int, default=48, help="cards on a list page")
    parser.add_argument(
        "--days-between-edits", type=float, default=60, help="a product's, on average"
    )
    parser.add_argument(
        "--hidden", type=float, default=0.05, help="share of edits not on the lists"
    )
    parser.add_argument("--days", type=int, default=60)
    parser.add_argument("--budgets", default="5,8", help="percent of the pages, a run")
    parser.add_argument("--seed", type=int, default=0)
    daily.run(main(parser.parse_args()))
