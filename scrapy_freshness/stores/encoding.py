"""Names and batches in the forms that both stores need."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from xxhash import xxh3_64_hexdigest

T = TypeVar("T")

BATCH_BYTES = 4 << 20
"""The most bytes in a batch, request, reply or backup frame. Some Redis services take 10 MB."""


def encode(name: str) -> bytes:
    # A command line that is not UTF-8 puts lone surrogates into a name.
    return name.encode(errors="surrogatepass")


def decode(name: bytes) -> str:
    return name.decode(errors="surrogatepass")


def slug(namespace: str) -> str:
    """Make a unique, recognisable name that is safe in any file system and in a Redis hash tag."""
    words = re.findall("[a-z0-9]+", namespace.lower())
    return f"{'-'.join(words)[:40]}_{xxh3_64_hexdigest(encode(namespace))}"


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch


def batched_by_bytes(values: Iterable[T], most: int, size: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield batches of up to `most` values and `BATCH_BYTES`. A larger value goes alone."""
    batch: list[T] = []
    total = 0
    for value in values:
        total += (own := size(value))
        if batch and (total > BATCH_BYTES or len(batch) == most):
            yield batch
            batch, total = [], own
        batch.append(value)
    if batch:
        yield batch


def entry_size(entry: tuple[str, bytes | None]) -> int:
    return len(entry[0]) + len(entry[1] or b"")
