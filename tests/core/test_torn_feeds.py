"""Only the start of a record is cut from a feed that is appended to."""

from types import SimpleNamespace

import pytest
from scrapy.extensions.feedexport import FileFeedStorage

from scrapy_freshness.crawl.torn_feeds import mend

RECORDS = {
    "jsonlines": '{"change": "added", "item": {"name": "Café"}}'.encode(),
    "csv": 'added,http://a.example/,2031,"{""name"": ""Café""}",{}'.encode(),
}


def mended(folder, data, form):
    (path := folder / "feed").write_bytes(data)
    storage, options = FileFeedStorage(str(path)), {"encoding": "utf-8"}
    mend(SimpleNamespace(storage=storage, feed_options=options, format=form), holds_changes=True)
    return path.read_bytes()


@pytest.mark.parametrize("form", RECORDS)
def test_a_record_that_is_cut_anywhere_is_removed(tmp_path, form):
    line = RECORDS[form] + b"\n"
    for length in range(len(line) - 1):
        assert mended(tmp_path, line + line[:length], form) == line
    assert mended(tmp_path, line + line[:9] + bytes(20), form) == line
    assert mended(tmp_path, line + line[:-1], form) == 2 * line


@pytest.mark.parametrize(
    ("form", "data"),
    [
        ("jsonlines", b"\r".join(3 * [RECORDS["jsonlines"]]) + b"\r"),
        ("jsonlines", b"[\n" + RECORDS["jsonlines"] + b"\n]"),
        ("jsonlines", b"\xef\xbb\xbf" + RECORDS["jsonlines"]),
        ("csv", b"\r".join(3 * [RECORDS["csv"]])),
        ("csv", b"change;url;time;item;before\r\n" + RECORDS["csv"].replace(b",", b";")),
    ],
)
def test_what_another_program_has_saved_is_kept(tmp_path, form, data):
    assert mended(tmp_path, data, form) == data + b"\n"
