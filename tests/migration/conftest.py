from tests.stores.conftest import cluster, connect, namespace

__all__ = ["cluster", "connect", "namespace"]
