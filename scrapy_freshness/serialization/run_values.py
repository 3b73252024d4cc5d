"""Tells the fields that a run fills by itself from those that may also depend on the page."""

import re

from scrapy_freshness.serialization.items import Captured
from scrapy_freshness.serialization.tree import Tag, Tree

_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f-]{16,}", re.IGNORECASE)
_MOST_STEP = 3  # of a counter, which may count list pages too


class RunValues:
    """Give it the items in the order in which the spider yields them."""

    def __init__(self) -> None:
        self._last: dict[str, Tree] = {}

    def others(self, item: Captured) -> list[str]:
        """The fields that look like no setting, counter or random id."""
        names = [
            name
            for name, value in item.values.items()
            if not _follows(value, self._last.get(name, value))
        ]
        self._last = item.values
        return names


def _follows(value: Tree, last: Tree) -> bool:
    if type(value) is int and type(last) is int:
        return 0 <= value - last <= _MOST_STEP
    if isinstance(value, list) and value[0] == Tag.TEXTUAL:  # such as a UUID
        return value == last or _follows(value[-1], None)
    return value == last or (isinstance(value, str) and bool(_RANDOM.fullmatch(value)))
