from tests.stores.conftest import cluster, connect, namespace, public_folder

__all__ = ["cluster", "connect", "namespace", "public_folder"]
