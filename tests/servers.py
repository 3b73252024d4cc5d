"""Real Redis and Valkey servers on free loopback ports, and the faults that they can suffer.

Each class is a context manager that starts its processes and kills them at the end. Its `url` is a
value for FRESHNESS_STORE.
"""

import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
TOOLS = Path(__file__).parent.parent / ".tools"


def program(name):
    """The path of a program. Without it the test is skipped, or fails in CI."""
    folders = [os.environ.get("PATH", ""), *map(str, sorted(TOOLS.glob("*/bin")))]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    message = f"{name} is missing: `make test` installs it, from apt or conda-forge"
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


def free_port():
    """A port that the system gives to nobody else for a minute, since it is left in TIME_WAIT."""
    with socket.create_server((HOST, 0)) as listener:
        with socket.create_connection(address := listener.getsockname()):
            listener.accept()[0].close()
        return address[1]


def wait_until(condition, seconds=30):
    """Poll until `condition()` is true, and return its value. A Redis error counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if value := condition():
                return value
        time.sleep(0.02)
    raise TimeoutError(f"still false after {seconds} s: {condition}")


class Running:
    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.callback(self.kill)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *error):
        self.kill()


class RedisServer(Running):
    """One process. `config` holds further lines of redis.conf, such as "maxmemory 5mb"."""

    def __init__(self, folder, *config, binary="redis-server", aof=False):
        self.binary = program(binary)
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config = [*config, *(["appendonly yes"] if aof else [])]
        self.port = free_port()
        self.process = None

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}"

    def client(self, **options):
        retry = Retry(NoBackoff(), 0)
        return redis.Redis(HOST, self.port, protocol=2, socket_timeout=5, retry=retry, **options)

    def command(self, *words):
        with self.client() as client:
            return client.execute_command(*words)

    def start(self):
        """Start, or start again on the same port and files."""
        path = self.folder / "server.conf"
        if not path.exists():
            path.write_text("\n".join([f"bind {HOST}", *self.settings(), *self.config, ""]))
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                [self.binary, path, *self.arguments()], cwd=self.folder, stdout=log, stderr=log
            )
        wait_until(self.is_ready)

    def settings(self):
        return [f"port {self.port}", 'save ""', "repl-diskless-sync no"]

    def arguments(self):
        return []

    def is_ready(self):
        assert self.process.poll() is None, (self.folder / "server.log").read_text()
        return self.command("PING")

    def wait_for_replica(self):
        """Until one is in step and receives writes."""
        with self.client() as client:
            wait_until(lambda: client.wait(1, 100))

    def stop(self):
        """Shut down cleanly."""
        self.process.terminate()
        self.process.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        """Crash and come back, with the data if `aof` is set."""
        self.kill()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class TlsServer(RedisServer):
    """TLS only, for one user with no more rights than docs/reference/storage.md asks for."""

    user, password = "crawler", "s3cr3t-Pa55"

    def __init__(self, folder, *config, **options):
        super().__init__(folder, *config, **options)
        self.certificate = self.folder / "certificate.pem"
        request = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj "
            f"/CN=test -addext subjectAltName=IP:{HOST} -keyout key.pem -out certificate.pem"
        )
        subprocess.run(
            [program("openssl"), *request.split()], cwd=self.folder, check=True, capture_output=True
        )

    @property
    def url(self):
        credentials = f"{self.user}:{self.password}"
        return f"rediss://{credentials}@{HOST}:{self.port}?ssl_ca_certs={self.certificate}"

    def client(self):
        return super().client(ssl=True, ssl_ca_certs=str(self.certificate), password="admin")

    def settings(self):
        return [
            *super().settings(),
            "port 0",
            f"tls-port {self.port}",
            "tls-cert-file certificate.pem",
            "tls-key-file key.pem",
            "tls-auth-clients no",
            "user default on >admin ~* +@all",
            f"user {self.user} on >{self.password} ~freshness:* +@all -@admin",
        ]


class SentinelServer(RedisServer):
    def settings(self):
        return [f"port {self.port}"]

    def arguments(self):
        return ["--sentinel"]


class Sentinels(Running):
    """A master, its replica, and a sentinel that watches them."""

    name = "pages"

    def __init__(self, folder, **options):
        first = RedisServer(folder / "first", **options)
        second = RedisServer(folder / "second", f"replicaof {HOST} {first.port}", **options)
        self.servers = [first, second]
        self.sentinel = SentinelServer(
            folder / "sentinel",
            f"sentinel monitor {self.name} {HOST} {first.port} 1",
            f"sentinel down-after-milliseconds {self.name} 1000",
            f"sentinel failover-timeout {self.name} 2000",
        )
        self.url = f"redis+sentinel://{HOST}:{self.sentinel.port}/{self.name}"

    def start(self):
        first, second = self.servers
        first.start()
        second.start()
        first.wait_for_replica()
        self.sentinel.start()
        wait_until(self.can_fail_over)

    def can_fail_over(self):
        replicas = self.sentinel.command("SENTINEL SLAVES", self.name)
        return any(replica.get("master-link-status") == "ok" for replica in replicas)

    @property
    def master(self):
        _, port = self.sentinel.command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.name)
        return next(server for server in self.servers if server.port == int(port))

    def failover(self, *, crash=True):
        """Promote the replica, after killing the master or beside it. Returns the old master."""
        old = self.master
        if crash:
            old.kill()
        else:
            wait_until(lambda: self.sentinel.command("SENTINEL", "FAILOVER", self.name))
        wait_until(lambda: self.sentinel.command("SENTINEL MASTER", self.name)["port"] != old.port)
        return old

    def kill(self):
        for server in self.sentinel, *self.servers:
            server.kill()


class ClusterNode(RedisServer):
    def __init__(self, folder, **options):
        self.bus_port = free_port()
        cluster = ["cluster-enabled yes", f"cluster-port {self.bus_port}"]
        super().__init__(folder, *cluster, "cluster-node-timeout 3000", **options)

    @property
    def id(self):
        return self.command("CLUSTER", "MYID")


class Cluster(Running):
    """Three masters that share the slots evenly."""

    def __init__(self, folder, **options):
        self.folder, self.options = folder, options
        self.nodes = [ClusterNode(folder / f"node-{n}", **options) for n in range(3)]
        self.url = "redis+cluster://" + ",".join(f"{HOST}:{node.port}" for node in self.nodes)

    def start(self):
        for n, node in enumerate(self.nodes):
            node.start()
            node.command("CLUSTER", "SET-CONFIG-EPOCH", n + 1)
            node.command("CLUSTER", "ADDSLOTSRANGE", 16384 * n // 3, 16384 * (n + 1) // 3 - 1)
            self.introduce(node, self.nodes[:n])
        self.wait_until_up()

    def introduce(self, node, others):
        for other in others:
            node.command("CLUSTER", "MEET", HOST, other.port, other.bus_port)

    def wait_until_up(self):
        wait_until(lambda: all(b"state:ok" in n.command("CLUSTER", "INFO") for n in self.nodes))

    def add_replica(self, master):
        replica = ClusterNode(self.folder / f"node-{len(self.nodes)}", **self.options)
        self.nodes.append(replica)
        replica.start()
        self.introduce(replica, self.nodes[:-1])
        wait_until(lambda: replica.command("CLUSTER", "REPLICATE", master.id))
        master.wait_for_replica()
        self.wait_until_up()
        return replica

    def kill(self):
        for node in self.nodes:
            node.kill()


class LossyProxy(Running):
    """Stands before a server. `lose_reply_to` lets a request through and drops its connection."""

    def __init__(self, server):
        self.server = server
        self.listener = socket.create_server((HOST, 0))
        self.url = f"redis://{HOST}:{self.listener.getsockname()[1]}"
        self.marker = None

    def lose_reply_to(self, marker):
        """Applies once, to the next request that holds the bytes `marker`."""
        self.marker = marker

    def start(self):
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                upstream = socket.create_connection((HOST, self.server.port))
                doomed = threading.Event()
                for relay in self.relay_requests, self.relay_replies:
                    arguments = client, upstream, doomed
                    threading.Thread(target=relay, args=arguments, daemon=True).start()

    def relay_requests(self, client, upstream, doomed):
        with suppress(OSError), client, upstream:
            while data := client.recv(1 << 16):
                if self.marker and self.marker in data:
                    self.marker = None
                    doomed.set()
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def relay_replies(self, client, upstream, doomed):
        with suppress(OSError):
            while (data := upstream.recv(1 << 16)) and not doomed.is_set():
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)

    def kill(self):
        with suppress(OSError), self.listener:
            self.listener.shutdown(socket.SHUT_RDWR)
