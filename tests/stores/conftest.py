from contextlib import ExitStack, closing
from uuid import uuid4

import pytest

from scrapy_freshness.stores import open_store
from tests.servers import Cluster, RedisServer, Sentinels, TlsServer

_CLUSTER = pytest.StashKey()


@pytest.fixture(scope="session")
def valkey(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("valkey"), binary="valkey-server") as server:
        yield server


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    with TlsServer(tmp_path_factory.mktemp("tls")) as server:
        yield server


@pytest.fixture(scope="session")
def sentinel(tmp_path_factory):
    with Sentinels(tmp_path_factory.mktemp("sentinel")) as servers:
        yield servers


@pytest.fixture(scope="session")
def cluster(pytestconfig, tmp_path_factory):
    """Each conftest that imports this gets a fixture of its own, so they share through a stash."""
    if _CLUSTER not in pytestconfig.stash:
        pytestconfig.add_cleanup((stack := ExitStack()).close)
        servers = stack.enter_context(Cluster(tmp_path_factory.mktemp("cluster")))
        pytestconfig.stash[_CLUSTER] = servers
    return pytestconfig.stash[_CLUSTER]


@pytest.fixture(params=["sqlite", "redis_server", "valkey", "tls", "sentinel", "cluster"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store")
    return request.getfixturevalue(request.param).url


@pytest.fixture
def namespace():
    return f"shop/{uuid4()}"


@pytest.fixture
def connect(namespace):
    """Opens stores, by default on this test's namespace, and closes them at its end."""
    with ExitStack() as stores:
        yield lambda location, name=namespace, **options: stores.enter_context(
            closing(open_store(str(location), name, **options))
        )


@pytest.fixture
def store(connect, location):
    return connect(location)
