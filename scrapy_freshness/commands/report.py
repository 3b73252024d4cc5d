"""`scrapy freshness report`: one self-contained HTML page about a spider's recrawls."""

import argparse
from pathlib import Path

from scrapy.settings import Settings

from scrapy_freshness.commands import target
from scrapy_freshness.errors import InputError
from scrapy_freshness.report.page import render
from scrapy_freshness.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="the file to write (default: report.html)",
    )


def run(options: argparse.Namespace, settings: Settings) -> None:
    with target.inspected(options, settings) as snapshot:
        page = render(snapshot)
    try:
        options.output.write_text(page, "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {options.output}: {error.strerror}") from None
    print(printable(f"Wrote the report on {snapshot.namespace} to {options.output}"))
