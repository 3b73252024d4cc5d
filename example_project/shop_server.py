"""A seeded shop whose prices change at different rates, served on loopback.

python shop_server.py --port 8000 --speed 1440    # a day a minute

Its reviews are in a JSON API: POST the client's secret to /api/token, and send the token that comes
back to /api/reviews?page=1. A POST to /next-day moves the shop a day ahead.
"""

import argparse
import json
import math
import random
import re
import secrets
import threading
import time
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DAY = 86400.0
PAGE_SIZE = 20
SALE_DAYS = 3
DAYS_BETWEEN_SALES = 90
PRODUCT_LIFE_DAYS = 600
REVIEWS_A_PRODUCT = 10  # when the shop opens
REVIEWS_A_PRODUCT_A_DAY = 0.03
REVIEW_LIFE_DAYS = 5000  # until its author withdraws it
CLIENT = {"client_id": "example", "client_secret": "open-sesame"}
OPINIONS = (
    "Broke in a week.",
    "Not as shown.",
    "Does the job.",
    "Good value.",
    "Could not be better.",
)
# How often a typical product of each category changes its price, in changes a day.
CATEGORIES = {"electronics": 0.15, "toys": 0.04, "kitchen": 0.02, "garden": 0.01, "books": 0.003}
STYLES = ("Classic", "Compact", "Deluxe", "Everyday", "Nordic", "Pocket", "Rustic", "Urban")
MAKERS = ("Alder", "Birchwood", "Cobalt", "Dunlin", "Ember", "Fjord", "Granite", "Heron")
ADS = ("Cheap flights", "Learn a language", "Car insurance", "Meal kits", "Faster broadband")
PROMOTIONS = ("Gift cards", "Newsletter", "Our stores", "Student offers", "Careers", "Our app")


class Events:
    """A Poisson process, drawn as far as it is asked about, and the same whenever it is asked."""

    def __init__(self, seed: str, per_day: float) -> None:
        self._random = random.Random(seed)
        self._per_day = per_day
        self._days = [-math.inf, self._random.expovariate(per_day)]

    def count(self, day: float) -> int:
        while self._days[-1] <= day:
            self._days.append(self._days[-1] + self._random.expovariate(self._per_day))
        return bisect(self._days, day) - 1

    def day_of(self, count: int) -> float:
        """The day of an event that has been counted."""
        return self._days[count]


@dataclass
class Product:
    path: str
    name: str
    category: str
    base_price: float
    listed: float
    delisted: float
    repricings: Events
    stock_outs: Events
    rewrites: Events


