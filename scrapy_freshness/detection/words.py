"""Short ways to write the detector's word lists."""

import re


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


def lower_case(*patterns: str) -> re.Pattern[str]:
    """For text that is in lower case already, which is searched several times faster."""
    return re.compile("|".join(patterns))
