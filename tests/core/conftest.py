from contextlib import closing

import pytest

from scrapy_freshness.stores import MEMORY, open_store


@pytest.fixture
def store():
    with closing(open_store(MEMORY, "core")) as store:
        yield store
