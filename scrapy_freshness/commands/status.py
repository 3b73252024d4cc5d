"""`scrapy freshness status`: pages, how many are due, freshness, budget use and workers."""

import argparse

from scrapy.settings import Settings

from scrapy_freshness.commands import target
from scrapy_freshness.report import status, words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace, settings: Settings) -> None:
    with target.inspected(options, settings) as snapshot:
        print(words.as_json(status.as_data(snapshot)) if options.json else status.as_text(snapshot))
