"""Scrapy's own feed exporter, set up for the records of FRESHNESS_CHANGES."""

import copy
import warnings
from pathlib import PurePath
from typing import Any

from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured, ScrapyDeprecationWarning
from scrapy.exporters import CsvItemExporter
from scrapy.extensions.feedexport import FeedExporter
from scrapy.signalmanager import SignalManager
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.serialize import ScrapyJSONEncoder

from scrapy_freshness.config import Config
from scrapy_freshness.crawl.feeds import Feeds, is_filled_file
from scrapy_freshness.errors import SettingError

_as_json = ScrapyJSONEncoder(ensure_ascii=False).encode


class _CsvRecords(CsvItemExporter):
    """`item` and `before` as JSON, under the one header that the file has or gets."""

    def __init__(self, file: Any, **options: Any) -> None:
        columns = ["change", "url", "time", "item", "before", "because"]
        if file.seekable() and file.tell():
            options["include_headers_line"] = False
            with open(file.name, encoding="utf-8-sig", errors="replace") as written:
                columns = columns if "because" in written.readline() else columns[:-1]
        options["fields_to_export"] = options.get("fields_to_export") or columns
        super().__init__(file, **options)

    def export_item(self, item: Any) -> None:
        super().export_item(item | {name: _as_json(item[name]) for name in ("item", "before")})


def open_feed(crawler: Crawler, config: Config, feeds: Feeds) -> SignalManager:
    """An exporter reads its feeds from its crawler's settings, and its items from the signals. So
    this one gets a copy of the crawler, with both of its own. Returns the signals.
    """
    twin = copy.copy(crawler)
    twin.signals, twin.settings = SignalManager(twin), crawler.settings.copy()
    twin.settings.frozen = False
    formats = dict(crawler.settings.getwithbase("FEED_EXPORTERS"))
    if formats.get("csv") and load_object(formats["csv"]) is CsvItemExporter:
        formats["csv"] = _CsvRecords
    own = {
        uri: {"format": suffix if (suffix := PurePath(uri).suffix[1:]) in formats else "jsonlines"}
        | dict(options)
        for uri, options in config.changes.items()
    }
    for uri, options in own.items():
        is_appended = not options.keys() & {"mode", "overwrite"} and is_filled_file(uri)
        if is_appended and options["format"] in ("json", "xml"):
            raise SettingError(
                f"FRESHNESS_CHANGES would append to {uri}, which would then be no valid "
                f"{options['format'].upper()}: name a .jsonl file, or put %(time)s in the name."
            )
    # These describe the spider's items, and a mode that overwrites would lose changes.
    unset = {"FEED_URI": None, "FEED_EXPORT_FIELDS": None, "FEED_MODE": None}
    given = {"FEEDS": own, "FEED_EXPORTERS": formats, "FEED_EXPORT_BATCH_ITEM_COUNT": 0}
    for name, value in (given | unset).items():
        twin.settings.pop(name, None)
        twin.settings.set(name, value)
    try:
        with warnings.catch_warnings(action="ignore", category=ScrapyDeprecationWarning):
            exporter = build_from_crawler(FeedExporter, twin)
    except NotConfigured:
        raise SettingError(
            "FRESHNESS_CHANGES cannot be used: the error above says why Scrapy refuses it."
        ) from None
    feeds.watch(twin, exporter)
    for signal, handler in (
        (scrapy_signals.spider_opened, exporter.open_spider),
        (scrapy_signals.spider_closed, exporter.close_spider),
    ):
        crawler.signals.connect(handler, signal)
    return twin.signals
