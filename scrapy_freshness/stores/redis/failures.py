"""Sorts Redis's errors into those that may pass and those that will not, each with a remedy."""

from redis import exceptions
from redis.sentinel import MasterNotFoundError

from scrapy_freshness.errors import StoreError, StoreUnavailableError
from scrapy_freshness.stores.redis.address import Address

_PASSING = (
    exceptions.AskError,  # and MovedError
    exceptions.BusyLoadingError,
    exceptions.ClusterDownError,  # and MasterDownError
    exceptions.NoScriptError,
    exceptions.TryAgainError,
)
_PASSING_CODES = ("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED")


def explain(error: Exception, address: Address) -> StoreError:
    reply = str(error).rstrip(".")
    kind, remedy = _diagnose(error, reply, address)
    # This one's text is a dump of the sentinels' clients.
    detail = "" if isinstance(error, MasterNotFoundError) else f" ({address.redact(reply)[:300]})"
    return kind(f"the store at {address.shown} {remedy}{detail}")


def _diagnose(error: Exception, reply: str, address: Address) -> tuple[type[StoreError], str]:
    if isinstance(error, exceptions.AuthenticationError):
        return StoreError, (
            "refused the user name or password: put the right one in the URL, or in the "
            "environment variable FRESHNESS_STORE_PASSWORD"
        )
    if isinstance(error, exceptions.NoPermissionError) or "The user executing" in reply:
        return StoreError, "denies this user a command or key: allow `~freshness:* +@all -@admin`"
    if isinstance(error, MasterNotFoundError):
        return StoreUnavailableError, (
            "has no master: unless it is failing over, check the master's name, that a sentinel is "
            "reachable, and FRESHNESS_SENTINEL_PASSWORD if the sentinels have a password"
        )
    if "CERTIFICATE_VERIFY_FAILED" in reply:
        return StoreError, "has a certificate that is not trusted: add ssl_ca_certs=FILE to the URL"
    if isinstance(error, exceptions.OutOfMemoryError):
        return StoreUnavailableError, "is out of memory: raise the server's maxmemory"
    if isinstance(error, exceptions.ReadOnlyError):
        return StoreUnavailableError, "is a read-only replica: point FRESHNESS_STORE at its master"
    if isinstance(error, exceptions.AskError) and address.kind != "cluster":
        return StoreError, "is a node of a cluster: use a redis+cluster:// URL"
    if isinstance(error, _PASSING) or reply.startswith(_PASSING_CODES):
        return StoreUnavailableError, "is not ready: wait, or see the server's log"
    if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError | OSError):
        return StoreUnavailableError, (
            "is unreachable: check that the server runs, its address, and whether it needs TLS"
        )
    if "max request size exceeded" in reply or "max single record size exceeded" in reply:
        return StoreError, (
            "limits the size of a request or a key: have the service raise that limit, or set "
            'FRESHNESS_REPLAY = "lists", which stores few responses'
        )
    if "cluster support disabled" in reply:
        return StoreError, "is not a cluster: use a redis:// URL"
    if "Error compiling script" in reply:
        return StoreError, "is too old: use Redis 7 or later, or Valkey"
    if "unknown command" in reply or isinstance(error, exceptions.InvalidResponse):
        return StoreError, (
            "is not a Redis server with scripting: check the port, and use a redis+sentinel:// URL "
            "for a sentinel"
        )
    return StoreError, "refused a command: check FRESHNESS_STORE and the server's log"
