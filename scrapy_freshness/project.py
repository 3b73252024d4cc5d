"""Where a spider's pages are kept, unless the settings say otherwise."""

import hashlib
import os
from collections.abc import Mapping
from configparser import Error as ConfigError
from pathlib import Path
from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg, get_config

from scrapy_freshness.config import Config


def store_location(config: Config) -> str:
    """Return FRESHNESS_STORE, or else the folder `freshness` among the project's data."""
    if config.store:
        return config.store if "://" in config.store else os.path.expanduser(config.store)
    # Scrapy's data_path() raises under Scrapyd, where there is a project but no scrapy.cfg.
    try:
        return str(Path(get_config().get("datadir", "default"), "freshness").absolute())
    except ConfigError:
        return str((Path(closest_scrapy_cfg()).parent / ".scrapy" / "freshness").absolute())


def namespace(
    config: Config, settings: BaseSettings, spider: str, arguments: Mapping[str, Any]
) -> str:
    """Return FRESHNESS_NAMESPACE, or else a name made of the project, spider and arguments."""
    if config.namespace:
        return config.namespace
    name = f"{_project(settings)}/{spider}"
    given = sorted((key, _stable(value)) for key, value in arguments.items() if key[:1] != "_")
    if not given:
        return name
    # A slow, short hash, because an argument may be a password and the name is logged.
    digest = hashlib.pbkdf2_hmac("sha256", repr(given).encode(), name.encode(), 20_000)
    return f"{name}/{digest[:5].hex()}"


def _project(settings: BaseSettings) -> str:
    # Scrapyd sets the variable, and tells apart projects that share a BOT_NAME.
    project = os.environ.get("SCRAPY_PROJECT", "default")
    return str(settings["BOT_NAME"]) if project == "default" else project


def _stable(value: object) -> str:
    """Write a value alike in every process, also a set or an object that prints its address."""
    if isinstance(value, Mapping):
        return repr(sorted((_stable(key), _stable(entry)) for key, entry in value.items()))
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_stable, value)))
    if isinstance(value, list | tuple):
        return repr(list(map(_stable, value)))
    text = str(value)
    return type(value).__qualname__ if not isinstance(value, str) and " at 0x" in text else text
