"""JSON by its data: without key order, escaping, or the values that describe the request."""

import re
from collections.abc import Iterator
from functools import lru_cache
from html import unescape
from typing import Any

from scrapy_freshness.detection.content import Block, Content, Region, Regions, Zone, block, digest
from scrapy_freshness.detection.values import is_time, is_token, target
from scrapy_freshness.detection.volatile import steady

# Keys are matched in lower case, without punctuation.
_REQUEST = re.compile(
    r"x?(?:request|req|trace|span|correlation|impression|visitor|anonymous|build)id|\w*[cx]srf\w*"
    r"|sentry\w+|(?:session|auth|access|form|authenticity)token|\w*(?<!an)nonce|tookms|qtime"
    r"|server(?:time|timestamp|now)|(?:rendered|served|requested|cached)at"
    r"|(?:response|execution|render|query|generation|processing)time(?:ms)?"
)
_COUNTER = re.compile(r"(?:views?|hit|likes?|share)count|(?:page)?views")
_ENVELOPE = re.compile(r"meta(?:data)?|(?:response)?header|info|status|extensions")
_IN_ENVELOPE = re.compile(
    r"timestamp|ts|now|took|(?:elapsed|latency)(?:ms)?|durationms|(?:current|request)time|servedby"
    r"|(?:generated|fetched|retrieved)(?:at|on)?|cache(?:d|hit|status)?|debug"
)
# What an application ships beside its page's data.
_IN_PAGE = re.compile(
    r"(?:runtime|app|site|public)?config|env|\w*i18n\w*|locales|experiments?|(?:feature)?flags"
    r"|analytics|ads|nav|navigation|footer|breadcrumbs?|(?:main|mega|header|footer)menu|trending"
    r"|(?:is)?(?:related|similar)\w*|recommend(?:ed|ations)\w*|recentlyviewed|dynamicids|chunks"
    r"|date(?:modified|published|created)|uploaddate|pricevaliduntil|interactionstatistic"
    r"|dataupdatedat|timestamp|now"
)
_FACT = re.compile(
    r"\w*price\w*|\w*stock(?:level|count|quantity|status|state)?|inventory\w*|\w*salary\w*"
    r"|(?:is)?soldout|(?:is|quantity)?available(?:forsale|quantity)?|availability\w*|eventstatus"
)
_ERROR_KEY = re.compile(
    r"errors?|err(?:msg|code)|message|msg|detail|(?:status)?code|status|success|ok|retryafter|data"
)
_PUNCTUATION = re.compile(r"[\W_]+")


def read_json(value: Any) -> Content:
    aside = Regions()
    # With nothing else in it, a time or a counter is what the document is for.
    cleaned = clean(value, "", aside) or value
    keys = sorted(value) if isinstance(value, dict) else []
    return Content(
        [Region("data", Zone.MAIN, "", blocks(cleaned, "")).seal(), *aside.sealed()],
        title=str(digest(" ".join(keys))),
        is_error=_is_error(value),
    )


def zone_of(key: str, value: object, in_envelope: bool, in_page: bool = False) -> Zone:
    """How a field counts. The envelope is what wraps a document's data."""
    name = _simple(key)
    if _is_noise(name, in_page) or (_COUNTER.fullmatch(name) and str(value)[:1].isdigit()):
        return Zone.NOISE
    if in_envelope and not isinstance(value, list):
        if _IN_ENVELOPE.fullmatch(name):
            return Zone.NOISE
        if not isinstance(value, dict) and (is_time(str(value)) or is_token(str(value))):
            return Zone.TOKEN
    if isinstance(value, str) and len(value) >= 16 and "/" not in value[:8] and is_token(value):
        return Zone.NOISE if in_page and "." not in value[-5:] else Zone.VALUE
    return Zone.MAIN


def clean(value: Any, path: str, aside: Regions, in_page: bool = False) -> Any:
    """Data with its keys in order. What may not count is moved to `aside`."""
    kind = type(value)
    if kind is list:
        return [clean(item, f"{path}[]", aside, in_page) for item in value]
    if kind is str:
        if "?" in value and value.startswith(("http", "/")) and " " not in value:
            return lasting(value, aside)
        if "&#" in value:
            return unescape(value)
        return steady(value) if len(value) < 30 and (" " in value or not value.isascii()) else value
    if kind is not dict:
        return int(value) if kind is float and value.is_integer() else value
    wraps = not path and any(isinstance(item, dict | list) for item in value.values())
    in_envelope = wraps or bool(_ENVELOPE.fullmatch(_simple(path)))
    kept, tokens = {}, {}
    for key in sorted(value):
        item, place = value[key], f"{path}.{key}" if path else key
        zone = zone_of(key, item, in_envelope, in_page)
        if zone == Zone.MAIN:
            kept[key] = clean(item, place, aside, in_page)
        elif zone == Zone.VALUE:
            tokens[key] = place
        else:
            aside.add(place, zone, block(f"{key}: {item!r}", place))
    # A token is doubted only beside other data, to which it stays bound.
    if not kept:
        return {key: value[key] for key in tokens}
    record = tokens and digest(str([item for item in kept.values() if type(item) is str]))
    for key, place in tokens.items():
        aside.add(place, Zone.VALUE, Block(value[key], digest(f"{value[key]}{record}"), place))
    return kept


def lasting(url: str, aside: Regions) -> str:
    found = target(url)
    for name, zone, value in found.values:
        aside.add(name, zone, Block(value, digest(found.lasting + value), name))
    return found.lasting


def facts(value: Any) -> list[Any]:
    """The prices and stock levels in embedded data."""
    found, pending = [], [value]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            own = {}
            for key, inner in item.items():
                if _is_noise(name := _simple(key), True):
                    continue
                is_other = isinstance(inner, str) and (len(inner) > 40 or is_time(inner))
                if _FACT.fullmatch(name) and not is_other:
                    own[key] = inner
                elif isinstance(inner, dict | list):
                    pending.append(inner)
            if own:
                own["id"] = item.get("sku") or item.get("id")
                found.append(clean(own, "facts", Regions(), in_page=True))
    return sorted(found, key=repr)


def blocks(value: Any, name: str) -> list[Block]:
    """One block for each field near the top, and for each record of a list."""
    return [block(f"{path}: {item!r}", path or "data") for path, item in _split(value, name, 4)]


def _split(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if value and isinstance(value, dict) and depth:
        for key, item in value.items():
            yield from _split(item, f"{path}.{key}" if path else key, depth - 1)
    elif value and isinstance(value, list):
        for item in value:
            yield f"{path}[]", item
    else:
        yield path, value


def _is_error(value: Any) -> bool:
    if not isinstance(value, dict) or value.get("data"):
        return False
    failed = value.get("error") or value.get("errors") or value.get("status") == "error"
    return bool(failed or value.get("success") is False) and all(
        _ERROR_KEY.fullmatch(_simple(key)) or zone_of(key, item, in_envelope=True) != Zone.MAIN
        for key, item in value.items()
    )


def _simple(key: str) -> str:
    return _PUNCTUATION.sub("", key[:80].lower())


@lru_cache(8192)
def _is_noise(name: str, in_page: bool) -> bool:
    return bool(_REQUEST.fullmatch(name) or (in_page and _IN_PAGE.fullmatch(name)))
