"""`scrapy freshness export`: write a backup of one namespace."""

import argparse
from pathlib import Path

from scrapy.settings import Settings

from scrapy_freshness.commands import target
from scrapy_freshness.report import progress
from scrapy_freshness.stores import backup
from scrapy_freshness.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="the backup to write")


def run(options: argparse.Namespace, settings: Settings) -> None:
    with target.opened(options, settings) as source:
        pages = source.store.count()
        with progress.bar("Exporting", pages) as bar:
            backup.export(source.store, source.namespace, options.file, bar.update)
    print(printable(f"Exported {pages:,} pages of {source.namespace} to {options.file}"))
