"""The processes that a killed spider has forked do not keep its worker alive."""

import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.crawling import ShopSpider, wait_for


def test_the_next_run_does_not_wait_for_the_pool_of_a_killed_spider(shop, crawls):
    class Forking(ShopSpider):
        def parse_list(self, response):
            pool = ProcessPoolExecutor(1, get_context("fork"))
            (crawls.folder / "orphan").write_text(str(pool.submit(os.getpid).result()))
            pool.submit(time.sleep, 60)
            os.kill(os.getpid(), signal.SIGKILL)

    killed = crawls.start(Forking).process
    wait_for(lambda: not killed.is_alive())
    orphan = int((crawls.folder / "orphan").read_text())
    try:
        assert len(crawls.start(ShopSpider).wait(timeout=15).items) == 20
    finally:
        os.kill(orphan, signal.SIGKILL)  # which fails unless it has outlived the second run
