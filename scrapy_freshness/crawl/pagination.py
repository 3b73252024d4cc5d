"""Tells the next page of a paginated list from other links, by its URL."""

import re
import zlib

_POSITION = re.compile(
    r"[?&;](?:\w*page\w*|pg|\w*offset|start_?(?:row|index|at)?|skip|from|\w*cursor|after|before"
    r"|\w*token)=[^&#]*"
    r"|/(?:page|seite|pagina)[-_/]?\d+(?:\.\w+)?/?",
    re.IGNORECASE,
)
_TAIL = re.compile(r"(?:/(?:index(?:\.\w+)?)?)?[?&]?(?:#.*)?$")
_NUMBER = re.compile(r"\d+")
_SECOND = re.compile(r"(?:[-_/]|[?&]p=)2(?=(?:\.\w+|/)?$)")


def stem(url: str) -> str:
    """What the URL of every further page starts with."""
    path = re.split(r"[?#]|/(?:index|page|seite|pagina)", url, maxsplit=1)[0]
    site = len("/".join(path.split("/", 3)[:3]))
    return path[:site] + re.sub(r"(?:\d.*|\.\w+|/)$", "", path[site:])


def series(url: str) -> int:
    """Names the list that `url` may be a page of."""
    return zlib.crc32(_without_position(url).encode()) or 1


def is_numbered(url: str) -> bool:
    return bool(_POSITION.search(url))


def continues(url: str, previous: str) -> bool:
    if url == previous:
        return False
    rest, rest_before = _without_position(url), _without_position(previous)
    if rest == rest_before or _TAIL.sub("", _SECOND.sub("", url)) == rest_before:
        return True
    # A bare number counts only when it is the next one.
    if _NUMBER.sub("", url) != _NUMBER.sub("", previous):
        return False
    numbers = zip(_NUMBER.findall(url), _NUMBER.findall(previous), strict=False)
    return [int(new[-18:]) - int(old[-18:]) for new, old in numbers if new != old] == [1]


def _without_position(url: str) -> str:
    return _TAIL.sub("", _POSITION.sub("", url).replace("?", "&"))
