"""`scrapy freshness forget`: erase pages, so that a later run finds them as new."""

import argparse
import sys

from scrapy.settings import Settings

from scrapy_freshness.commands import editing, target
from scrapy_freshness.errors import InputError
from scrapy_freshness.report import words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    editing.add_arguments(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")


def run(options: argparse.Namespace, settings: Settings) -> None:
    with target.opened(options, settings) as source:
        if not (keys := editing.find(source, options.pattern)):
            editing.erase(source.store)
            return
        if not (options.yes or _confirmed()):
            raise InputError("nothing was forgotten")
        editing.forget(source, keys)
    print(f"Forgot {words.count(len(keys), 'page')}. What the spider still reaches returns as new.")


def _confirmed() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on: pass --yes to forget these pages")
    try:
        answer = input("Forget their history and stored responses? [y/N] ")
    except (EOFError, KeyboardInterrupt):
        print()
        return False
    return answer.strip().lower() in ("y", "yes")
