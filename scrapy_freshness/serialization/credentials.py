"""Credentials that give themselves away by their name or their shape.

A false alarm costs requests and a miss leaks, so a name like `password` is enough by itself, while
one with an everyday meaning, like `key` or `session`, also needs a value that is no everyday one.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import lru_cache
from urllib.parse import unquote

import numpy as np

MASK = "***"
SHAPE = "shape"
"""The name of a credential that has none, and shows by its shape."""

PASSWORD = re.compile(r"passw|pwd|\bpass\b|secret", re.IGNORECASE)
"""Finds the name of a login's password."""

Witness = Callable[[str, str], object]
"""A function that is called with the name and the value of each credential found."""


class Suspicion(IntEnum):
    """What a name says about its value."""

    NONE = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These are matched against a name's lower-case words, joined by "_".
_NAMES = {
    Suspicion.NONE: re.compile(
        r"(?:page|paging|pagination|next|prev|continuation|cursor|scroll|sync)_?token$"
        r"|(?:sort|cache|product|item|category|primary|foreign|partition|group|order|page|search"
        r"|filter|row|lookup|freshness|idempotency)_key$"
    ),
    Suspicion.CERTAIN: re.compile(
        r"(?:pass_?(?:word|wd|phrase|code)|(?:^|_)(?:pwd|otp|totp)|(?:http|ftp|user|proxy|db)_pass"
        r"|secret|authori[sz]ation|authentication|credentials?|cookies?)"
        r"(?:_(?:confirm|confirmation|hash|header|value))?$|^pass$"
    ),
    Suspicion.LIKELY: re.compile(
        r"(?:token|(?:^|_)(?:o?auth|jwt|bearer|csrf|xsrf|hmac)|sess(?:ion)?_?id"
        r"|(?:api|access|secret|private|app|application|auth|subscription|licen[sc]e|client"
        r"|consumer|developer|session|signing)_?keys?(?:_?id)?"
        r"|(?:amz|goog|oauth)_signature)(?:_(?:header|value))?$|^(?:api|access|auth)_tokens$"
    ),
    Suspicion.POSSIBLE: re.compile(
        r"(?:^|_)(?:key|[a-z]{1,2}key|sig|sign|signature|sid|sess|session|ticket|nonce|pw|pass"
        r"|tokens|app_?id|auth_?code|access_?code|hdnts|hdnea)$|^(?:os_?csid|zenid)$"
    ),
}
_EVERYDAY_VALUE = re.compile(
    r".{0,7}|.*\s.*"  # short, or prose
    r"|[\d.:/_-]{1,15}"  # a number or a date
    r"|[A-Za-z]{1,7}[-_]\d{1,7}"  # a SKU or a ticket number
    r"|[A-Z]?[a-z]{1,14}(?:[-_./][A-Z]?[a-z]{1,14})*(?:[-_]\d{1,4})?",  # words
    re.DOTALL,
)
_SWITCHES = {"", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"}
_TELLING_VALUE = re.compile(r"\S*(?:secret|s3cr[e3]t|token|passw)\S*", re.IGNORECASE)
_OPAQUE = re.compile(r"(?=[^\d]*\d)(?=[^A-Za-z]*[A-Za-z])[\w+/=.%:~-]{20,}", re.ASCII)
_JWT = r"eyJ[\w-]{8,2000}\.[\w-]{2,}\.[\w-]*"
_SHAPES = re.compile(
    rf"{_JWT}"
    r"|(?<=Bearer )(?!(?:[A-Z][a-z]+|[a-z]{1,7})\b(?![-_.]\w))[\w.~+/-]{6,}=*"
    r"|(?<=^Basic )(?=.*[a-z][A-Z])(?:[A-Za-z\d+/]{4}){2,}[A-Za-z\d+/=]{4}$"
    r"|\b(?:[sr]k_(?:live|test)_|gh[opsu]_|github_pat_|xox[abps]-|glpat-|AIza)[\w-]{16,}"
    r"|\bAKIA[A-Z\d]{16}\b"
    r"|(?<=/\(S\()\w{20,}",  # ASP.NET's session in the path
    re.ASCII,
)
# Many times quicker than _SHAPES, for the URLs that hold none.
_SHAPE_HINT = re.compile(r"eyJ|Bearer |Basic |k_[lt]|gh._|b_pat|xox|glpat|AIza|AKIA|\(S\(")
_USER_INFO = re.compile(r"(?<=://)([^/?#:\s]*)(?::([^/?#\s]*))?@")
_PARAMETER = re.compile(r"(?<=[?&;#])([^=?&;#/\s]{1,100})=([^?&;#\s]+)")

# These read responses. A name is looked for only around a "token" or "srf", which is quick to find.
_NAME_CHARACTERS = b"abcdefghijklmnopqrstuvwxyz_-"
_ACCESS_NAME = re.compile(rb"(?:access|refresh|auth|bearer|session|api|(?<![a-z])id)[_-]?token$")
_CSRF_NAME = re.compile(rb"(?:[cx]srf(?:[\w-]*token)?|(?:authenticity_?|verification_?|^_)token)$")
_QUOTE = rb"""(?:\\*["']|&quot;|&#34;|%22)"""
_VALUE = rb"((?:[\w.~+/=:|$!*-]|%(?!22)|\\/|\\u00[23][b-f]){8,4096})"
_AFTER_NAME = re.compile(
    rb"(?:%b\]?)?\s*(?::|=>?|%%3A)\s*%b%b|[=>]%b|%b[^<>]{0,200}?\s(?:value|content)=%b%b"
    % (_QUOTE, _QUOTE, _VALUE, _VALUE, _QUOTE, _QUOTE, _VALUE),
    re.IGNORECASE,
)
_BEFORE_NAME = re.compile(rb"""\s(?:value|content)=["']%b["'][^<>]*\sname=["']$""" % _VALUE)
# A word, a placeholder such as YOUR_TOKEN, a script's variable, or an address
_NO_TOKEN = re.compile(
    r"[A-Z]?[a-z]{1,14}|[A-Z_]+|[a-z]+_token|[A-Za-z_$]+\.[A-Za-z_$.]+|(?:https?:)?/[a-z/].*"
)


@lru_cache(maxsize=4096)
def suspicion(name: str) -> Suspicion:
    """What the name of a parameter, header, key or argument says, in any spelling."""
    words = "_".join(_WORD.findall(name[-100:])).lower()
    return next((level for level, names in _NAMES.items() if names.search(words)), Suspicion.NONE)


def is_credential(name: str, value: str) -> bool:
    """Whether this value, under this name, is a credential."""
    match suspicion(name):
        case Suspicion.CERTAIN:
            return value.lower() not in _SWITCHES
        case Suspicion.LIKELY:
            return value.lower() not in _SWITCHES and not (value.isdigit() and len(value) < 6)
        case Suspicion.POSSIBLE:
            return not is_everyday(value) or bool(_TELLING_VALUE.fullmatch(value))
    return False


def is_everyday(value: str) -> bool:
    """Whether a value is short, a number or words, so that any page may hold it by chance."""
    return bool(_EVERYDAY_VALUE.fullmatch(value))


def is_opaque(value: str) -> bool:
    """Whether a value is long and random-looking, as keys are and as identifiers may be."""
    return bool(_OPAQUE.fullmatch(value))


def is_credential_header(name: str, value: str) -> bool:
    """Whether a response's header holds a credential. Caches send keys that are none."""
    if suspicion(name) is Suspicion.POSSIBLE:
        return is_opaque(value) and not name.lower().endswith("key")
    return is_credential(name, value)


def held_by_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The tokens in a response's credential headers, each with its header's name."""
    values = ((v.rpartition(" ")[2], n) for n, v in headers if is_credential_header(n, v))
    return {value: name for value, name in values if not is_everyday(value)}


def held_by(text: bytes, *, csrf: bool = False) -> dict[str, str]:
    """The JWTs in a response's text and the values named as access tokens, each with its name."""
    jwts = re.findall(_JWT.encode(), text) if _ends(text, b"eyj") else ()
    held = dict.fromkeys(map(bytes.decode, jwts), SHAPE)
    for hint in (b"token", b"srf") if csrf else (b"token",):
        for end in _ends(text, hint):
            before = text[max(end - 50, 0) : end].lower()
            name = before[len(before.rstrip(_NAME_CHARACTERS)) :]
            if not (_ACCESS_NAME.search(name) or (csrf and _CSRF_NAME.search(name))):
                continue
            start = end - len(name)
            found = _AFTER_NAME.match(text, end) or _BEFORE_NAME.search(
                text, max(start - 500, 0), start
            )
            value = b"".join(found.groups(b"")).decode().replace(r"\/", "/") if found else ""
            if value and not _NO_TOKEN.fullmatch(value):
                held[value] = name.decode()
    return held


def _ends(text: bytes, word: bytes) -> list[int]:
    """Where a word ends in a text, in any case. It takes a third of a regular expression's time."""
    lower = np.frombuffer(text, np.uint8) | 0x20
    is_start = (lower[:-2] == word[0]) & (lower[1:-1] == word[1]) & (lower[2:] == word[2])
    starts, size = np.flatnonzero(is_start).tolist(), len(word)
    return [start + size for start in starts if text[start : start + size].lower() == word]


def unambiguous(values_and_names: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The value of each name that has only one."""
    pairs = [pair for pair in values_and_names if pair[1] != SHAPE]
    counts = Counter(name for _, name in pairs)
    return {name: value for value, name in pairs if counts[name] == 1}


def redact(url: str, witness: Witness = lambda name, value: None) -> str:
    """A URL, or any text, with each credential that shows by name or shape replaced by `***`."""
    if not ("=" in url or "@" in url or _SHAPE_HINT.search(url)):
        return url

    def hide(name: str, value: str) -> str:
        witness(name, value)
        return MASK

    def hide_user_info(found: re.Match[str]) -> str:
        user, password = found.groups()
        # Proxies and APIs often take their key as the user name.
        if not password or is_opaque(user):
            user = hide("url user", user)
        return f"{user}:{hide('url password', password)}@" if password else f"{user}@"

    def hide_parameter(found: re.Match[str]) -> str:
        name, value = found.groups()
        plain = unquote(value)
        if is_credential(unquote(name), plain):
            return f"{name}={hide(name, value)}"
        if plain != value and redact(plain, witness) != plain:  # a URL within the URL
            return f"{name}={MASK}"
        return found[0]

    if "@" in url:
        url = _USER_INFO.sub(hide_user_info, url)
    if "=" in url:
        url = _PARAMETER.sub(hide_parameter, url)
    if _SHAPE_HINT.search(url):
        url = _SHAPES.sub(lambda found: hide(SHAPE, found[0]), url)
    return url
