"""Dates as sitemaps and feeds spell them.

A hint is a date that has moved, so a zone that is misread as UTC does no harm.
"""

import re
from datetime import UTC, datetime, timedelta, timezone
from email.utils import parsedate_tz

_MAX_CHARS = 100
_UNIX_TIME = re.compile(r"(\d{10})(?:\d{3}|\.\d+)?", re.ASCII)
# The W3C profile allows a year or a month alone, and XML Schema a zone without a time.
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?(?!\d)[T\s]*(.*)", re.DOTALL)
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)?\s*(?:([+-])(\d\d?):?(\d\d)?)?")
_OFFSET = re.compile(r"(?:GMT)?([+-]\d\d):?(\d\d)(?: \(.*\))?$")
_DAY_AND_MONTH = re.compile(r"(?:[^\d\s]+ )?(\d\d?)\.? ([^\d\s]+) ")
# Many feeds write the month in their server's language: its first letters in German, French,
# Spanish, Italian, Portuguese and Dutch.
_MONTHS = {
    "JAN": ("JAN", "JÄN", "ENE", "GEN"),
    "FEB": ("FEB", "FEV", "FÉV"),
    "MAR": ("MAR", "MÄR", "MRZ", "MRT", "MAA"),
    "APR": ("APR", "ABR", "AVR"),
    "MAY": ("MAY", "MAI", "MAG", "MEI"),
    "JUN": ("JUN", "JUIN", "GIU"),
    "JUL": ("JUL", "JUIL", "LUG"),
    "AUG": ("AUG", "AGO", "AOU", "AOÛ"),
    "SEP": ("SEP", "SET"),
    "OCT": ("OCT", "OKT", "OTT", "OUT"),
    "NOV": ("NOV",),
    "DEC": ("DEC", "DÉC", "DEZ", "DIC"),
}


def parse_date(text: str) -> float | None:
    """Unix time, or None for what is no date or could be two, as `01/02/2024` could.

    A time without a known zone is taken as UTC, and a date without a time as midnight UTC.
    """
    text = text.strip().upper()
    if len(text) > _MAX_CHARS:
        return None
    if unix := _UNIX_TIME.fullmatch(text):
        return float(unix[1])
    for parse in (_iso_8601, _year_first, _rfc_822):
        try:
            moment = parse(text)
            seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            continue
        # 0001-01-01 and its like are how databases spell "no date".
        return seconds if seconds >= 0 else None
    return None


def _iso_8601(text: str) -> datetime:
    if text[10:11] in ("+", "-"):
        raise ValueError("Python would read this day's zone as a time")
    return datetime.fromisoformat(text)


def _year_first(text: str) -> datetime:
    parts = _YEAR_FIRST.fullmatch(text)
    if not parts or (parts[4] and not parts[3]):
        raise ValueError("no year, month and day")
    day = datetime(int(parts[1]), int(parts[2] or 1), int(parts[3] or 1), tzinfo=UTC)
    clock = _CLOCK.match(parts[4])
    if not clock:
        return day
    hour, minute, second = (int(part or 0) for part in clock.group(1, 2, 3))
    if hour > 24 or minute > 59 or second > 60:
        raise ValueError("not a time of day")
    offset = timedelta(hours=int(clock[5] or 0), minutes=int(clock[6] or 0))
    moment = day + timedelta(hours=hour, minutes=minute, seconds=second)
    return moment + offset if clock[4] == "-" else moment - offset


def _rfc_822(text: str) -> datetime:
    text = _OFFSET.sub(r"\1\2", text)
    if start := _DAY_AND_MONTH.match(text):
        month = next((name for name, local in _MONTHS.items() if start[2].startswith(local)), "")
        text = f"{start[1]} {month} {text[start.end() :]}"
    parts = parsedate_tz(text) or parsedate_tz(f"{text} 00:00")
    if not parts:
        raise ValueError("no day, month and year")
    return datetime(*parts[:6], tzinfo=timezone(timedelta(seconds=parts[9] or 0)))
