import random
from contextlib import closing

import pytest

from scrapy_freshness.errors import StoreError
from scrapy_freshness.stores import values
from scrapy_freshness.stores import open_store


def test_a_large_value_is_replaced_whole_or_not_at_all(store_location, monkeypatch):
    values = [random.Random(size).randbytes(size) for size in (9 << 20, 5, 5 << 20)]
    with closing(open_store(store_location, "documents")) as store:
        assert values.load_large(store, "model") is None
        for value in values:
            values.save_large(store, "model", value)
            assert values.load_large(store, "model") == value
        assert sum(len(part) for _, part in store.entries("parts")) == len(values[-1])

        def crash(*arguments):
            raise StoreError("gone")

        monkeypatch.setattr(documents, "save", crash)
        with pytest.raises(StoreError):
            values.save_large(store, "model", values[0])
        assert values.load_large(store, "model") == values[-1]
