"""Finds where two versions of a page differ, if that is only in elements that stand by themselves.

These are comments, scripts, styles, and the tags `link`, `meta` and `input`, where sites put their
tokens and build numbers. What one of them says does not depend on its place, so two versions can be
compared by those that differ, without parsing the rest.
"""

import re

_MOST_CHARACTERS = 16_000  # beyond which the data in scripts takes longer to read than the page
# The last three elements hold plain text, in which a tag is no tag. One that is never closed takes
# the rest of the page, as in a browser, which keeps the search linear.
_FRAGMENT = re.compile(
    r"(<(?:!--[^-]*+(?:-(?!->)[^-]*+)*+"
    r"""|(?:link|meta|input)\s(?:[^>=]++|=\s*+(?:"[^"]*+|'[^']*+)?)*+"""
    r"|(script|style|title|textarea|xmp)(?=[\s>])[^<]*+(?:<(?!/\2)[^<]*+)*+)[^>]*+>?)",
    re.IGNORECASE | re.ASCII,
)


def differing(old: str, new: str) -> tuple[str, str] | None:
    """Two pages made of the fragments that differ, or None if anything else does."""
    before, after = _FRAGMENT.split(old), _FRAGMENT.split(new)
    if before[::3] != after[::3]:
        return None
    places = [at for at in range(1, len(after), 3) if before[at] != after[at]]
    for at in places:
        is_in_tag = after[at - 1].rfind("<") > after[at - 1].rfind(">")
        if is_in_tag or not {before[at + 1], after[at + 1]} <= {None, "script", "style"}:
            return None
    old, new = ("".join(["<body>", *(parts[at] for at in places)]) for parts in (before, after))
    return (old, new) if len(new) <= _MOST_CHARACTERS else None
