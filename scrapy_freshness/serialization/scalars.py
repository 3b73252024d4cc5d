"""Small immutable values that msgpack lacks, or would bring back as another type."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from lxml.etree import _ElementUnicodeResult

from scrapy_freshness.serialization.tree import Tree


class Scalar(NamedTuple):
    flatten: Callable[[Any], Tree]
    rebuild: Callable[[Any], Any]


def _to_utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _from_utf8(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


# A type's place in this table is part of the stored format: add new ones at the end.
SCALARS: dict[type, Scalar] = {
    int: Scalar(hex, lambda text: int(text, 16)),
    str: Scalar(_to_utf8, _from_utf8),
    _ElementUnicodeResult: Scalar(_to_utf8, lambda data: _ElementUnicodeResult(_from_utf8(data))),
    bytearray: Scalar(bytes, lambda data: bytearray(memoryview(data))),
    complex: Scalar(lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    range: Scalar(lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    date: Scalar(date.toordinal, date.fromordinal),
    timedelta: Scalar(
        lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)
    ),
}
SCALAR_TYPES = list(SCALARS)


def flatten_moment(moment: datetime | time) -> tuple[list[Tree], bool]:
    """A date and time, or a time of day, with its zone, and whether it will come back the same.

    A fixed offset of another library (dateutil, pytz, pydantic) comes back as `datetime.timezone`.
    """
    zone, offset = moment.tzinfo, moment.utcoffset()
    parts: list[Tree] = [moment.replace(tzinfo=None).isoformat(), moment.fold]
    if zone is None:
        return parts, True
    if isinstance(zone, ZoneInfo) and zone.key:
        return [*parts, zone.key], True
    if offset is None:
        return parts, False
    is_fixed = zone.utcoffset(None) is not None or type(zone).__module__.startswith("pytz")
    return [*parts, offset.total_seconds(), moment.tzname()], is_fixed


def rebuild_moment(cls: type[datetime] | type[time], parts: list[Tree]) -> datetime | time:
    text, fold, *zone = parts
    return cls.fromisoformat(text).replace(fold=fold, tzinfo=_rebuild_zone(zone))


def _rebuild_zone(parts: list[Tree]) -> tzinfo | None:
    match parts:
        case [key]:
            return ZoneInfo(key)
        case [seconds, name]:
            zone = timezone(timedelta(seconds=seconds))
            return (
                zone if name in (None, zone.tzname(None)) else timezone(zone.utcoffset(None), name)
            )
    return None
