"""How URLs from sitemaps, list pages and users' files are matched with known pages."""

import re
from functools import lru_cache

from w3lib.url import safe_url_string
from xxhash import xxh3_64_intdigest

_PLAIN = re.compile(r"https?://([a-z0-9.-]+(?::\d+)?)(/[\w./~-]*)?", re.ASCII)
_PARTS = re.compile(r"(?:(?:[^:/?#]+:)?//)?(?:[^/?#]*@)?([^/?#]*)([^?#]*)\??([^#]*)")
_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_SHELL_STAR = re.compile(r"(?<![.)\]\\])(?<!\\[a-zA-Z])\*")
_TRACKING = re.compile(
    r"(?:(?:utm|mtm|pk|mc)_\w+|(?:g|d|y|fb|tt|tw)clid|msclkid|srsltid|igshid|_ga|_gl)(?:=|$)",
    re.IGNORECASE,
)
_DEFAULT_PORT = re.compile(r":(?:80|443)$")


def address(url: str) -> int:
    """A 64-bit name for a URL, whatever its scheme, escaping, fragment and order of arguments."""
    if plain := _PLAIN.fullmatch(url):
        site, path, query = plain[1], plain[2], ""
    else:
        try:
            url = safe_url_string(url.strip())
        except ValueError:
            url = url.encode(errors="replace").decode()
        site, path, query = split(_ESCAPE.sub(lambda escape: escape[0].upper(), url))
        query = "&".join(sorted(query.split("&")))
    site = _DEFAULT_PORT.sub("", site.lower())
    return xxh3_64_intdigest(f"{site}{path or '/'}?{query}".encode())


def loose_address(url: str) -> int:
    """An address that is also the same across `www`, a final slash and tracking parameters."""
    site, path, query = split(url.strip())
    if query:
        query = "&".join(each for each in query.split("&") if not _TRACKING.match(each))
    site = site.lower().removeprefix("www.")
    return address(f"http://{site}{path.rstrip('/')}{'?' if query else ''}{query}")


@lru_cache(256)  # since each step of a visit asks for it
def host(url: str) -> str:
    """The host and port of a URL, without credentials."""
    return _DEFAULT_PORT.sub("", split(url)[0].lower())


def pattern(text: str) -> re.Pattern[str]:
    """Compile a URL pattern, to be searched for anywhere in a URL.

    It is a regular expression. A star that follows no dot, bracket or class stands for any text,
    as in a shell, because that is what `/news/*` and `*.pdf` are meant to say.
    """
    try:
        return re.compile(_SHELL_STAR.sub(".*", text))
    except re.error as error:
        raise ValueError(f"{text!r} is not a valid URL pattern: {error}") from None


def split(url: str) -> tuple[str, str, str]:
    """The host, path and query, as written. Any text will do, and any part may be missing."""
    parts = _PARTS.match(url)
    assert parts  # every group may be empty
    return parts[1], parts[2], parts[3]
