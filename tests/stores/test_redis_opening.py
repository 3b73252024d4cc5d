"""URLs, credentials, and what is said about a server that will not do."""

import traceback

import pytest

from scrapy_freshness.errors import StoreError, StoreUnavailableError
from scrapy_freshness.stores import NoNamespaceError, open_store
from scrapy_freshness.stores.redis.address import parse
from tests.servers import HOST, RedisServer, SentinelServer, TlsServer, free_port
from tests.stores.pages import page, retried, save

SECRET = "hunter2"


def refusal(url):
    with pytest.raises(StoreError) as raised:
        open_store(url, "shop")
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


@pytest.mark.parametrize(
    ("url", "shown", "password"),
    [
        ("redis://:a%40b@host:1/2", "redis://host:1/2", "a@b"),
        ("redis://user:a@b/c?d#e@host", "redis://host", "a@b/c?d#e"),
        (" REDIS://[::1]?password=a@b+c\n", "redis://[::1]", "a@b+c"),
        ("unix:///run/a@b.sock?db=1&password=p", "unix:///run/a@b.sock", "p"),
        ("unix://:p@/run/redis.sock", "unix:///run/redis.sock", "p"),
        ("redis+cluster://:p@a:1,b?ssl=true", "redis+cluster://a:1,b", "p"),
        ("redis+sentinel://:p@a,b/main/3?sentinel_password=q", "redis+sentinel://a,b/main/3", "p"),
    ],
)
def test_urls_as_people_type_them(url, shown, password):
    address = parse(url)
    assert (address.shown, address.options["password"]) == (shown, password)


def test_a_sentinel_url():
    address = parse("redis+sentinel://:p@a,b:7/main/3?sentinel_password=q")
    assert (address.hosts, address.master_name) == ([("a", 26379), ("b", 7)], "main")
    assert (address.options["db"], address.sentinel_options["password"]) == (3, "q")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"postgres://:{SECRET}@{HOST}", "unknown scheme"),
        (f"redis://:{SECRET}", "not a URL of the form"),
        (f"redis://user:{SECRET}", "not a URL of the form"),
        (f"redis://:{SECRET}@{HOST}/first", "not a URL of the form"),
        (f"redis://{HOST}:99999", "not a URL of the form"),
        ("unix://", "not a URL of the form"),
        (f"redis+sentinel://{HOST}", "MASTER_NAME"),
        (f"redis+cluster://{HOST}/1", "not a URL of the form"),
        (f"redis://{HOST}?pasword={SECRET}", "unknown option"),
        (f"redis://{HOST}?socket_timeout=soon", "must be a number of seconds"),
        (f"rediss://{HOST}?ssl_ca_certs=absent.pem", "a file that exists"),
        (f"redis://{HOST}?ssl_cert_reqs=none", "use rediss://"),
    ],
)
def test_bad_urls(url, message):
    with pytest.raises(StoreError, match=message) as raised:
        parse(url)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("redis://{}", "unreachable"),
        ("redis+cluster://{}", "unreachable"),
        ("redis+sentinel://{}/main", "has no master"),
    ],
)
def test_nothing_listens(form, message):
    assert message in refusal(form.format(f":{SECRET}@{HOST}:{free_port()}"))


def test_credentials_and_certificates(tls, redis_url, connect, monkeypatch):
    assert "password" in refusal(tls.url.replace(tls.password, SECRET))
    assert "password" in refusal(redis_url.replace("//", f"//:{SECRET}@"))
    assert "ssl_ca_certs" in refusal(tls.url.partition("?")[0])
    assert "TLS" in refusal(f"redis://{HOST}:{tls.port}")
    tls.command("ACL", "SETUSER", "reader", "on", f">{SECRET}", "~other:*", "+@read")
    assert "denies" in refusal(tls.url.replace(f"{tls.user}:{tls.password}", f"reader:{SECRET}"))
    assert tls.password not in connect(tls.url).location

    monkeypatch.setenv("FRESHNESS_STORE_PASSWORD", tls.password)
    assert connect(tls.url.replace(f":{tls.password}", "")).count() == 0


