"""What takes a secret's place in a stored response.

A stand-in is hexadecimal and as long as its secret, so that the spider's patterns still match it.
A plain one stays in a replay. A named one says which of a later run's secrets belongs there.
"""

import html
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote
from zlib import crc32

from scrapy_freshness.serialization.errors import UnstorableError

MARK = "5ec2e7"
"""The start of every stand-in. A plain one repeats it."""

# Whether a replay needs the value, a bit for each spelling that fitted, the name, and padding
_NAMED = rf"{MARK}([ab])([0-7][0-9a-f])([0-9a-f]{{8}})0*f"
ANY = re.compile(rf"{_NAMED}|(?:{MARK})+(?:5(?:e(?:c(?:2e?)?)?)?)?")
# A shorter value turns up inside other words by chance, so it counts only as a whole word.
_MIN_SUBSTRING_BYTES = 8


@lru_cache(maxsize=64)
def spellings(value: str) -> tuple[str, ...]:
    """A value as URLs, HTML and JSON may write it. Named stand-ins depend on this order."""
    plain = unquote(value).encode(errors="replace")
    text = plain.decode()
    quoted = quote(plain), quote(plain, ""), quote_plus(plain)
    given = value.encode(errors="replace").decode()
    return given, text, *quoted, html.escape(text), text.replace("/", r"\/")


def pattern(spelling: str) -> str:
    """A regular expression that finds a credential, a short one only as a whole word."""
    if len(spelling.encode()) >= _MIN_SUBSTRING_BYTES:
        return re.escape(spelling)
    return rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])"


def holds(data: bytes, spelling: str) -> bool:
    is_long = len(raw := spelling.encode()) >= _MIN_SUBSTRING_BYTES
    return raw in data and (is_long or bool(re.search(pattern(spelling).encode(), data)))


def holds_value(data: bytes, value: str) -> bool:
    """Whether `data` holds a value in any spelling."""
    return any(holds(data, spelling) for spelling in set(spellings(value)))


def plain(length: int) -> bytes:
    return (MARK * (length // len(MARK) + 1))[: max(length, len(MARK))].encode()


def for_value(value: str, name: str = "", *, is_needed: bool = False) -> dict[str, bytes]:
    """The stand-in for each spelling of a value. Without a name it is a plain one."""
    forms, result = spellings(value), {}
    for spelling in forms:
        length = len(spelling.encode())
        fitting = sum(1 << at for at, form in enumerate(forms) if form == spelling)
        start = f"{MARK}{'b' if is_needed else 'a'}{fitting:02x}{_digest(name)}"
        result[spelling] = f"{start:0<{length - 1}}f".encode() if name else plain(length)
    return result


def disguise(data: bytes, stand_ins: Mapping[str, bytes]) -> bytes:
    """`data` with each of these spellings replaced by its stand-in."""
    for spelling in sorted(stand_ins, key=len, reverse=True):
        if len(raw := spelling.encode()) >= _MIN_SUBSTRING_BYTES:
            data = data.replace(raw, stand_ins[spelling])
        else:
            data = re.sub(pattern(spelling).encode(), stand_ins[spelling], data)
    return data


def fill(data: bytes, values: Mapping[str, str]) -> bytes:
    """`data` with the value of each named stand-in, if `values` has one by that name.

    Raises UnstorableError if a value that the replay needs is missing, or its spelling is in doubt.
    """

    def value_of(found: re.Match[bytes]) -> bytes:
        need, fitting, digest = map(bytes.decode, found.groups())
        value = next((value for name, value in values.items() if _digest(name) == digest), "")
        forms = [form for at, form in enumerate(spellings(value)) if int(fitting, 16) >> at & 1]
        if need == "b" and not (value and len(set(forms)) == 1):
            raise UnstorableError("credentials", "the run has no value for a stand-in")
        return forms[0].encode() if value and forms else found[0]

    return re.sub(_NAMED.encode(), value_of, data) if MARK.encode() in data else data


def _digest(name: str) -> str:
    return f"{crc32(name.encode(errors='replace')):08x}"
