"""Splits pages and queries into terms, in any script.

Scripts without spaces between words are cut into overlapping pairs of characters, which needs no
dictionary.
"""

import re
import unicodedata
from collections import Counter
from operator import add

from xxhash import xxh32_intdigest

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul
_UNSPACED = re.compile(
    "([\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\U00020000-\U000323af]+)"
)
# \w leaves out combining marks, which Indic scripts write their vowels with.
_WORD = re.compile(r"[\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff]+")


def page_terms(text: str) -> tuple[dict[int, int], int]:
    """Return how often each term occurs, and the length of the text in words."""
    words, runs = _split(text)
    counts = Counter(words)
    for run in runs:
        counts.update(run)
        counts.update(map(add, run, run[1:]))
    length = len(words) + sum(map(len, runs))
    return dict(zip(map(_term, counts), counts.values(), strict=True)), length


def query_terms(query: str) -> frozenset[int]:
    words, runs = _split(query)
    for run in runs:
        words += map(add, run, run[1:]) if len(run) > 1 else run
    return frozenset(map(_term, words))


def _split(text: str) -> tuple[list[str], list[str]]:
    """Return a text's words, and its runs of unspaced script."""
    parts = _UNSPACED.split(unicodedata.normalize("NFKC", text).casefold())
    return _WORD.findall(" ".join(parts[::2])), parts[1::2]


def _term(word: str) -> int:
    return xxh32_intdigest(word.encode())
