"""JSON by its data: without key order, escaping, or the fields that describe the request."""

import re
from collections.abc import Iterator
from functools import lru_cache
from html import unescape
from typing import Any

from scrapy_freshness.detection.content import Block, Content, Region, Zone, block, digest
from scrapy_freshness.detection.targets import target
from scrapy_freshness.detection.volatile import steady
from scrapy_freshness.detection.words import word_set

# Keys are matched in lower case, without punctuation.
_NOISE = re.compile(
    r"x?(?:request|req|trace|span|correlation|impression)id"
    r"|(?:visitor|anonymous|pageview)id"
    r"|\w*[cx]srf\w*|sentry\w+|(?:session|auth|access|form|authenticity)token|traceparent"
    r"|server(?:time|timestamp|now)|(?:rendered|served|requested|cached)at|tookms|qtime"
    r"|(?:response|execution|render|query|generation)time(?:ms)?|processingtimems|elapsedms"
)
_NONCE = re.compile(r"(?<![a-zé])(?:wp|csp)?nonce|Nonce")  # but not the French "annonce"
# These can also be data, so their values have a say.
_COUNTER = re.compile(r"(?:view|views|hit|like|likes|share)count|(?:page)?views")
_RUN_ID = re.compile(r"x?(?:session|build|deploy(?:ment)?|tracking)id")
_ENVELOPE_NOISE = re.compile(
    r"timestamp|ts|now|took|elapsed|latency(?:ms)?|durationms|(?:generated|fetched|retrieved)(?:at|on)?"
    r"|(?:current|request)time|servedby|cache(?:d|hit|status)?|debug|lastbuilddate"
)
_ENVELOPES = frozenset(
    ["meta", "metadata", "header", "responseheader", "info", "status", "extensions"]
)
# What an application ships beside its page's data.
_PAGE_NOISE = re.compile(
    r"(?:runtime|app|site|public)?config|env|i18n\w*|nexti18next|locales|experiments?"
    r"|(?:feature)?flags|abtests?|analytics|ads|adslots?|nav|navigation|footer|breadcrumbs?"
    r"|(?:main|mega|header|footer)menu|related\w*|recommend(?:ed|ations)\w*|similar\w*|trending"
    r"|isrelatedto|issimilarto|recentlyviewed|dynamicids|scriptloader|assetprefix"
    r"|datemodified|pricevaliduntil|interactionstatistic|dataupdatedat|chunks"
)
_FACT = re.compile("price|stock|availab|inventory|salary|soldout")
_STAMP = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d.*|(?=.*\d)[\w=+/-]{16,}|1\d{9,12}(?:\.\d+)?"
)
_TOKEN = re.compile(r"[0-9a-f-]{24,}|(?=(?:\D*\d){4})(?=.*[A-Z])[A-Za-z0-9+=]{24,}")
_ERROR_KEYS = word_set(
    """error errors errmsg errcode message msg detail code status statuscode success ok
    retryafter data"""
)
_PUNCTUATION = re.compile(r"[\W_]+")
_KEEP, _IN_PAGES, _IN_ENVELOPES, _DROP, _IF_NUMBER, _IF_TOKEN = range(6)


def read_json(value: Any) -> Content:
    main = Region("data", Zone.MAIN)
    margins: list[Region] = []
    ignored = Region("request metadata", Zone.NOISE, "it describes the request")
    if isinstance(value, dict):
        payload = _open_envelope(value, "", margins, ignored)
        # With nothing else in it, a time or a counter is what the document is for.
        cleaned = _clean(payload, _DROP)
        main.blocks = blocks(cleaned, "") if cleaned or margins else [block(repr(value), "data")]
    else:
        main.blocks = blocks(_clean(value, _DROP), "")
    keys = sorted(value) if isinstance(value, dict) else []
    return Content(
        [main.seal(), *margins, *([ignored] if ignored.blocks else [])],
        template=digest(" ".join(keys)) & 0xFFFFFFFF,
        is_error=_is_error(value),
    )


