import random
from contextlib import closing

import pytest

from scrapy_freshness.errors import StoreError
from scrapy_freshness.frontier import documents
from scrapy_freshness.stores import open_store


def test_a_large_value_is_replaced_whole_or_not_at_all(store_location, monkeypatch):
    values = [random.Random(size).randbytes(size) for size in (9 << 20, 5, 5 << 20)]
    with closing(open_store(store_location, "documents")) as store:
        assert documents.load_large(store, "model") is None
        for value in values:
            documents.save_large(store, "model", value)
            assert documents.load_large(store, "model") == value
        assert sum(len(part) for _, part in store.entries("parts")) == len(values[-1])

        def crash(*arguments):
            raise StoreError("gone")

        monkeypatch.setattr(documents, "save", crash)
        with pytest.raises(StoreError):
            documents.save_large(store, "model", values[0])
        assert documents.load_large(store, "model") == values[-1]