def test_the_wrong_kind_of_server(redis_url, sentinel, cluster, connect):
    assert "not a cluster" in refusal(redis_url.replace("redis", "redis+cluster"))
    assert "redis+sentinel://" in refusal(sentinel.sentinel.url)
    assert "has no master" in refusal(f"{sentinel.url}-misspelt")
    assert "read-only replica" in refusal(sentinel.servers[1].url)
    for node in cluster.nodes:
        assert "redis+cluster://" in refusal(node.url)


def test_a_seed_that_is_down_is_passed_over(sentinel, cluster, connect):
    for url in sentinel.url, cluster.url:
        assert connect(url.replace("//", f"//{HOST}:{free_port()},")).count() == 0


@pytest.mark.slow
def test_a_cluster_with_tls_and_acl(connect, tmp_path):
    config = "cluster-enabled yes", "tls-cluster yes", f"cluster-port {free_port()}"
    with TlsServer(tmp_path, *config, "tls-ca-cert-file certificate.pem") as node:
        node.command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        url = f"{node.url.replace('rediss', 'redis+cluster')}&ssl=true"
        save(store := retried(lambda: connect(url)), [page(1), page(2)])
        assert store.count() == 2
        assert "password" in refusal(url.replace(node.password, SECRET))


def test_sentinels_with_a_password_of_their_own(connect, redis_server, tmp_path, monkeypatch):
    class Guarded(SentinelServer):
        def client(self):
            return super().client(password="guard")

    watch = f"sentinel monitor main {HOST} {redis_server.port} 1"
    with Guarded(tmp_path, "requirepass guard", watch) as sentinel:
        url = f"redis+sentinel://{HOST}:{sentinel.port}/main"
        assert "FRESHNESS_SENTINEL_PASSWORD" in refusal(f"{url}?sentinel_password={SECRET}")
        monkeypatch.setenv("FRESHNESS_SENTINEL_PASSWORD", "guard")
        save(connect(url), [page(1)])
    assert connect(redis_server.url).count() == 1


def test_a_unix_socket(connect, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unix")
    with RedisServer(folder, "unixsocket s") as server:
        save(connect(f"unix://{folder}/s?db=2"), [page(1)])
        assert connect(f"{server.url}/2").count() == 1


def test_without_create_nothing_is_written(connect, tmp_path):
    with RedisServer(tmp_path) as server:
        with pytest.raises(NoNamespaceError):
            connect(server.url, create=False)
        assert server.command("DBSIZE") == 0


def test_a_newer_format_is_refused(redis_server, connect, namespace):
    redis_server.command("HSET", "freshness:namespaces", namespace, "4 anything")
    with pytest.raises(StoreError, match=r"format 4.*upgrade") as raised:
        connect(redis_server.url)
    assert not isinstance(raised.value, StoreUnavailableError)


def test_warnings(connect, redis_url, tls, tmp_path):
    assert connect(redis_url).warnings() == []
    (without_config,) = connect(tls.url).warnings()
    assert "add a replica" in without_config
    with RedisServer(tmp_path, "maxmemory-policy allkeys-lru") as server:
        persistence, eviction = connect(server.url).warnings()
        assert "no persistence" in persistence
        assert "allkeys-lru" in eviction


def test_a_managed_server_is_asked_only_for_what_its_users_can_do(connect, tmp_path):
    with RedisServer(tmp_path / "master", 'rename-command CONFIG ""') as master:
        (warning,) = connect(master.url).warnings()
        assert "appendonly" not in warning
        with RedisServer(tmp_path / "replica", f"replicaof {HOST} {master.port}"):
            master.wait_for_replica()
            assert connect(master.url).warnings() == []
