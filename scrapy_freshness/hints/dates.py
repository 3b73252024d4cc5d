"""Dates as sitemaps, feeds and Last-Modified headers really spell them."""

import re
from datetime import UTC, datetime

_MAX_CHARS = 100
# A month's first letters in English, German, French, Spanish, Italian, Portuguese and Dutch:
# many feeds format their dates in the server's locale.
_MONTHS = [
    re.compile(starts)
    for starts in (
        "jan|jän|ene|gen",
        "feb|f[eé]v",
        "m[aä]r|mrz|mrt|maa",
        "apr|a[bv]r",
        "ma[yig]|mei",
        "jun|juin|giu",
        "jul|juil|lug",
        "aug|ago|ao[uû]",
        "se[pt]",
        "o[cktu]t",
        "nov",
        "d[eé]c|dez|dic",
    )
]
_ZONE_HOURS = {
    **dict.fromkeys(("", "z", "ut", "utc", "gmt", "wet"), 0),
    "est": -5,
    "edt": -4,
    "cst": -6,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
    "akst": -9,
    "akdt": -8,
    "hst": -10,
    "brt": -3,
    "bst": 1,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "mez": 1,
    "mesz": 2,
    "eet": 2,
    "eest": 3,
    "sast": 2,
    "msk": 3,
    "ist": 5.5,
    "wib": 7,
    "hkt": 8,
    "sgt": 8,
    "jst": 9,
    "kst": 9,
    "aest": 10,
    "aedt": 11,
    "nzst": 12,
    "nzdt": 13,
}
_UNIX_TIME = re.compile(r"(\d{10})(?:\d{3}|\.\d+)?", re.ASCII)
_CLOCK = re.compile(
    r"t?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"\s*(?:(?P<half>[ap])\.?m\b\.?)?\s*(?P<zone>[a-z]{1,4}\b)?"
    r"\s*(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b)?"
)
# XML Schema allows a zone on a date without a time. Python would read the offset as a time.
_ZONED_DAY = re.compile(r"(\d{4}-\d\d-\d\d)(?:[Zz]|[+-]\d\d:?\d\d)")
_COMMENT = re.compile(r"\(.*\)|\[.*\]")
_WORD = re.compile(r"[^\W\d_]{3,}")
_NUMBER = re.compile(r"\d+", re.ASCII)


def parse_date(text: str) -> float | None:
    """Unix time, or None for what is no date or could be two, as `01/02/2024` could.

    A time without a zone is taken as UTC, and a date without a time as midnight UTC.
    """
    text = text.strip()
    if len(text) > _MAX_CHARS:
        return None
    if "T" not in text:
        if unix := _UNIX_TIME.fullmatch(text):
            return float(unix[1])
        if day := _ZONED_DAY.fullmatch(text):
            text = day[1]
    try:
        moment = datetime.fromisoformat(text)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except ValueError:
        try:
            seconds = _parse_loosely(text.lower())
        except (ValueError, KeyError, OverflowError):
            return None
    # 0001-01-01 and its like are how databases spell "no date".
    return seconds if seconds >= 0 else None


def _parse_loosely(text: str) -> float:
    text = _COMMENT.sub("", text)
    seconds = 0.0
    if clock := _CLOCK.search(text):
        seconds = _seconds_past_midnight(clock)
        text = f"{text[: clock.start()]} {text[clock.end() :]}"
    return datetime(*_day(text), tzinfo=UTC).timestamp() + seconds


def _seconds_past_midnight(clock: re.Match[str]) -> float:
    hour, minute, second = int(clock["hour"]), int(clock["minute"]), float(clock["second"] or 0)
    if hour > 24 or minute > 59 or second >= 61:
        raise ValueError("not a time of day")
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    if clock["sign"]:
        offset = int(clock["hours"]) * 3600 + int(clock["minutes"] or 0) * 60.0
        offset *= -1 if clock["sign"] == "-" else 1
    else:
        offset = _ZONE_HOURS[clock["zone"] or ""] * 3600
    return hour * 3600 + minute * 60 + second - offset


def _day(text: str) -> tuple[int, int, int]:
    digits = _NUMBER.findall(text)
    numbers = list(map(int, digits))
    words = _WORD.findall(text)
    months = [n for word in words for n, month in enumerate(_MONTHS, 1) if month.match(word)]
    if months and len(numbers) == 2:
        day, year = numbers[::-1] if len(digits[0]) == 4 else numbers
        if year < 100:
            year += 2000 if year < 70 else 1900
        return year, months[-1], day  # the last, since "mar." is also a Tuesday
    if digits and len(digits[0]) == 4 and (len(numbers) == 3 or not words):
        year, month, day = numbers + [1] * (3 - len(numbers))
        return year, month, day
    first, second, year = numbers
    if len(digits[2]) == 4:
        if first > 12 or first == second or f"{digits[0]}.{digits[1]}." in text:
            return year, second, first
        if second > 12:
            return year, first, second
    raise ValueError("the order of day, month and year is unclear")
