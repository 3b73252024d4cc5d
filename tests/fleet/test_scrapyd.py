"""The example project on a real Scrapyd."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.crawling import wait_for
from tests.fleet.crews import PATIENCE
from tests.servers import HOST, RedisServer, free_port

EXAMPLE = Path(__file__).parents[2] / "example_project"
PASSWORD = "s3cr3t-Pa55"


class Scrapyd:
    def __init__(self, folder, **environment):
        port, self.folder = free_port(), folder
        self.url = f"http://{HOST}:{port}/"
        self.project = shutil.copytree(EXAMPLE, folder.parent / "project")
        config = self.project / "scrapy.cfg"
        config.write_text(config.read_text().replace("http://127.0.0.1:6800/", self.url))
        folder.mkdir()
        (folder / "scrapyd.conf").write_text(
            f"[scrapyd]\nhttp_port = {port}\npoll_interval = 0.1\nitems_dir = items\n"
        )
        with (folder / "daemon.log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "scrapyd"],
                cwd=folder,
                env=os.environ | environment,
                stdout=log,
                stderr=log,
            )

    def call(self, service, **fields):
        data = urlencode(fields, doseq=True).encode() or None
        with build_opener(ProxyHandler({})).open(f"{self.url}{service}.json", data) as response:
            answer = json.load(response)
        assert answer["status"] == "ok", answer
        return answer

    def deploy(self, project, version):
        wait_for(lambda: "Site starting" in (self.folder / "daemon.log").read_text(), PATIENCE)
        command = [Path(sys.executable).with_name("scrapyd-deploy"), "-p", project, "-v", version]
        subprocess.run(command, cwd=self.project, check=True, capture_output=True)

    def schedule(self, project, job, url, *settings):
        self.call("schedule", project=project, spider="shop", jobid=job, url=url, setting=settings)

    def log(self, job):
        return "".join(path.read_text() for path in self.folder.glob(f"logs/*/shop/{job}.log"))

    def items(self, job):
        """Once the job has ended."""
        wait_for(
            lambda: job in [done["id"] for done in self.call("listjobs")["finished"]], PATIENCE
        )
        assert "ERROR" not in self.log(job), self.log(job)
        (path,) = self.folder.glob(f"items/*/shop/{job}.jl")
        return [json.loads(line)["name"] for line in path.read_text().splitlines()]


@pytest.fixture
def scrapyd(tmp_path):
    with RedisServer(tmp_path / "redis", f"user crawler on >{PASSWORD} ~* +@all") as server:
        store = server.url.replace("//", "//crawler@")
        daemon = Scrapyd(
            tmp_path / "scrapyd", FRESHNESS_STORE=store, FRESHNESS_STORE_PASSWORD=PASSWORD
        )
        yield daemon
        daemon.process.terminate()
        daemon.process.wait()


@pytest.fixture
def held_shop():
    """The example's shop. Its products are answered once `shop.open` is set."""
    shop = runpy.run_path(str(EXAMPLE / "shop_server.py"))["Shop"](products=80, clock=lambda: 0)
    shop.open, shop.paths, respond = threading.Event(), [], shop.respond

    def respond_when_open(path):
        shop.paths.append(path)
        if "product" in path:
            shop.open.wait(PATIENCE)
        return respond(path)

    shop.respond = respond_when_open
    with shop.serve() as shop.url:
        yield shop
        shop.open.set()


def test_deploy_share_cancel_and_redeploy(scrapyd, held_shop):
    shop = held_shop
    names = sorted(product["name"] for product in shop.catalogue().values())

    def products():
        return [path for path in shop.paths if "product" in path]

    scrapyd.deploy("example", "1")
    for job in "cancelled", "finished":
        scrapyd.schedule("example", job, shop.url, "CONCURRENT_REQUESTS=4")
    wait_for(lambda: shop.paths.count("/") == 2 and len(products()) > 4, PATIENCE)
    scrapyd.call("cancel", project="example", job="cancelled")
    wait_for(lambda: "Closing spider (shutdown)" in scrapyd.log("cancelled"))
    shop.open.set()
    assert sorted(scrapyd.items("cancelled") + scrapyd.items("finished")) == names
    assert scrapyd.items("cancelled")
    assert len(products()) == len(names)

    with (scrapyd.project / "example" / "spiders" / "shop.py").open("a") as spider:
        spider.write("# A new version\n")
    scrapyd.deploy("example", "2")
    shop.paths.clear()
    budget = "FRESHNESS_BUDGET=10/run", "FRESHNESS_MIN_INTERVAL=0"
    scrapyd.schedule("example", "redeployed", shop.url, *budget)
    scrapyd.deploy("other", "1")
    assert sorted(scrapyd.items("redeployed")) == names
    assert len(set(shop.paths) - {"/", "/robots.txt"}) == 10

    shop.paths.clear()
    scrapyd.schedule("other", "elsewhere", shop.url, *budget)
    assert sorted(scrapyd.items("elsewhere")) == names
    assert len(products()) == len(names)
    assert not [log for log in scrapyd.folder.rglob("*.log") if PASSWORD in log.read_text()]
