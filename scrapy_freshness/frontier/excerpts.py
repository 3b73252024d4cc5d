"""A few lines of what a change took from a page, and of what it added."""

from collections.abc import Callable

from scrapy_freshness.detection.content import Block
from scrapy_freshness.detection.explanation import excerpt
from scrapy_freshness.pages.page import Excerpt

_MOST_READ, _MOST_KEPT = 20, 3  # lines of each side
_WIDTH = 100


def quote(
    time: float, removed: list[Block], added: list[Block], hide: Callable[[str], str]
) -> Excerpt | None:
    """`hide` takes secrets out. It sees whole lines, since a part of a secret would pass it."""
    old, new = (
        [" ".join(hide(block.text).split()) for block in side[:_MOST_READ]]
        for side in (removed, added)
    )
    sides = _only(old, new), _only(new, old)
    return Excerpt(time, *sides) if any(sides) else None


def _only(lines: list[str], others: list[str]) -> tuple[str, ...]:
    own = [line for line in lines if line and line not in others][:_MOST_KEPT]
    return tuple(excerpt(line, others, _WIDTH).encode(errors="replace").decode() for line in own)
