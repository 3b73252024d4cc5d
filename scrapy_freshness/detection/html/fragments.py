"""Finds where two versions of a page differ, if that is only in elements that stand by themselves.

These are comments, scripts, styles, and the tags `link`, `meta` and `input`, where sites put their
tokens and build numbers. What one of them says does not depend on the text around it, so two
versions can be compared by those that differ, without parsing the rest.
"""

import re

_MOST_CHARACTERS = 16_000  # beyond which the data in scripts takes longer to read than the page
# From `title` on, the elements hold plain text, in which a tag is no tag. An unclosed fragment
# takes the rest of the page, as in a browser, which keeps the search linear.
_FRAGMENT = re.compile(
    r"(<(?:!--[^-]*+(?:-(?!->)[^-]*+)*+"
    r"""|(?:link|meta|input)\s(?:[^>=]++|=\s*+(?:"[^"]*+|'[^']*+)?)*+"""
    r"|(script|style|title|textarea|xmp|noframes|noembed|plaintext)(?=[\s>])"
    r"[^<]*+(?:<(?!/\2)[^<]*+)*+)[^>]*+>?)",
    re.IGNORECASE | re.ASCII,
)


def differing(old: str, new: str) -> tuple[str, str] | None:
    """Two pages made of the fragments that differ, or None if anything else may."""
    before, after = _FRAGMENT.split(old), _FRAGMENT.split(new)
    if before[::3] != after[::3] or any(map(_may_end_in_tag, after[::3])):
        return None
    places = [at for at in range(1, len(after), 3) if before[at] != after[at]]
    if {parts[at + 1] for parts in (before, after) for at in places} - {None, "script", "style"}:
        return None
    # Each comes after its number, or a button could move from one offer to the next unseen.
    old, new = ("".join([f"<p>{at}</p>{parts[at]}" for at in places]) for parts in (before, after))
    return (old, new) if len(new) <= _MOST_CHARACTERS else None


def _may_end_in_tag(markup: str) -> bool:
    """Whether it may leave a tag or an attribute's value open, so that no element follows it."""
    is_in_value = any(markup.rpartition(quote)[0].rstrip().endswith("=") for quote in "\"'")
    return is_in_value or markup.rfind("<") > markup.rfind(">")
