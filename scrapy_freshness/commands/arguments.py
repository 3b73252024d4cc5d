"""Types for argparse, whose errors tell the user what to write."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def checked(
    parse: Callable[[str], T], expected: str, is_valid: Callable[[T], bool] = lambda value: True
) -> Callable[[str], T]:
    """Return a type that refuses a text if `parse` raises `ValueError` or `is_valid` is false."""

    def convert(text: str) -> T:
        with suppress(ValueError):
            if is_valid(value := parse(text)):
                return value
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")

    return convert


def whole_number(least: int, most: int) -> Callable[[str], int]:
    return checked(int, f"a whole number from {least:,} to {most:,}", lambda n: least <= n <= most)


def list_of(convert: Callable[[str], T]) -> Callable[[str], list[T]]:
    """Return a type for one or more values, with commas or spaces between them."""
    return lambda text: [convert(part) for part in text.replace(",", " ").split() or [text]]


assignment = checked(lambda text: text.split("=", 1), "NAME=VALUE", lambda parts: len(parts) == 2)
