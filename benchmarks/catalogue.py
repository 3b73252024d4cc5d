"""A site of any size on loopback, whose products are real pages. It is served outside the crawl."""

import gzip
import json
import tarfile
from contextlib import closing
from pathlib import Path

from benchmarks.crawl import LIST_SIZE
from tests.website import Answer, Hit, Site, html

DAYS_BETWEEN_EDITS = 50


def real_pages(source: Path) -> list[tuple[str, list[bytes]]]:
    """The content type and the usable versions of each HTML page: see benchmarks/detection.py."""
    if source.is_file():
        with tarfile.open(source) as archive:
            files = {Path(m.name): archive.extractfile(m).read() for m in archive if m.isfile()}
    else:
        files = {path: path.read_bytes() for path in source.rglob("*") if path.is_file()}
    pages = []
    for path in sorted(path for path in files if path.name == "case.json"):
        case = json.loads(files[path])
        if "html" in case["content_type"]:
            verdicts = enumerate(case["verdicts"], 1)
            usable = [n for n, verdict in verdicts if verdict not in ("unavailable", "gone")]
            pages.append(
                (case["content_type"], [files[path.with_name(f"{n}.html")] for n in usable])
            )
    if not pages:
        raise SystemExit(f"{source} holds no history of an HTML page")
    return pages


def product_path(number: int) -> str:
    return f"/department-{number // LIST_SIZE % 50}/product-{number}"


class Catalogue(closing):
    """A front page, lists of 100 and `size` products.

    Each `day` a fiftieth of the products are edited, which their lists show, and the bytes of all
    differ. A new `edition` edits them all. There are no validators and no sitemap.
    """

    def __init__(
        self, source: Path, size: int, *, distinct: int | None = None, compress: bool = False
    ) -> None:
        """After `distinct` products, the same ones come again under other URLs."""
        self.size, self.day, self.edition = size, 0, 0
        self.distinct, self._compress = distinct, compress
        self._pages = real_pages(source)
        self._site = Site()
        self._site.guard = self._answer
        self.url = self._site.url("")
        super().__init__(self._site)

    def __enter__(self) -> "Catalogue":
        return self

    def describe(self) -> str:
        sizes = [len(versions[0]) for _, versions in self._pages]
        return f"{len(sizes)} real pages of {sum(sizes) / len(sizes) / 1000:.0f} KB on average"

    def _answer(self, hit: Hit) -> Answer | str | None:
        self._site.hits.clear()
        name, _, number = hit.path.rpartition("/")[2].partition("-")
        if hit.path == "/":
            lists = range(self.size // LIST_SIZE)
            return html("".join(f'<p><a href="/list-{n}">List {n}</a></p>' for n in lists))
        if name == "list":
            return self.list_page(int(number))
        return self._product_page(int(number)) if name == "product" else None

    def list_page(self, number: int) -> str:
        cards = (
            f'<li><a href="{product_path(n)}">Product {n}</a> ${n % 97 + self._edits(n)}'
            for n in range(number * LIST_SIZE, (number + 1) * LIST_SIZE)
        )
        return html(f"<ul>{''.join(cards)}</ul>", f"List {number}")

    def _product_page(self, number: int) -> Answer:
        number, edits = number % (self.distinct or self.size), self._edits(number)
        copy, page = divmod(number, len(self._pages))
        content_type, versions = self._pages[page]
        body = versions[(copy + edits) % len(versions)]
        body = body.replace(b"</title>", b" %d, mark %d</title>" % (number, edits), 1)
        body += b"<!-- %d %d -->" % (number, self.day)
        headers = {"Content-Type": content_type}
        if self._compress:
            return Answer(gzip.compress(body, 1), headers=headers | {"Content-Encoding": "gzip"})
        return Answer(body, headers=headers)

    def _edits(self, number: int) -> int:
        return self.edition + (self.day + number % DAYS_BETWEEN_EDITS) // DAYS_BETWEEN_EDITS
