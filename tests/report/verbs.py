"""Runs `scrapy freshness` on the store of a test's crawls, in the test's own process."""

import io
import json
from argparse import Namespace
from contextlib import chdir, closing, redirect_stderr, redirect_stdout

from scrapy.settings import Settings

from scrapy_freshness.commands import Command
from scrapy_freshness.stores import open_store
from scrapy_freshness.stores.protocol import PARTS


def printed(crawls, *arguments, code=0, **settings):
    """What a verb prints, with its errors. It must exit with `code`."""
    command, text = Command(), io.StringIO()
    command.settings = Settings({**crawls.settings, **settings})
    with chdir(crawls.folder), redirect_stdout(text), redirect_stderr(text):
        try:
            command.run(list(map(str, arguments)), Namespace(help=False))
        except SystemExit as exit:
            command.exitcode = exit.code
    assert command.exitcode == code, text.getvalue()
    return text.getvalue()


def output(crawls, *arguments, **options):
    """What a verb prints, on one line."""
    return " ".join(printed(crawls, *arguments, **options).split())


def status(crawls, **settings):
    return json.loads(output(crawls, "status", "shop", "--json", **settings))


def explain(crawls, path, *arguments):
    return output(crawls, "explain", "shop", crawls.site.url(path), *arguments)


def opened(crawls):
    return closing(open_store(crawls.settings["FRESHNESS_STORE"], "scrapybot/shop", create=False))


def contents(crawls):
    with opened(crawls) as store:
        pages = {part: dict(row for rows in store.scan(part) for row in rows) for part in PARTS}
        return (
            pages,
            {table: dict(store.entries(table)) for table in store.tables()},
            store.queued(),
        )
