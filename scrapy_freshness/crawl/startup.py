"""What is checked and opened before a crawl's first request."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.utils.misc import load_object

from scrapy_freshness import project
from scrapy_freshness.config import Config
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.feeds import local_path
from scrapy_freshness.crawl.offline import Offline
from scrapy_freshness.crawl.queues import ScrapyQueue
from scrapy_freshness.crawl.worker import Worker
from scrapy_freshness.errors import FreshnessError, SettingError
from scrapy_freshness.pages.migration import migrate
from scrapy_freshness.serialization import redact
from scrapy_freshness.stores import open_store
from scrapy_freshness.stores.protocol import Store

logger = logging.getLogger(__name__)

_DEBUGGING_COMMANDS = frozenset({"shell", "fetch", "view", "parse", "check"})


@contextmanager
def refusing(crawler: Crawler) -> Iterator[None]:
    """Log why a crawl cannot start, ahead of Scrapy's tracebacks, and have it exit with 1."""
    try:
        yield
    except FreshnessError as error:
        logger.error("Cannot start: %s", error)
        compat.exit_with_failure(crawler)
        raise


def read_config(settings: Settings) -> Config | None:
    """The checked settings, or None when the add-on is to do nothing."""
    if compat.running_command() in _DEBUGGING_COMMANDS:
        return None
    config = Config.from_settings(settings)
    if config.enabled and config.continuous:
        batch = settings.getint("FEED_EXPORT_BATCH_ITEM_COUNT")
        _check_feeds(settings.getdict("FEEDS"), batch, settings.get("FEED_MODE"))
        _check_feeds(config.changes, 0, None)
    return config if config.enabled else None


def is_scrapys(scheduler: str | type) -> bool:
    return load_object(scheduler) is Scheduler


def open_worker(
    crawler: Crawler, config: Config, arguments: dict[str, object], queue: ScrapyQueue
) -> Worker:
    """Open the spider's namespace, and make the crawl's worker."""
    assert crawler.engine
    assert crawler.spider
    compat.check_engine(crawler.engine)
    with _opened(crawler, config, arguments, create=True) as (store, namespace):
        logger.info("Using namespace %s in %s", namespace, store.location)
        for warning in store.warnings():
            logger.warning("%s", warning)
        spider = project.namespace(config, crawler.settings, crawler.spider.name, {})
        if notice := "" if config.namespace else _new_arguments(store, namespace, spider):
            logger.warning("%s", notice)
        return Worker(crawler.engine, config, store, arguments, queue, notice)


def open_offline(crawler: Crawler, config: Config, arguments: dict[str, object]) -> Offline:
    """Open the spider's namespace, which has to exist, for a crawl that only reads it."""
    with _opened(crawler, config, arguments, create=False) as (store, _):
        return Offline(crawler, config, store, arguments)


@contextmanager
def _opened(
    crawler: Crawler, config: Config, arguments: dict[str, object], *, create: bool
) -> Iterator[tuple[Store, str]]:
    """The spider's store, migrated if need be, and its namespace. Only an error closes it."""
    assert crawler.spider
    namespace = project.namespace(config, crawler.settings, crawler.spider.name, arguments)
    store = open_store(project.store_location(config), namespace, create=create)
    try:
        migrate(store)
        yield store, namespace
    except BaseException:
        store.close()
        raise


def _new_arguments(store: Store, namespace: str, spider: str) -> str:
    """What to tell a user whose spider starts afresh, only because its arguments are new."""
    siblings = [
        other
        for other in store.namespaces()
        if other != namespace and (other == spider or other.startswith(f"{spider}/"))
    ]
    if not siblings or store.count():
        return ""
    return (
        "These spider arguments are new, so this is a full crawl in a namespace of its own, "
        f"beside {', '.join(siblings[:5])}. If the arguments do not change which pages are "
        "crawled, set FRESHNESS_NAMESPACE, or start their names with an underscore."
    )


def _check_feeds(
    feeds: Mapping[Any, Mapping[str, Any]], default_batch: int, default_mode: str | None
) -> None:
    """Refuse the feeds to which a worker that stays open could never deliver an item."""
    for uri, options in feeds.items():
        mode = options.get("mode", None if "overwrite" in options else default_mode)
        if mode == "create" and os.path.exists(local_path(uri)):
            raise SettingError(
                f"The feed {uri} exists, so in the feed mode 'create' Scrapy would write nothing. "
                "Put %(time)s in its name, or set FEED_MODE to 'append'."
            )
        scheme = urlsplit(str(uri)).scheme
        local = len(scheme) <= 1 or scheme in ("file", "stdout")
        batches = options.get("batch_item_count", default_batch)
        if not batches and (not local or options.get("postprocessing")):
            raise SettingError(
                f"The feed {redact(str(uri))} is stored only when the spider closes, and in "
                "continuous mode it never does. Set the feed's batch_item_count."
            )
