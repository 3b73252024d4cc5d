"""Finds and opens the namespace that a verb is asked about."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader

from scrapy_freshness import project
from scrapy_freshness.commands.arguments import assignment
from scrapy_freshness.config import Config
from scrapy_freshness.errors import InputError
from scrapy_freshness.pages.migration import migrate
from scrapy_freshness.report.snapshot import Snapshot
from scrapy_freshness.stores import NoNamespaceError, namespaces, open_store
from scrapy_freshness.stores.protocol import Store


@dataclass(frozen=True)
class Target:
    """An open namespace, with the settings that apply to it."""

    store: Store
    config: Config
    namespace: str
    settings: Settings  # with the spider's own


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "spider", nargs="?", help="the spider's name; not needed when the store holds only one"
    )
    parser.add_argument(
        "-a",
        dest="arguments",
        action="append",
        default=[],
        type=assignment,
        metavar="NAME=VALUE",
        help="an argument that the spider is run with (may be repeated)",
    )


@contextmanager
def opened(
    options: argparse.Namespace, settings: Settings, *, create: bool = False
) -> Iterator[Target]:
    """Open the namespace of the named spider, of FRESHNESS_NAMESPACE, or the store's only one."""
    if options.spider:
        settings = _with_spider_settings(settings, options.spider, must_exist=create)
    config = Config.from_settings(settings)
    location = project.store_location(config)
    if options.spider or config.namespace:
        name = project.namespace(config, settings, options.spider, dict(options.arguments))
    else:
        name = _only_namespace(location)
    try:
        store = open_store(location, name, create=create)
    except NoNamespaceError as error:
        raise InputError(_not_found(name, error.known)) from None
    with closing(store):
        migrate(store)
        yield Target(store, config, name, settings)


@contextmanager
def inspected(options: argparse.Namespace, settings: Settings) -> Iterator[Snapshot]:
    """Open the namespace, and make a dry run of its planner."""
    with opened(options, settings) as target:
        yield Snapshot(target.store, target.settings, target.namespace)


def _with_spider_settings(settings: Settings, spider: str, *, must_exist: bool) -> Settings:
    """Add the spider's `custom_settings`, which may name its store, if the project has it."""
    settings = settings.copy()
    # The store can be read while the spider's code is broken.
    settings.set("SPIDER_LOADER_WARN_ONLY", True, priority="cmdline")
    loader = get_spider_loader(settings)
    known = loader.list()
    if spider in known:
        loader.load(spider).update_settings(settings)
    elif known and must_exist:
        raise InputError(f"the project has no spider {spider!r}. {_nearest(spider, known)}")
    return settings


def _only_namespace(location: str) -> str:
    known = namespaces(location)
    if len(known) != 1:
        held = f" The store holds: {', '.join(known[:20])}." if known else " The store is empty."
        raise InputError(f"name a spider, or pass -s FRESHNESS_NAMESPACE=NAME.{held}")
    return known[0]


def _not_found(name: str, known: list[str]) -> str:
    if not known:
        return f"nothing is stored for {name}: run the spider first, or check FRESHNESS_STORE."
    return (
        f"nothing is stored for {name}. {_nearest(name, known)} Give the -a arguments that the "
        "spider runs with, or pass -s FRESHNESS_NAMESPACE=NAME."
    )


def _nearest(name: str, known: list[str]) -> str:
    return f"Nearest: {', '.join(get_close_matches(name, known, n=5, cutoff=0))}."
