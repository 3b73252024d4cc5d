"""Mends a local feed whose last line was cut short, as by a full disk, before more is appended."""

import csv
import json
import os
from typing import BinaryIO

from scrapy.extensions.feedexport import FeedSlot, FileFeedStorage

_JSON_LINES = "jsonlines", "jsonl", "jl"
_CHUNK = 1 << 16
_BEFORE = 4  # the column of a change's last cell of JSON


def mend(slot: FeedSlot, *, holds_changes: bool) -> None:
    """Remove an incomplete last record, which comes again, or end a complete one's line."""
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
                if _is_complete(line, is_csv=is_csv):
                    file.write(b"\n")
                else:
                    file.truncate(start)


def _last_line(file: BinaryIO) -> int:
    """Where the line after the last line break begins."""
    for end in range(file.seek(0, os.SEEK_END), 0, -_CHUNK):
        file.seek(start := max(end - _CHUNK, 0))
        if (at := file.read(end - start).rfind(b"\n")) >= 0:
            return start + at + 1
    return 0


def _is_complete(line: str, *, is_csv: bool) -> bool:
    try:
        json.loads(next(csv.reader([line], strict=True))[_BEFORE] if is_csv else line)
    except (ValueError, IndexError, csv.Error):
        return False
    return True
