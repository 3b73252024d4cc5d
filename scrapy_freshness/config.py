"""The only reader of `FRESHNESS_*` settings. A field `max_interval` is `FRESHNESS_MAX_INTERVAL`."""

import inspect
import json
import math
import os
import pkgutil
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Any, Literal

from scrapy_freshness import urls
from scrapy_freshness.errors import SettingError
from scrapy_freshness.units import DAY, MINUTE, Budget, parse_budget, parse_duration

PREFIX = "FRESHNESS_"


def _one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if (choice := str(value).strip().lower()) not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return choice

    return parse


def _switch(value: object) -> bool:
    return _one_of("true", "false", "1", "0")(value) in ("true", "1")


def _text(value: object) -> str:
    if not isinstance(value, str | int | os.PathLike):
        raise ValueError("write it as text")
    return str(value).strip()


def _target(value: object) -> float:
    text = str(value).strip()
    with suppress(ValueError):
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if 0 < share <= 1:
            return share
    raise ValueError("write a share above 0 and up to 1, such as 0.99")


def _positive_duration(value: object) -> float:
    if not (seconds := parse_duration(value)):
        raise ValueError("it must be longer than zero")
    return seconds


def _lease(value: object) -> float:
    if not 1 <= (seconds := parse_duration(value)) <= 30:
        raise ValueError("choose from 1 to 30 seconds")
    return seconds


def _port(value: object) -> int:
    text = str(value).strip()
    if not (text.isdecimal() and int(text) <= 65_535):
        raise ValueError("write a port number, such as 9410, or 0 for any free port")
    return int(text)


def _retention(value: object) -> float:
    return math.inf if str(value).strip().lower() == "forever" else parse_duration(value)


def _structure(value: object) -> object:
    """Lists and mappings arrive as JSON from `-s` and Scrapyd. `[role=main]` is not JSON."""
    if isinstance(value, str) and value.replace(" ", "").startswith(('["', "['", "[]", "{")):
        try:
            return json.loads(value)
        except ValueError as error:
            raise ValueError(f"it is not valid JSON ({error})") from None
    return value


def _strings(value: object, separator: str | None = ",") -> tuple[str, ...]:
    value = _structure(value)
    if isinstance(value, str):
        value = value.split(separator) if separator else [value]
    if not isinstance(value, list | tuple | set | frozenset) or not all(
        isinstance(entry, str) for entry in value
    ):
        raise ValueError("write a list of strings")
    return tuple(entry.strip() for entry in value if entry.strip())


def _web_urls(value: object) -> tuple[str, ...]:
    entries = _strings(value)
    if not all(entry.lower().startswith(("http://", "https://")) for entry in entries):
        raise ValueError("each entry must be a URL that starts with http:// or https://")
    return entries


def _selectors(value: object) -> dict[str, tuple[str, ...]]:
    # Imported here because only users of these settings should wait for the detector to load.
    from scrapy_freshness.detection import Selectors

    value = _structure(value)
    by_pattern = value if isinstance(value, Mapping) else {"": value}
    # Commas belong to CSS and XPath, so a string is one selector.
    selectors = {str(key): _strings(entry, separator=None) for key, entry in by_pattern.items()}
    for pattern in selectors:
        urls.pattern(pattern)
    Selectors(content=selectors)
    return selectors


def _function(value: object) -> Callable[..., Any]:
    if isinstance(value, str):
        try:
            value = pkgutil.resolve_name(value.strip())
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"it cannot be imported ({error})") from None
    if not callable(value):
        raise ValueError("give a callable or its import path")
    return value


def _clock(value: object) -> Callable[[], float]:
    clock = _function(value)
    with suppress(TypeError):
        if math.isfinite(clock()):
            return clock
    raise ValueError("it must take no arguments and return Unix time in seconds")


def _hook(value: object) -> Callable[..., Any]:
    if inspect.iscoroutinefunction(hook := _function(value)):
        raise ValueError("it runs in a thread, so write it with def, not async def")
    try:
        inspect.signature(hook).bind(None)
    except TypeError:
        raise ValueError("it must take one argument, the change") from None
    return hook


def _number(value: object, most: float) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(str(value))) <= most:
            return number
    raise ValueError(f"{value!r} is not a number from 0 to {most:g}")


def _exponent(value: object) -> float:
    return _number({"true": 1, "false": 0}.get(str(value).strip().lower(), value), 10)


def _url_weights(value: object) -> dict[str, float]:
    if not isinstance(value := _structure(value), Mapping):
        raise ValueError('map URL patterns to weights, such as {"/news/": 5, "/archive/": 0.2}')
    texts = [key.pattern if isinstance(key, re.Pattern) else str(key) for key in value]
    for text in texts:
        urls.pattern(text)
    return {text: _number(weight, 1e12) for text, weight in zip(texts, value.values(), strict=True)}


def _feeds(value: object) -> dict[str, dict[str, Any]]:
    value = _structure(value)
    if str(value).strip().lower() in ("false", "0", "none"):
        return {}
    is_uri = isinstance(value, str | os.PathLike) and str(value).strip().lower() not in (
        "true",
        "1",
    )
    feeds = {value: {}} if is_uri else value
    if not (isinstance(feeds, Mapping) and all(isinstance(o, Mapping) for o in feeds.values())):
        raise ValueError("give one URI, a mapping of URIs to their options as in FEEDS, or False")
    return {_text(uri): dict(options) for uri, options in feeds.items()}


def _setting(default: Any, parse: Callable[[Any], Any]) -> Any:
    return field(default_factory=lambda: default, metadata={"parse": parse})


