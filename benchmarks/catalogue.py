"""A site of any size on loopback, whose products are real pages. It is served outside the crawl."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

from tests.website import Answer, Hit, Site, html

LIST_SIZE = 100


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
    """A front page, lists of 100 and `size` products. With each `edition` every product changes."""

    def __init__(self, source: Path, size: int) -> None:
        self.size, self.edition = size, 0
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

    def _answer(self, hit: Hit) -> Answer | str:
        self._site.hits.clear()
        if hit.path == "/":
            lists = range(self.size // LIST_SIZE)
            return html("".join(f'<p><a href="/list-{n}">List {n}</a></p>' for n in lists))
        number = int(hit.path.rpartition("-")[2])
        if hit.path.startswith("/list-"):
            products = range(number * LIST_SIZE, (number + 1) * LIST_SIZE)
            cards = (f'<li><a href="{product_path(n)}">Product {n}</a> ${n % 97}' for n in products)
            return html(f"<ul>{''.join(cards)}</ul>", f"List {number}")
        copy, page = divmod(number, len(self._pages))
        content_type, versions = self._pages[page]
        body = versions[(copy + self.edition) % len(versions)]
        # No two products are the same bytes, and no two editions of one.
        body = body.replace(b"</h1>", b" %d, mark %d</h1>" % (number, self.edition), 1)
        body += b"<!-- %d %d -->" % (number, self.edition)
        return Answer(body, headers={"Content-Type": content_type})
