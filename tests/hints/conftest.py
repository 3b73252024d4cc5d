from contextlib import closing

import pytest

from scrapy_freshness.stores import open_store


@pytest.fixture
def store(tmp_path):
    with closing(open_store(str(tmp_path), "shop")) as store:
        yield store
