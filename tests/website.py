"""A scripted website on loopback, and a small shop to put on it."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from zlib import crc32

_PORTS = range(20_000, 30_000)  # below those that the system hands out by itself


@dataclass
class Hit:
    method: str
    path: str  # with the query
    headers: dict
    body: bytes


@dataclass
class Answer:
    body: str | bytes = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


def html(main, title="Page", nav=""):
    return (
        f"<!doctype html><title>{title}</title><nav><ul><li>Menu {nav}</ul></nav>"
        f"<main><h1>{title}</h1>{main}</main>"
    )


def redirect(location, status=302, **headers):
    return Answer(status=status, headers={"Location": location, **headers})


class Site:
    """`pages` maps a path to HTML, an Answer, or a function from a Hit to either."""

    def __init__(self, tls=None):
        """With `tls`, a server's SSL context, it speaks HTTPS."""
        self.pages = {}
        self.hits = []
        self.etags = False  # whether to send ETags and answer 304
        self.guard = None  # a function from a Hit to an answer that overrules `pages`, or None
        self._server = _listen()
        self._server.site, self._scheme = self, "https" if tls else "http"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, path="/"):
        return f"{self._scheme}://127.0.0.1:{self._server.server_port}{path}"

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, hit):
        self.hits.append(hit)
        page = self.guard and self.guard(hit)
        page = page or self.pages.get(hit.path) or self.pages.get(urlsplit(hit.path).path)
        page = page(hit) if callable(page) else page
        if page is None:
            return Answer("Not found", 404)
        answer = page if isinstance(page, Answer) else Answer(page)
        if self.etags and answer.status == 200:
            etag = f'"{crc32(_bytes(answer.body))}"'
            if hit.headers.get("if-none-match") == etag:
                return Answer(status=304)
            return Answer(answer.body, 200, {"ETag": etag, **answer.headers})
        return answer


class Shop:
    """A front page that links to list pages, which link to products. Edit, then `publish`."""

    def __init__(self, site, products=20, lists=2):
        self.site = site
        self.prices = {number: 100 + number for number in range(products)}
        self.lists = [list(range(products))[index::lists] for index in range(lists)]
        self._editions = 0
        self.publish()

    def publish(self):
        self._editions += 1
        pages, nav = self.site.pages, f"offer {self._editions}"
        for path in [path for path in pages if path.startswith(("/p/", "/list/"))]:
            del pages[path]
        links = "".join(
            f'<li><a class="list" href="/list/{index}">List {index}</a>'
            for index in range(len(self.lists))
        )
        pages["/"] = html(f"<p>Welcome to the shop.</p><ul>{links}</ul>", "Shop", nav)
        for index, numbers in enumerate(self.lists):
            links = "".join(f'<li><a class="p" href="/p/{n}">Product {n}</a>' for n in numbers)
            pages[f"/list/{index}"] = html(
                f"<p>In stock:</p><ul>{links}</ul>", f"List {index}", nav
            )
        for number, price in self.prices.items():
            main = f'<p>A fine product, made to last.</p><p>Price: <b class="price">{price}</b></p>'
            pages[f"/p/{number}"] = html(main, f"Product {number}", nav)

    def reprice(self, *numbers):
        for number in numbers:
            self.prices[number] += 1000
        self.publish()


class PricedShop(Shop):
    """Shows each product's price on its list."""

    def publish(self):
        super().publish()
        for position, numbers in enumerate(self.lists):
            cards = "".join(
                f'<li><a class="p" href="/p/{n}">Product {n}</a> <b>${self.prices[n]}.00</b>'
                for n in numbers
            )
            self.site.pages[f"/list/{position}"] = html(f"<ul>{cards}</ul>", f"List {position}")


def _listen():
    """A server on the first free port from the running test's own, which TEST_PORT_SEED moves.

    A crawl draws its samples by the pages' URLs. So the same port gives a test the same samples.
    """
    test = os.environ.get("PYTEST_CURRENT_TEST", "")
    first = crc32(f"{test}{os.environ.get('TEST_PORT_SEED', '')}".encode()) % len(_PORTS)
    for port in _PORTS[first:]:
        with suppress(OSError):
            return _Server(("127.0.0.1", port), _Handler)
    return _Server(("127.0.0.1", 0), _Handler)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Killed crawls drop their connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.site.answer(Hit(self.command, self.path, headers, body))
        content = _bytes(answer.body)
        self.send_response(answer.status)
        defaults = {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(content)}
        for name, value in (defaults | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


def _bytes(body):
    return body.encode() if isinstance(body, str) else body
