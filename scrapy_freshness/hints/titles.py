"""The names that a page goes by, so that a feed's entry can find it by its title.

A page has a name of each of six *styles*: its heading, its title whole and cut in three ways, and
the end of its URL. Only digests are kept, and zero stands for a name that the page lacks.
"""

import html
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from scrapy_freshness import urls
from scrapy_freshness.detection import Document
from scrapy_freshness.hints.sites import site_name
from scrapy_freshness.model.arrays import Indices, Mask

STYLES = 6

_LONGEST = 300  # characters of a name
_MOST_HEADINGS = _MOST_CUTS = 3
_SEPARATOR = re.compile(r"\s(?:[-\u2013\u2014|·•»/]|::)\s|:\s|\s\[")
_PUNCTUATION = re.compile(r"""[-\s_.,:;!?/|()\[\]'"¶\u2010-\u201f]+""")
_URL_ENDING = re.compile(r"(?:/index)?\.(?:html?|php|aspx?|md)$|/$")


def page_titles(document: Document) -> tuple[int, ...]:
    """The names that an HTML page gives itself, in the order in which they are tried."""
    root = document.parsed()
    title = (root.findtext("*/title") or "")[:_LONGEST]
    headings = ["".join(each.itertext()) for each in islice(root.iter("h1"), _MOST_HEADINGS)]
    # The first heading may be the site's logo.
    opening = (each for each in headings if _plain(title).startswith(_plain(each) or "\0"))
    heading = next(opening, headings[0] if headings else "")
    # The site's name, and often a category's, may come after the page's or before it.
    parts = _SEPARATOR.split(title)
    names = heading, title, " ".join(parts[:-1]), " ".join(parts[1:]), parts[0]
    site = site_name(document.url)
    return tuple(_digest(site, name) for name in names)


def page_names(url: str, titles: Sequence[int]) -> list[int]:
    """A page's name in each style, from its URL and what `page_titles` gave, if anything."""
    _, path, query = urls.split(url)
    ending = re.split("[/:=]", unquote(query.replace("+", " ") or _URL_ENDING.sub("", path)))[-1]
    own = titles if len(titles) == STYLES - 1 else [0] * (STYLES - 1)
    return [*own, _digest(site_name(url), ending)]


class TitleIndex:
    """Looks pages up by name. `names` has a row of `page_names` for each page."""

    def __init__(self, names: NDArray[np.uint32]) -> None:
        self._names = names.T
        self._pages = np.argsort(self._names, axis=1).astype(np.int32)
        self._sorted = np.take_along_axis(self._names, self._pages, axis=1)

    def find(self, entries: Sequence[tuple[str, str]]) -> tuple[Indices, Indices]:
        """The one page that each (link, title) names on the link's site, or -1, and in which style.

        A wiki may add an edit's summary to the title, after a dash. So a title that names no page
        is tried again without its end.
        """
        pages, styles = np.full((2, len(entries)), -1)
        sites = [site_name(link) for link, _ in entries]
        parts = [html.unescape(title).split(" - ") for _, title in entries]
        for cut in range(_MOST_CUTS + 1):
            left = np.flatnonzero(styles < 0)
            names = [_digest(sites[at], " ".join(parts[at][: -cut or None])) for at in left]
            pages[left], styles[left] = self._look_up(np.array(names, np.uint32))
        return pages, styles

    def findable(self, style: int) -> Mask:
        """The pages that an entry would find, if it bore their name in this style."""
        names = self._names[style]
        return np.asarray(self._look_up(names)[0] == np.arange(len(names)))

    def _look_up(self, names: NDArray[np.uint32]) -> tuple[Indices, Indices]:
        """The first style in which any page has a name decides whether exactly one has it."""
        pages, styles = np.full((2, len(names)), -1)
        for style, known in enumerate(self._sorted):
            starts = np.searchsorted(known, names)
            counts = (np.searchsorted(known, names, "right") - starts) * (styles < 0) * (names > 0)
            styles[counts > 0] = style
            pages[counts == 1] = self._pages[style, starts[counts == 1]]
        return pages, styles


@lru_cache(16)  # since several of a page's names are often the same
def _plain(name: str) -> str:
    """A name without its case and punctuation, which URLs and typography alter."""
    name = unicodedata.normalize("NFKC", name.strip()[:_LONGEST])
    return _PUNCTUATION.sub(" ", name.casefold()).strip()


def _digest(site: str, name: str) -> int:
    plain = _plain(name)
    return xxh32_intdigest(f"{site} {plain}".encode(errors="replace")) if plain else 0
