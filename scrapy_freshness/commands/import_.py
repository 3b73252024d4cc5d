"""`scrapy freshness import`: load a backup into a store."""

import argparse
from pathlib import Path

from scrapy.settings import Settings

from scrapy_freshness.commands import target
from scrapy_freshness.config import Config
from scrapy_freshness.pages.migration import migrate
from scrapy_freshness.report import progress
from scrapy_freshness.stores import backup
from scrapy_freshness.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="a backup that `export` wrote")
    parser.add_argument(
        "--replace", action="store_true", help="discard what the namespace holds now"
    )
    parser.epilog = "Without a spider or FRESHNESS_NAMESPACE, the backup keeps its own namespace."


def run(options: argparse.Namespace, settings: Settings) -> None:
    checked = backup.check(options.file)
    if not options.spider and not Config.from_settings(settings).namespace:
        settings.set("FRESHNESS_NAMESPACE", checked.namespace, priority="cmdline")
    with target.opened(options, settings, create=True) as destination:
        store = destination.store
        with progress.bar("Importing", checked.pages) as bar:
            backup.restore(store, checked, replace=options.replace, progress=bar.update)
        migrate(store)
        place = f"{destination.namespace} at {store.location}"
        print(printable(f"Imported {store.count():,} pages into {place}"))
