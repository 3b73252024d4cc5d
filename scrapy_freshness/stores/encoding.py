"""Names and batches in the forms that both stores need."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from xxhash import xxh3_64_hexdigest

T = TypeVar("T")


def encode(name: str) -> bytes:
    # A command line that is not UTF-8 puts lone surrogates into a name.
    return name.encode(errors="surrogatepass")


def decode(name: bytes) -> str:
    return name.decode(errors="surrogatepass")


def slug(namespace: str) -> str:
    """A recognisable name that is unique and safe in any file system and in a Redis hash tag."""
    words = re.findall("[a-z0-9]+", namespace.lower())
    return f"{'-'.join(words)[:40]}_{xxh3_64_hexdigest(encode(namespace))}"


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch
