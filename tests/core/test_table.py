"""Seeded checks of what a large crawl rests on: the page table and the duplicate filter."""

import random

import numpy as np
import pytest
from scrapy import Request
from scrapy.dupefilters import RFPDupeFilter

from scrapy_freshness import keyset, spill
from scrapy_freshness.dupefilters import CompactDupeFilter
from scrapy_freshness.model import Traits, begin
from scrapy_freshness.model.arrays import find
from scrapy_freshness.pages.page import Flag, Summary
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.stores.protocol import Write


@pytest.mark.parametrize("window", [spill.WINDOW, 4000])
def test_the_table_follows_the_store(store, monkeypatch, window):
    monkeypatch.setattr(spill, "WINDOW", window)
    draw, table, stored = random.Random(1), PageTable(store), {}
    for step in range(30):
        for key in draw.sample(range(20 * step + 20), 15):
            flags, history = (
                draw.choice([0, Flag.SEEN]),
                begin(Traits(f"http://a.test/{key}", "", None), draw.random(), None),
            )
            stored[key] = Summary(address=key, flags=flags, history=history).dump()
            store.restore([Write(key, stored[key])])
        store.delete(deleted := draw.sample(sorted(stored), 5))
        stored = {key: data for key, data in stored.items() if key not in deleted}
        table.refresh()
        assert {int(key): table.summary(n) for n, key in enumerate(table.keys)} == stored
        assert table.has(Flag.SEEN).tolist() == [n < table.seen for n in range(len(table))]
        assert table.find(table.details["address"][:]).tolist() == list(range(len(table)))


@pytest.mark.parametrize("is_log_lost", [False, True])
def test_a_mark_lasts_until_its_page_is_answered(store, monkeypatch, is_log_lost):
    table = PageTable(store)
    store.restore([Write(key, Summary(address=key).dump()) for key in range(5)])
    table.refresh()
    table.marks[table.find([1, 2, 3])] = 1
    store.restore([Write(2, Summary(run=7).dump()), Write(9, Summary().dump())])
    store.delete([3])
    if is_log_lost:
        monkeypatch.setattr(store, "changes", lambda _: None)
    table.refresh()
    assert dict(zip(table.keys.tolist(), table.marks, strict=True)) == {
        0: 0,
        1: 1,
        2: 0,
        4: 0,
        9: 0,
    }


def test_a_spilled_array_reads_as_one_in_memory(monkeypatch):
    monkeypatch.setattr(spill, "WINDOW", 1024)
    rng = np.random.default_rng(1)
    array = np.zeros(1000, [("number", "<u8"), ("pair", "<u4", (2,))])
    array["number"], array["pair"] = np.arange(1000), rng.integers(99, size=(1000, 2))
    column = spill.Column.of(array.dtype, np.split(array, [0, 10, 64, 500]))
    for _ in range(30):
        indices = rng.permutation(1000)[: rng.integers(200)]
        array["number"][indices] = column["number"][indices] = rng.integers(99, size=len(indices))
        for key in (rng.integers(1000, size=50), indices, slice(*rng.integers(1100, size=2))):
            assert column[key].tobytes() == array[key].tobytes()
            assert column["pair"][key].tolist() == array["pair"][key].tolist()


@pytest.mark.parametrize("width", [8, 11])
def test_a_key_set_agrees_with_pythons_and_keeps_its_buckets_short(width):
    draw, ours, pythons = random.Random(1), keyset.KeySet(width), set()
    keys = [draw.getrandbits(8 * width) for _ in range(20_000)]
    for key in draw.choices(keys, k=50_000):
        assert ours.add(key) == (key not in pythons)
        pythons.add(key)
    assert sorted(ours.keys().tolist()) == sorted(key % 2**64 for key in pythons)
    assert max(map(len, ours._buckets)) < 3 * keyset._BUCKET_KEYS * width


def test_the_compact_filter_agrees_with_scrapys():
    draw, ours, scrapys = random.Random(1), CompactDupeFilter(), RFPDupeFilter()
    for _ in range(3000):
        request = Request(f"http://127.0.0.1/{draw.randrange(2000)}#{draw.random()}")
        assert ours.request_seen(request) == scrapys.request_seen(request)


@pytest.mark.parametrize("size", [1, 2, 99_999, 1 << 17])
def test_values_are_found_alike_among_few_and_among_many(size):
    rng = np.random.default_rng(1)
    ordered = np.sort(rng.integers(1, 3 * size, size=size, dtype=np.uint64))
    wanted = np.append(rng.integers(3 * size, size=500), [0, 3 * size]).astype(np.uint64)
    places, found = find(ordered, wanted)
    assert places.tolist() == np.searchsorted(ordered, wanted).clip(max=size - 1).tolist()
    assert found.tolist() == np.isin(wanted, ordered).tolist()
