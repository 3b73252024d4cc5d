"""A paginated list in any order and style of paging, and a spider that reads it."""

import gzip
import json
import random
import re
from urllib.parse import parse_qsl, urlsplit

from scrapy import Request
from scrapy.http import JsonRequest

from tests.crawling import Loopback
from tests.website import Answer, html

ORDERS = {
    "newest": lambda row: -row["id"],
    "oldest": lambda row: row["id"],
    "name": lambda row: row["name"],
    "updated": lambda row: -row["price"],
    "shuffled": lambda row: row["luck"],
}
PAGINGS = "header", "post", "404", "cursor", "empty", "next", "offsets", "starts"


class Listing:
    """Serves `/list`, and a page for each row. A new or edited row has the highest price so far."""

    def __init__(self, crawls, pages=16, size=4, order="newest", paging="next", seed=0):
        self.size, self.order, self.paging, self.rng = size, order, paging, random.Random(seed)
        self.is_html = self.is_gzipped = False
        self.rows, self._last_id, self._last_price = {}, 0, 1000
        self.add(pages * size - 1)
        crawls.site.guard = self
        crawls.settings |= {"TEST_PAGING": paging, "TEST_PAGES": pages + 3}
        crawls.settings["FRESHNESS_FIND_HINTS"] = False

    def add(self, count=1):
        for _ in range(count):
            self._last_id += 1
            name = "".join(self.rng.choices("abcdefghiklmnoprstu", k=9))
            self.rows[self._last_id] = {"id": self._last_id, "name": name}
            self.edit(self._last_id)
        self.shuffle()

    def edit(self, number):
        self._last_price += 1
        self.rows[number]["price"] = self._last_price

    def shuffle(self):
        for row in self.rows.values():
            row["luck"] = self.rng.random()

    def ordered(self):
        rows = sorted(self.rows.values(), key=ORDERS[self.order])
        return [{name: row[name] for name in ("id", "name", "price")} for row in rows]

    def items(self):
        return by_id(self.ordered())

    def markup(self, rows):
        return "".join(
            '<li class="row"><a href="/row/{id}">{name}</a> <b>{price}</b></li>'.format(**row)
            for row in rows
        )

    def __call__(self, hit):
        url = urlsplit(hit.path)
        if url.path.startswith("/row/") and (row := self.rows.get(int(url.path[5:]))):
            return html(f"<p>A fine thing, made to last.</p><b>{row['price']}</b>", row["name"])
        if url.path != "/list":
            return None
        return self._page(json.loads(hit.body) if hit.body else dict(parse_qsl(url.query)))

    def _page(self, query):
        rows, page = self.ordered(), int(query.get("page", 1))
        start = int(query.get("offset", (page - 1) * self.size))
        if "cursor" in query:  # a cursor that stands for an offset
            start = int(query["cursor"].strip("x"), 16)
        elif "after" in query:
            start = 1 + next((at for at, r in enumerate(rows) if r["name"] == query["after"]), -1)
        shown, headers, more = rows[start : start + self.size], {}, ""
        if not shown and self.paging == "404":
            return Answer("Not found", 404)
        if start + self.size < len(rows):
            cursors = {"cursor": f"after={shown[-1]['name']}"}
            cursors["place"] = f"cursor=x{start + self.size:x}x"
            more = "/list?" + cursors.get(self.paging, f"page={page + 1}")
        if self.paging == "header" and more:
            headers["Link"], more = f'<{more}>; rel="next"', ""
        if self.is_html:
            link = f'<a rel="next" href="{more}">More</a>' * bool(more)
            body = html(f'<ul data-total="{len(rows)}">{self.markup(shown)}</ul>{link}', "Things")
        else:
            headers["Content-Type"] = "application/json"
            body = json.dumps({"total": len(rows), "next": more, "rows": shown})
        if self.is_gzipped:
            headers["Content-Encoding"], body = "gzip", gzip.compress(body.encode(), mtime=0)
        return Answer(body, headers=headers)


class ListSpider(Loopback):
    """Yields each row as an item, or with TEST_DETAILS passes it on to the row's own page."""

    async def start(self):
        paging = self.settings["TEST_PAGING"]
        if paging == "starts":
            for page in range(self.settings["TEST_PAGES"]):
                yield self.page(page + 1)
        elif paging in ("empty", "404", "post"):
            yield self.page(1)
        else:
            yield Request(f"{self.base}/list")

    def page(self, page):
        if self.settings["TEST_PAGING"] == "post":
            return JsonRequest(f"{self.base}/list", data={"page": page}, cb_kwargs={"page": page})
        return Request(f"{self.base}/list?page={page}", cb_kwargs={"page": page})

    def parse(self, response, page=0):
        data = self.read(response)
        for row in data["rows"]:
            yield from self.parse_row(response, row)
        yield from self.further(response, data, page)

    def read(self, response):
        if response.text.startswith("{"):
            return response.json()
        return {
            "total": int(response.css("::attr(data-total)").get()),
            "next": response.css("[rel=next]::attr(href)").get(),
            "rows": [self.read_row(row) for row in response.css("li.row")],
        }

    def read_row(self, row):
        number, price = row.css("a::attr(href)").re_first(r"\d+"), row.css("b::text").get()
        return {"id": int(number), "name": row.css("a::text").get(), "price": int(price)}

    def parse_row(self, response, row):
        if self.settings["TEST_DETAILS"]:
            yield response.follow(f"/row/{row['id']}", self.parse_details, cb_kwargs={"row": row})
        else:
            yield row

    def parse_details(self, response, row):
        yield row | {"paid": int(response.css("b::text").get())}

    def further(self, response, data, page):
        paging, size = self.settings["TEST_PAGING"], len(data["rows"])
        if paging == "offsets" and "offset" not in response.url:
            yield from (response.follow(f"?offset={n}") for n in range(size, data["total"], size))
        elif (paging in ("empty", "404") and size) or (paging == "post" and data["next"]):
            yield self.page(page + 1)
        elif link := re.match(rb"<(.*)>", response.headers.get("Link", b"")):
            yield response.follow(link[1].decode())
        elif paging in ("next", "cursor", "place") and data["next"]:
            yield response.follow(data["next"])


def by_id(items):
    """Items by their ids, of which none may be there twice."""
    found = {item["id"]: item for item in items}
    assert len(found) == len(items), sorted(item["id"] for item in items)
    return found