class Shop:
    """The shop's state is a function of its seed and of the time since it was made."""

    def __init__(self, products: int = 200, seed: int = 1, clock: Callable[[], float] = time.time):
        self.clock = clock
        self.requests = 0
        self._seed = seed
        self._opened = clock()
        self._lock = threading.RLock()
        self._noise = random.Random(seed)
        self._sales = {
            name: Events(f"{seed} {name}", 1 / DAYS_BETWEEN_SALES) for name in CATEGORIES
        }
        self._first_products = products
        self._arrivals = Events(f"{seed} arrivals", products / PRODUCT_LIFE_DAYS)
        self._products = [self._make_product(number, 0.0) for number in range(products)]
        self._postings = Events(f"{seed} reviews", products * REVIEWS_A_PRODUCT_A_DAY)
        self._reviews: list[tuple[float, dict[str, object]]] = []  # with the day of withdrawal
        self._tokens: set[str] = set()

    def catalogue(self) -> dict[str, dict[str, object]]:
        """The truth at this moment: the fields of each listed product, by its path."""
        with self._lock:
            day = self._day()
            return {product.path: self._facts(product, day) for product in self._listed(day)}

    def reviews(self) -> list[dict[str, object]]:
        """The reviews at this moment, the newest first."""
        with self._lock:
            day, first = self._day(), self._first_products * REVIEWS_A_PRODUCT
            for number in range(len(self._reviews), first + self._postings.count(day)):
                posted = self._postings.day_of(number - first + 1) if number >= first else 0.0
                self._reviews.append(self._make_review(number, posted))
            return [review for withdrawn, review in reversed(self._reviews) if day < withdrawn]

    def skip_day(self) -> int:
        """Move the shop a day ahead of its clock, and return the days since it opened."""
        with self._lock:
            self._opened -= DAY
            return int(self._day())

    def respond_to_api(self, path: str, authorization: str, body: bytes) -> tuple[int, object]:
        """The status and the JSON value for a call to the API."""
        with self._lock:
            self.requests += 1
            if path == "/api/token":
                with suppress(ValueError):
                    if json.loads(body) == CLIENT:
                        self._tokens.add(token := secrets.token_hex(16))
                        return 200, {"access_token": token}
                return 401, {"error": "invalid_client"}
            if authorization.removeprefix("Bearer ") not in self._tokens:
                return 401, {"error": "invalid_token"}
            if not (match := re.fullmatch(r"/api/reviews\?page=([1-9]\d{0,5})", path)):
                return 404, {"error": "not_found"}
            page, reviews = int(match[1]), self.reviews()
            return 200, {
                "reviews": reviews[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
                "next": f"/api/reviews?page={page + 1}"
                if len(reviews) > page * PAGE_SIZE
                else None,
            }

    def respond(self, path: str) -> tuple[int, str]:
        """The status and the body for a path."""
        with self._lock:
            self.requests += 1
            if path == "/robots.txt":
                return 200, "User-agent: *\nDisallow: /info/\n"
            if content := self._content(path, self._day()):
                return 200, self._page(*content)
            return 404, self._page("Not found", "<p>There is no such page.</p>")

    @contextmanager
    def serve(self, port: int = 0) -> Iterator[str]:
        """Serve the shop from a thread, and give its address."""
        handler = type("Handler", (_Handler,), {"shop": self})
        with _Server(("127.0.0.1", port), handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/"
            finally:
                server.shutdown()

    def _day(self) -> float:
        day = max(0.0, (self.clock() - self._opened) / DAY)
        while len(self._products) < self._first_products + self._arrivals.count(day):
            number = len(self._products)
            listed = self._arrivals.day_of(number - self._first_products + 1)
            self._products.append(self._make_product(number, listed))
        return day

    def _make_product(self, number: int, listed: float) -> Product:
        seed = f"{self._seed} {number}"
        draw = random.Random(seed)
        category = draw.choice(list(CATEGORIES))
        return Product(
            path=f"/{category}/product-{number}",
            name=f"{draw.choice(MAKERS)} {draw.choice(STYLES)} {100 + number}",
            category=category,
            base_price=draw.uniform(8, 300),
            listed=listed,
            delisted=listed + draw.expovariate(1 / PRODUCT_LIFE_DAYS),
            repricings=Events(f"{seed} price", CATEGORIES[category] * draw.lognormvariate(0, 0.8)),
            stock_outs=Events(f"{seed} stock", 1 / 300),
            rewrites=Events(f"{seed} text", 1 / 1000),
        )

    def _make_review(self, number: int, posted: float) -> tuple[float, dict[str, object]]:
        draw = random.Random(f"{self._seed} review {number}")
        product, stars = self._products[draw.randrange(self._first_products)], draw.randint(1, 5)
        review = {
            "id": number,
            "product": product.name,
            "stars": stars,
            "text": OPINIONS[stars - 1],
        }
        return posted + draw.expovariate(1 / REVIEW_LIFE_DAYS), review

    def _listed(self, day: float) -> list[Product]:
        return [product for product in self._products if product.listed <= day < product.delisted]

    def _facts(self, product: Product, day: float) -> dict[str, object]:
        draw = random.Random(f"{self._seed} {product.path} {product.repricings.count(day)}")
        price = product.base_price * draw.uniform(0.85, 1.15)
        sales, stock_outs = self._sales[product.category], product.stock_outs
        if day - sales.day_of(sales.count(day)) < SALE_DAYS:
            price *= 0.8
        warranty = 12 + 6 * product.rewrites.count(day)
        return {
            "name": product.name,
            "category": product.category,
            "price": Decimal(f"{price:.2f}"),
            "in_stock": day - stock_outs.day_of(stock_outs.count(day)) > 5,
            "description": f"The {product.name} is built to last. Guaranteed {warranty} months.",
        }

    def _content(self, path: str, day: float) -> tuple[str, str] | None:
        """A page's title and main content."""
        if path == "/":
            links = (
                f'<li><a class="category" href="/{c}/">{c.title()}</a></li>' for c in CATEGORIES
            )
            return "Departments", f"<ul>{''.join(links)}</ul>"
        if listing := re.fullmatch(r"/(\w+)/(?:\?page=([1-9]\d{0,5}))?", path):
            return self._list(listing[1], int(listing[2] or 1), day)
        number = re.fullmatch(r"/\w+/product-(\d{1,9})", path)
        if not number or int(number[1]) >= len(self._products):
            return None
        product = self._products[int(number[1])]
        if product.path != path or not product.listed <= day < product.delisted:
            return None
        facts = self._facts(product, day)
        return product.name, (
            f'<p class="category">{product.category}</p>{_offer(facts)}'
            f'<p class="description">{facts["description"]}</p>'
        )

    def _list(self, category: str, page: int, day: float) -> tuple[str, str] | None:
        products = [product for product in self._listed(day) if product.category == category]
        shown = products[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        if category not in CATEGORIES or (page > 1 and not shown):
            return None
        cards = "".join(
            f'<li class="product"><a href="{product.path}">{product.name}</a>'
            f"{_offer(self._facts(product, day))}</li>"
            for product in shown
        )
        more = f'<a rel="next" href="/{category}/?page={page + 1}">Next</a>'
        return category.title(), f"<ul>{cards}</ul>{more * (len(products) > page * PAGE_SIZE)}"

    def _page(self, title: str, content: str) -> str:
        """Wrap content in navigation, an ad and a footer that differ at every request."""
        noise = self._noise
        promotions = "".join(
            f'<a href="/info/{PROMOTIONS.index(name)}">{name}</a> '
            for name in noise.sample(PROMOTIONS, 3)
        )
        return (
            f'<!DOCTYPE html><html lang="en"><head><title>{title}</title>'
            f'<script>window.visit = "{noise.getrandbits(64):x}"</script></head><body>'
            f'<header><nav><a href="/">Home</a> {promotions}</nav></header>'
            f"<main><h1>{title}</h1>{content}</main>"
            f'<aside class="ad">{noise.choice(ADS)}: save {noise.randrange(5, 60)}%</aside>'
            f"<footer>Served in {noise.randrange(3, 90)} ms</footer></body></html>"
        )


def _offer(facts: dict[str, object]) -> str:
    stock = "In stock" if facts["in_stock"] else "Sold out"
    return f'<p class="price">${facts["price"]}</p><p class="stock">{stock}</p>'


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # Scrapy opens its connections all at once


class _Handler(BaseHTTPRequestHandler):
    shop: Shop
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # headers and body in one packet

    def do_GET(self) -> None:
        if self.path.startswith("/api/"):
            self._call_api(b"")
        else:
            kind = "text/plain" if self.path.endswith(".txt") else "text/html"
            self._send(*self.shop.respond(self.path), kind)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/next-day":
            self._send(200, f"It is day {self.shop.skip_day()} in the shop.\n", "text/plain")
        else:
            self._call_api(body)

    def _call_api(self, body: bytes) -> None:
        authorization = self.headers.get("Authorization", "")
        status, value = self.shop.respond_to_api(self.path, authorization, body)
        self._send(status, json.dumps(value), "application/json")

    def _send(self, status: int, text: str, kind: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keep the terminal quiet."""


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a shop whose prices change, on loopback.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--products", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--speed", type=float, default=1, help="shop seconds per real second")
    options = parser.parse_args()
    if options.products < 1:
        parser.error("--products must be at least 1")
    shop = Shop(options.products, options.seed, clock=lambda: time.time() * options.speed)
    try:
        with suppress(KeyboardInterrupt), shop.serve(options.port) as url:
            print(f"The shop is at {url} (Ctrl-C stops it)", flush=True)
            threading.Event().wait()
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {options.port}: {error}")


if __name__ == "__main__":
    main()
