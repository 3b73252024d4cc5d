"""Fixtures for tests that crawl."""

from contextlib import closing

import pytest

from tests.crawling import Crawls
from tests.website import Shop, Site


@pytest.fixture
def site():
    with closing(Site()) as site:
        yield site


@pytest.fixture
def shop(site):
    return Shop(site)


@pytest.fixture
def crawls(site, tmp_path):
    """Crawls on SQLite."""
    with closing(Crawls(site, tmp_path, tmp_path / "store")) as crawls:
        yield crawls


@pytest.fixture
def crawls_on_each_store(site, tmp_path, store_location):
    with closing(Crawls(site, tmp_path, store_location)) as crawls:
        yield crawls
