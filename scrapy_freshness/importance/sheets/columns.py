"""What each column of a table holds, going by its header and the cell below."""

import re
import unicodedata
from collections.abc import Sequence

from scrapy_freshness import csvfile
from scrapy_freshness.errors import InputError

_PAGE_FIGURES = "weight", "clicks", "impressions", "position"

# The best name first. Search Console writes its headers in the user's language.
_NAMES = {
    "url": """url, urls, uri, address, page location, page path and screen class, page path,
        page path query string, landing page query string, path, pathname, page, pages, link, loc,
        seite, seiten, página, páginas, pagina, pagine, 网址, 网页, 網頁, 页面, 链接, ページ""",
    "query": """query, queries, search term, search terms, keyword, keywords, term, suchanfrage,
        suchanfragen, suchbegriff, requête, requêtes, requêtes les plus fréquentes, consulta,
        consultas, consultas principales, 查询, 查询词, 热门查询, 查詢, 熱門查詢, 搜索词, 关键词,
        关键字, クエリ, 上位のクエリ""",
    "weight": "weight, weights, importance, priority, score, gewicht, poids, peso, 权重, 權重",
    "clicks": """clicks, klicks, clics, cliques, clic, klikken, клики, 点击次数, 点击量, 點擊,
        點擊次數, クリック数, pageviews, page views, views, aufrufe, vues, vistas, 浏览量, 浏览次数,
        visits, sessions, hits, visitors, users, traffic""",
    "impressions": """impressions, impressionen, impresiones, impressões, impressioni, vertoningen,
        показы, 展示, 展示次数, 展现量, 曝光, 曝光次數, 表示回数""",
    "position": "position, rank, posición, posição, posizione, positie, позиция, 排名, 掲載順位",
    "count": "count, counts, searches, frequency, volume, anzahl, 次数, 搜索次数, 搜索量, 回数",
}
_RANKED = {role: [name.strip() for name in names.split(",")] for role, names in _NAMES.items()}
_ASIDE = re.compile(r"\(.*?\)|\[.*?\]|[\W_]+")
_URL = re.compile(r"(?:https?:)?//[^/?#\s]+(?:[/?#].*)?|/.*", re.IGNORECASE)
_HOST_FIRST = re.compile(r"(?:[\w-]+(?:\.[\w-]+)+|localhost)(?::\d+)?(?:[/?].*)?")
_FILE = re.compile(r"[^/]*\.(?:[sx]?html?|php|aspx?|jsp|pdf|xml|json|txt)(?:\?.*)?", re.IGNORECASE)


def as_url(cell: str) -> str | None:
    """A URL, with or without its scheme, or a path that starts with a slash."""
    if _URL.fullmatch(cell):
        return cell
    if _FILE.fullmatch(cell):
        return f"/{cell}"
    if not re.match(r"[^/]*[^\W\d]|[\d.]{7,}[:/]", cell):
        return None  # a number or a date
    if _HOST_FIRST.fullmatch(cell):
        return f"//{cell}"
    return f"/{cell}" if re.fullmatch(r"[\w~%-]+/\S*", cell) else None


def find_header(file: csvfile.CsvFile) -> csvfile.CsvHeader:
    if header := file.header(_columns):
        return header
    number, line = file.top[0]
    for delimiter in reversed(csvfile.DELIMITERS):
        # A URL and one number need no header.
        if len(cells := csvfile.split(line, delimiter)) == 2 and _is_page(cells):
            return csvfile.CsvHeader(0, delimiter, ["url", "weight"], {"url": 0, "weight": 1})
    raise InputError(
        f"line {number}: no header names the columns. Write url,weight or query,count, or "
        "name a column of URLs and any of clicks, impressions, position and views"
    )


def _is_page(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and bool(as_url(cells[0])) and cells[1][:1].isdigit()


def _columns(header: Sequence[str], below: Sequence[str]) -> dict[str, int]:
    """Empty unless `header` is that of a table of pages or of queries."""
    if _is_page(header):
        return {}
    names = [_normal(cell) for cell in header]
    columns: dict[str, int] = {}
    for role in _RANKED:
        if (column := _find(role, names)) is not None and column not in columns.values():
            columns[role] = column
    # "Label" or "Page" may hold URLs or titles, and there are more languages than names above.
    linked = [column for column, cell in enumerate(below[: len(names)]) if _URL.fullmatch(cell)]
    if linked and columns.get("url") not in linked and "query" not in columns:
        columns["url"] = linked[0]
    figures = {role: columns[role] for role in _PAGE_FIGURES if role in columns}
    if "url" in columns and figures:
        weight = {"weight": figures["weight"]} if "weight" in figures else {}
        return {"url": columns["url"], **(weight or figures)}
    for role in ("count", "impressions", "clicks", "weight"):
        if "query" in columns and role in columns:
            return {"query": columns["query"], "count": columns[role]}
    if "url" in columns and "count" in columns:
        return {"url": columns["url"], "clicks": columns["count"]}
    return {}


def _normal(cell: str) -> str:
    return " ".join(_ASIDE.sub(" ", unicodedata.normalize("NFKC", cell)).casefold().split())


def _find(role: str, names: list[str]) -> int | None:
    """A name counts at the end of a longer one too: "Top pages", "Last 28 days Clicks"."""
    for wanted in _RANKED[role]:
        if names.count(wanted) > 1:
            raise ValueError(f"two columns are named {wanted!r}: remove or rename one")
        if wanted in names:
            return names.index(wanted)
        for column, name in enumerate(names):
            if name.endswith(f" {wanted}") and " per " not in name:
                return column
    return None