@dataclass(frozen=True)
class Config:
    """Durations are in seconds."""

    enabled: bool = _setting(True, _switch)
    store: str | None = _setting(None, _text)
    namespace: str | None = _setting(None, _text)
    mode: Literal["batch", "continuous", "full", "offline"] = _setting(
        "batch", _one_of("batch", "continuous", "full", "offline")
    )
    emit: Literal["all", "changed"] = _setting("all", _one_of("all", "changed"))
    replay: Literal["all", "lists"] = _setting("all", _one_of("all", "lists"))
    watch: Literal["output", "page"] = _setting("output", _one_of("output", "page"))
    rebuild_lists: bool = _setting(True, _switch)
    budget: Budget | None = _setting(None, parse_budget)
    host_budget: Budget | None = _setting(None, parse_budget)
    target: float = _setting(0.99, _target)
    floor: float = _setting(0.0, _target)
    objective: Literal["freshness", "age"] = _setting("freshness", _one_of("freshness", "age"))
    min_interval: float = _setting(MINUTE, parse_duration)
    max_interval: float = _setting(30 * DAY, _positive_duration)
    entry_interval: float = _setting(10 * MINUTE, _positive_duration)
    keep_unlinked: float = _setting(0.0, _retention)
    ignore_fields: tuple[str, ...] = _setting((), _strings)
    changes: Mapping[str, Mapping[str, Any]] = _setting({}, _feeds)
    item_key: tuple[str, ...] = _setting((), _strings)
    fetched_field: str | None = _setting(None, _text)
    content_selectors: Mapping[str, tuple[str, ...]] = _setting({}, _selectors)
    ignore_selectors: Mapping[str, tuple[str, ...]] = _setting({}, _selectors)
    sitemaps: tuple[str, ...] = _setting((), _web_urls)
    find_hints: bool = _setting(True, _switch)
    url_weights: Mapping[str, float] = _setting({}, _url_weights)
    pagerank: bool = _setting(False, _switch)
    depth_weight: float = _setting(0.0, _exponent)
    weigh_by_size: bool = _setting(False, _switch)
    impact: Callable[..., Any] | None = _setting(None, _hook)
    lease: float = _setting(20.0, _lease)
    store_timeout: float = _setting(2 * MINUTE, _positive_duration)
    metrics_port: int | None = _setting(None, _port)
    metrics_host: str = _setting("127.0.0.1", _text)
    clock: Callable[[], float] = _setting(time.time, _clock)

    @property
    def continuous(self) -> bool:
        return self.mode == "continuous"

    @property
    def has_budget(self) -> bool:
        return bool(self.budget or self.host_budget)

    @property
    def stores_requests(self) -> bool:
        """Whether a page may have to be requested when no callback has asked for it."""
        return self.continuous or self.emit == "changed" or self.keep_unlinked > 0

    @property
    def keeps_items(self) -> bool:
        """Whether each item's last values are stored, to tell what has changed."""
        return self.replay == "all" or bool(self.changes or self.item_key)

    @classmethod
    def from_settings(cls, settings: Mapping[Any, Any]) -> "Config":
        given = _read(settings)
        if "store" not in given and (store := os.environ.get(f"{PREFIX}STORE", "").strip()):
            given["store"] = store
        config = cls(**given)
        # Defaults that depend on other settings
        if "emit" not in given and config.continuous:
            config = replace(config, emit="changed")
        if "min_interval" not in given:
            config = replace(config, min_interval=min(config.min_interval, config.max_interval))
        if "max_interval" not in given:
            config = replace(config, max_interval=max(config.min_interval, config.max_interval))
        if "entry_interval" not in given:
            interval = min(max(10 * config.min_interval, 1), config.max_interval, 60 * MINUTE)
            config = replace(config, entry_interval=interval)
        config._check()
        return config

    def _check(self) -> None:
        if self.min_interval > self.max_interval:
            raise SettingError(
                f"{PREFIX}MIN_INTERVAL is longer than {PREFIX}MAX_INTERVAL: change one of them."
            )
        if self.replay == "lists" and self.emit == "all":
            raise SettingError(
                f'{PREFIX}REPLAY is "lists", which keeps no responses to make the whole output '
                f'of: set {PREFIX}EMIT = "changed", or remove it.'
            )
        for name, budget in (("BUDGET", self.budget), ("HOST_BUDGET", self.host_budget)):
            if self.continuous and budget and budget.period is None:
                raise SettingError(
                    f"{PREFIX}{name} is {budget}, but continuous mode has no runs: "
                    'give a budget by time, such as "200/hour".'
                )


SETTINGS = {PREFIX + entry.name.upper(): entry for entry in fields(Config)}


def _read(settings: Mapping[Any, Any]) -> dict[str, Any]:
    given = {}
    for name in settings:
        if not (isinstance(name, str) and name.upper().startswith(PREFIX)):
            continue
        if name not in SETTINGS:
            names = [known.removeprefix(PREFIX) for known in SETTINGS]
            near = get_close_matches(name.upper().removeprefix(PREFIX), names, n=1)
            hint = f"Did you mean {PREFIX}{near[0]}?" if near else f"Use: {', '.join(SETTINGS)}."
            raise SettingError(f"{name} is not a setting. {hint}")
        value = settings[name]
        if value is None or (isinstance(value, str) and not value.strip()):
            continue
        try:
            given[SETTINGS[name].name] = SETTINGS[name].metadata["parse"](value)
        except ValueError as error:
            # These hold URLs, which may hold passwords.
            shown = (
                "" if SETTINGS[name].name in ("store", "sitemaps", "changes") else f" = {value!r}"
            )
            raise SettingError(f"{name}{shown} cannot be used: {error}.") from None
    return given
