"""Mends a local feed whose last line was cut short, as by a full disk, before more is appended."""

import csv
import json
import os
from typing import BinaryIO

from scrapy.extensions.feedexport import FeedSlot, FileFeedStorage

_JSON_LINES = "jsonlines", "jsonl", "jl"
_CHUNK = 1 << 16
_CSV_STARTS = "change,", "added,", "changed,", "removed,"
_BEFORE = 4  # the column of a change's last cell of JSON


def mend(slot: FeedSlot, *, holds_changes: bool) -> None:
    """Remove an incomplete last record, which comes again, or else end the last line."""
    storage, options = slot.storage, slot.feed_options
    is_csv = holds_changes and slot.format == "csv"
    is_appended = isinstance(storage, FileFeedStorage) and "a" in storage.write_mode
    is_plain = "postprocessing" not in options and "\n".encode(
        options["encoding"] or "utf-8"
    ).endswith(b"\n")
    if not (is_appended and is_plain and (is_csv or slot.format in _JSON_LINES)):
        return
    assert isinstance(storage, FileFeedStorage)
    if os.path.isfile(storage.path):
        with open(storage.path, "r+b") as file:
            file.seek(start := _last_line(file))
            if line := file.read().decode("utf-8-sig", "replace"):
                if _is_torn(line.rstrip("\0\r"), is_csv=is_csv):
                    file.truncate(start)
                else:
                    file.write(b"\n")


def _last_line(file: BinaryIO) -> int:
    """Where the line after the last line break begins."""
    for end in range(file.seek(0, os.SEEK_END), 0, -_CHUNK):
        file.seek(start := max(end - _CHUNK, 0))
        if (at := file.read(end - start).rfind(b"\n")) >= 0:
            return start + at + 1
    return 0


def _is_torn(line: str, *, is_csv: bool) -> bool:
    """Whether a line is the start of one record. What another program has saved is not."""
    starts = _CSV_STARTS if is_csv else ("{",)
    if "\r" in line or not any(line[: len(each)] == each[: len(line)] for each in starts):
        return False
    try:
        text = next(csv.reader([line], strict=True))[_BEFORE] if is_csv else line
        json.JSONDecoder().raw_decode(text)
    except (ValueError, IndexError, csv.Error):
        return True
    return False
