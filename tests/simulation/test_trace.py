"""Trace files as people save them, and as they get them wrong."""

import gzip
import math

import pytest

from scrapy_freshness.errors import InputError
from scrapy_freshness.simulation import trace
from scrapy_freshness.simulation.trace import Life, read_trace

MARCH = 1_772_323_200
CLEAN = f"url,time,event\n/a,{MARCH},created\n/a,{MARCH + 60},changed\n/b,{MARCH},deleted\n"
LIVES = [Life("/a", MARCH, [MARCH + 60]), Life("/b", -math.inf, [MARCH], MARCH)]


@pytest.fixture
def read(tmp_path):
    def read(content, name="trace.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n\n"),
        "Exported changes\n\n" + CLEAN + "# the end",
        CLEAN + CLEAN,
        CLEAN.encode("utf-16"),
        2 * CLEAN.replace(str(MARCH), "Mar 1 2026"),
        CLEAN.replace(str(MARCH), "2026-03-01"),
        CLEAN.replace(str(MARCH), "2026-03-01T01:00:00+01:00"),
        CLEAN.replace(str(MARCH), f"{MARCH}000"),
        f'Event,Note,Time,URL\nGone,"x,\ny",{MARCH},/b\nchanged,,{MARCH + 60},/a\nnew,,{MARCH},/a',
    ],
)
def test_spellings_of_one_trace(read, content):
    found = read(content)
    assert (found.pages, found.start, found.end) == (LIVES, MARCH, MARCH + 60)


def test_gzip(read):
    assert read(gzip.compress(CLEAN.encode()), "trace.csv.gz").pages == LIVES


def test_without_events_every_row_is_a_change(read):
    assert read("url,time\n/a,5\n/a,2\n").pages == [Life("/a", -math.inf, [2, 5])]


def test_a_page_that_comes_back_has_changed_twice(read):
    found = read("url,time,event\n/a,1,created\n/a,2,deleted\n/a,3,created\n/a,4,unchanged\n")
    assert found.pages == [Life("/a", 1, [2, 3])]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("/a,yesterday,changed", "line 6: 'yesterday' is not a time"),
        ("/a,01/02/2026,changed", "line 6: '01/02/2026' is not a time, or could be two"),
        ("/a,1.77E+09,changed", "line 6: '1.77E.09' is not a time"),
        ("/a,nan,changed", "line 6: 'nan' is not a time"),
        ("/a,5,moved", "line 6: 'moved' is not an event"),
        (",5,changed", "line 6: the url is empty"),
        ("/a,5", "line 6: '' is not an event"),
        ("/a?b=1,2,5,changed", "line 6 has more fields"),
        ('"/a,5,changed\n/a,6,changed', "line 6 has a stray quote"),
        pytest.param("x" * 70_000, "line 6 is longer than", id="long"),
    ],
)
def test_a_bad_row_is_named(read, row, message):
    with pytest.raises(InputError, match=f"trace.csv: {message}"):
        read(f"A title\n{CLEAN}{row}\n")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "it is empty"),
        ("/a,5,created\n", "t.csv", "line 1: expected the header"),
        (gzip.compress(CLEAN.encode(), mtime=0), "t.csv", "an archive"),
        ("url,time,event\n", "t.csv", "no events"),
        (CLEAN, "t.csv.gz", "Not a gzipped file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "t.csv.gz", "cannot be read"),
    ],
    ids=["empty", "headless", "misnamed", "no rows", "not gzip", "cut short"],
)
def test_a_bad_file_is_explained(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_too_many_lines(read, monkeypatch):
    monkeypatch.setattr(trace, "MAX_LINES", 3)
    with pytest.raises(InputError, match="more than 3 lines"):
        read(CLEAN)