def _open_envelope(
    value: dict[str, Any], path: str, margins: list[Region], ignored: Region
) -> dict[str, Any]:
    """Set aside the fields around the payload that are, or may be, about the request."""
    wraps = bool(path) or any(isinstance(item, dict | list) for item in value.values())
    payload = {}
    for key, item in value.items():
        # In a flat record, a timestamp may be the record's own.
        is_own = not wraps and _simple(key) in ("timestamp", "ts")
        if is_noise(key, item, in_envelope=True) and not isinstance(item, list) and not is_own:
            ignored.blocks.append(block(f"{key}: {item!r}", path + key))
        elif isinstance(item, dict):
            is_envelope = not path and _simple(key) in _ENVELOPES
            payload[key] = (
                _open_envelope(item, f"{key}.", margins, ignored) if is_envelope else item
            )
        elif len(margins) < 8 and ((is_own and len(value) > 1) or (wraps and _is_stamp(item))):
            field = [block(f"{key}: {item!r}", path + key)]
            margins.append(Region(path + key, Zone.MARGIN, "a stamp beside the data", field).seal())
        else:
            payload[key] = item
    return payload


def _is_stamp(value: object) -> bool:
    if isinstance(value, list):
        return False
    return len(text := str(value)) < 200 and bool(_STAMP.fullmatch(text))


def _is_error(value: Any) -> bool:
    if not isinstance(value, dict) or value.get("data"):
        return False
    keys = {_simple(key) for key in value if not is_noise(key, value[key], in_envelope=True)}
    failed = value.get("error") or value.get("errors") or value.get("status") == "error"
    return bool(failed or value.get("success") is False) and keys <= _ERROR_KEYS


def is_noise(key: str, value: object, in_envelope: bool) -> bool:
    return _is_dropped(key, value, _IN_ENVELOPES if in_envelope else _DROP)


def _is_dropped(key: str, value: object, drop_from: int) -> bool:
    rank = _rank(key)
    if rank == _IF_NUMBER:
        return str(value)[:1].isdigit()
    if rank == _IF_TOKEN:
        return drop_from == _IN_PAGES or not (str(value).isdigit() and len(str(value)) < 6)
    return rank >= drop_from


def page_data(value: Any) -> Any:
    """Data that is embedded in a page, less the application's own machinery."""
    return _clean(value, _IN_PAGES)


def facts(value: Any) -> list[Any]:
    """The prices and stock levels in embedded data."""
    found: list[Any] = []
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            own = {}
            for key, inner in item.items():
                if _rank(key):
                    continue
                if _is_fact(key) and not (isinstance(inner, str) and len(inner) > 40):
                    own[key] = inner
                elif isinstance(inner, dict | list):
                    pending.append(inner)
            if own:
                found.append(page_data(own | {"id": item.get("sku") or item.get("id")}))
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


def _clean(value: Any, drop_from: int) -> Any:
    kind = type(value)
    if kind is dict:
        return {
            key: _clean(value[key], drop_from)
            for key in sorted(value)
            if not _rank(key) or not _is_dropped(key, value[key], drop_from)
        }
    if kind is list:
        return [_clean(item, drop_from) for item in value]
    if kind is str:
        if "?" in value and value.startswith(("http", "/")) and " " not in value:
            return target(value)
        if drop_from == _IN_PAGES and len(value) >= 24 and _TOKEN.fullmatch(value):
            return ""
        if "&#" in value:
            return unescape(value)
        return steady(value) if len(value) < 30 and (" " in value or not value.isascii()) else value
    return int(value) if kind is float and value.is_integer() else value


def _simple(key: str) -> str:
    return _PUNCTUATION.sub("", key.lower())


@lru_cache(8192)
def _rank(key: str) -> int:
    """In which places a key is noise."""
    is_nonce, key = _NONCE.search(key[:80]), _simple(key[:80])
    if is_nonce or _NOISE.fullmatch(key):
        return _DROP
    if _COUNTER.fullmatch(key):
        return _IF_NUMBER
    if _RUN_ID.fullmatch(key):
        return _IF_TOKEN
    if _ENVELOPE_NOISE.fullmatch(key):
        return _IN_ENVELOPES
    return _IN_PAGES if _PAGE_NOISE.fullmatch(key) else _KEEP


@lru_cache(8192)
def _is_fact(key: str) -> bool:
    return bool(_FACT.search(_simple(key[:80])))
