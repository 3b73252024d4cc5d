import os
import re

import pytest

from tests.servers import RedisServer

_SERVERS = {"site", "week", "scrapyd"}  # the fixtures that start a server
_SERVERS |= {"redis", "redis_server", "valkey", "tls", "sentinel", "cluster"}

for name in "FRESHNESS_STORE", "FRESHNESS_STORE_PASSWORD", "FRESHNESS_SENTINEL_PASSWORD":
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Under pytest-xdist, each process has a server of its own."""
    with RedisServer(tmp_path_factory.mktemp("redis"), "appendfsync no", aof=True) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """An empty database."""
    with redis_server.client() as client:
        client.flushdb()
    return redis_server.url


@pytest.fixture(params=["sqlite", "redis"])
def store_location(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "store")
    server = request.getfixturevalue("redis_server")
    with server.client(db=1) as client:
        client.flushdb()
    return f"{server.url}/1"


def pytest_collection_modifyitems(items):
    """Mark as slow the tests that need a server, which a parameter may name."""
    for item in items:
        if _SERVERS.intersection([*item.fixturenames, *re.split(r"[][-]", item.name)]):
            item.add_marker(pytest.mark.slow)
