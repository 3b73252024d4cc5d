from uuid import uuid4

import pytest

from tests.migration import old
from tests.stores.conftest import cluster, connect, namespace

__all__ = ["cluster", "connect", "namespace"]


@pytest.fixture(params=[old.ONE, old.TWO], ids=str)
def release(request):
    return request.param


@pytest.fixture(params=["sqlite", "redis_server", "cluster"])
def kind(request):
    return request.param


@pytest.fixture
def old_store(request, release, kind, tmp_path):
    """Makes copies of one of a release's namespaces, on each kind of store."""

    def make(name="all"):
        if kind == "sqlite":
            return old.OnSqlite(release, name, tmp_path / str(uuid4()))
        return old.OnRedis(release, name, request.getfixturevalue(kind), str(uuid4()))

    return make
