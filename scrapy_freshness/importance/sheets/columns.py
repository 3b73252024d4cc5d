"""What each column of a table holds, going by its header and the cell below."""

import re
import unicodedata
from collections.abc import Sequence

from scrapy_freshness import csvfile
from scrapy_freshness.errors import InputError

# The kinds of table, the first that fits: what a row is about, and what its figures are read as
_LAYOUTS = [
    ("url", {"weight": "weight"}),
    ("url", {"clicks": "clicks", "impressions": "impressions", "position": "position"}),
    ("query", {"count": "count"}),
    ("query", {"impressions": "count"}),
    ("query", {"clicks": "count"}),
    ("query", {"weight": "count"}),
    ("url", {"count": "clicks"}),
]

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
_FILE = re.compile(r"[^/]*\.(?:[sx]?html?|php|aspx?|jsp|pdf|xml|json|txt)(?:\?.*)?", re.IGNORECASE)
_NO_NUMBER = r"(?=[^/]*[^\W\d]|[\d.]{7,}[:/])"  # nor a date; an IP address passes
# The ways to write a page, and what each lacks to be a URL or a path
_PAGE_FORMS = {
    _URL: "",
    _FILE: "/",
    re.compile(_NO_NUMBER + r"(?:[\w-]+(?:\.[\w-]+)+|localhost)(?::\d+)?(?:[/?].*)?"): "//",
    re.compile(_NO_NUMBER + r"[\w~%-]+/\S*"): "/",
}


def as_url(cell: str) -> str | None:
    """Return the page that a cell names, as a URL, as "//host/path" or as "/path"."""
    for form, prefix in _PAGE_FORMS.items():
        if form.fullmatch(cell):
            return prefix + cell
    return None


def find_header(file: csvfile.CsvFile) -> csvfile.CsvHeader:
    """Return the header of a table of pages or queries. A URL and one number need none."""
    if header := file.header(_columns):
        return header
    number, line = file.top[0]
    for delimiter in reversed(csvfile.DELIMITERS):
        if len(cells := csvfile.split(line, delimiter)) == 2 and _is_page(cells):
            return csvfile.CsvHeader(0, delimiter, ["url", "weight"], {"url": 0, "weight": 1})
    raise InputError(
        f"line {number}: no header names the columns. Write url,weight or query,count, or "
        "name a column of URLs and any of clicks, impressions, position and views"
    )


def _is_page(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and bool(as_url(cells[0])) and cells[1][:1].isdigit()


def _columns(header: Sequence[str], below: Sequence[str]) -> dict[str, int]:
    """Map roles to columns if `header` is that of a table of pages or queries, else to none."""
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
    for subject, figures in _LAYOUTS:
        found = {role: columns[named] for named, role in figures.items() if named in columns}
        if subject in columns and found:
            return {subject: columns[subject], **found}
    return {}


def _normal(cell: str) -> str:
    return " ".join(_ASIDE.sub(" ", unicodedata.normalize("NFKC", cell)).casefold().split())


def _find(role: str, names: list[str]) -> int | None:
    """Return the column of a role. Its name may end a longer one, as in "Top pages"."""
    for wanted in _RANKED[role]:
        if names.count(wanted) > 1:
            raise ValueError(f"two columns are named {wanted!r}: remove or rename one")
        if wanted in names:
            return names.index(wanted)
        for column, name in enumerate(names):
            if name.endswith(f" {wanted}") and " per " not in name:
                return column
    return None
