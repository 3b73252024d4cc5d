from contextlib import closing

import pytest

from tests.crawling import Crawls
from tests.fleet.crews import Gate
from tests.website import Shop


@pytest.fixture
def shop(site):
    return Shop(site, products=60, lists=4)


@pytest.fixture
def gate(site):
    gate = Gate(site)
    yield gate
    gate.open()


@pytest.fixture
def fleet(site, tmp_path, redis_url):
    """Crawls on Redis."""
    with closing(Crawls(site, tmp_path, redis_url)) as crawls:
        crawls.settings["FRESHNESS_NAMESPACE"] = str(tmp_path)
        yield crawls
