"""Tells one edition of a spider from another.

Output never depends on this. It keeps two editions out of one run, and keeps the schedule from
taking what new code yields for a change of the page.
"""

import inspect
import re
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from scrapy_freshness.serialization.credentials import suspicion

_ABOUT_THE_JOB = re.compile(r"FEED|LOG|FRESHNESS|JOB|CONCURRENT|DOWNLOAD_|AUTOTHROTTLE|SHUB|_")


def of_code(spider: type) -> int:
    """A digest of the modules that define the spider, its items and its loaders."""
    classes = [
        cls for cls in spider.__mro__ if not cls.__module__.startswith(("scrapy.", "builtins"))
    ]
    digest = zlib.crc32(repr([cls.__qualname__ for cls in classes]).encode())
    modules = {cls.__module__ for cls in classes}
    package = spider.__module__.partition(".")[0]
    for value in list(vars(sys.modules.get(spider.__module__, spider)).values()):
        name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        if isinstance(name, str) and name.partition(".")[0] == package:
            modules.add(name)
    for name in sorted(modules):
        with suppress(KeyError, OSError, TypeError):
            digest = zlib.crc32(
                inspect.getsource(sys.modules[name]).encode(errors="replace"), digest
            )
    return digest


def with_settings(code: int, settings: BaseSettings, arguments: Mapping[str, Any]) -> int:
    default = SETTINGS_PRIORITIES["default"]
    given = {
        name: settings[name] for name in settings if (settings.getpriority(name) or 0) > default
    }
    plain = [
        (str(name), value)
        for name, value in (given | dict(arguments)).items()
        if isinstance(value, str | int | float)
        and not _ABOUT_THE_JOB.match(str(name))
        and not suspicion(str(name))
    ]
    return zlib.crc32(ascii(sorted(plain, key=lambda pair: pair[0])).encode(), code)
