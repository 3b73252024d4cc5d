import random
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import pytest

from scrapy_freshness.hints.dates import parse_date

MIDNIGHT = datetime(2024, 3, 5, tzinfo=UTC).timestamp()
AFTERNOON = MIDNIGHT + 14.5 * 3600


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-05T14:30:00Z",
        "2024-03-05t14:30:00z",
        "2024-03-05T15:30+01:00",
        "2024-03-05T09:30:00.000-0500",
        "2024-03-05T14:30:00.0000000+00:00",
        "2024-03-05T15:30:00+01:00[Europe/Paris]",
        "2024-03-05T15:30:00+1:00",
        "\n  2024-03-05 14:30:00 ",
        "2024-03-05 14:30:00 UTC",
        "2024-03-05 20:00:00 +0530",
        "2024/3/5 14:30",
        "20240305T143000Z",
        "Tue, 05 Mar 2024 14:30:00 GMT",
        "Tue, 5 Mar 24 09:30 EST",
        "Tue, 05 Mar 2024 15:30:00 +01:00",
        "Tuesday, 05-Mar-24 14:30:00 GMT",
        "Tue Mar  5 14:30:00 2024",
        "Tue Mar 05 14:30:00 UTC 2024",
        "Tue Mar 05 2024 15:30:00 GMT+0100 (Central European Standard Time)",
        "Di, 05 Mär 2024 15:30:00 +0100",
        "1709649000",
        "1709649000000",
    ],
)
def test_spellings_of_one_moment(text):
    assert parse_date(text) == AFTERNOON


@pytest.mark.parametrize("zone", ["CEST", "NPT", "Europe/Paris", "(local time)"])
@pytest.mark.parametrize("text", ["Tue, 05 Mar 2024 14:30:00", "2024-03-05 14:30:00"])
def test_an_unknown_zone_is_taken_as_utc(text, zone):
    assert parse_date(f"{text} {zone}") == AFTERNOON


@pytest.mark.parametrize(
    "text",
    ["2024-03-05", "2024-3-5", "20240305", "2024-03-05+02:00", "5 March 2024"],
)
def test_a_date_alone_is_midnight_utc(text):
    assert parse_date(text) == MIDNIGHT


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("2024", "2024-01-01"),
        ("2024-03", "2024-03-01"),
        ("mar., 02 avr. 2024", "2024-04-02"),
        ("2024-03-05T24:00:00Z", "2024-03-06"),
    ],
)
def test_partial_and_local_forms(text, same):
    assert parse_date(text) == datetime.fromisoformat(same).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "text",
    [
        *("", "daily", "0", "0.8", "01/02/2024", "2024-13-45", "2024-03-05T99:00", "9" * 5000),
        *("0000-00-00 00:00:00", "0001-01-01T00:00:00", "-0001-11-30T00:00:00+00:00"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_no_date_or_two_gives_none(text):
    assert parse_date(text) is None


def test_random_moments_survive_both_standards_and_damage_never_raises():
    rng = random.Random(1)
    for _ in range(500):
        zone = timezone(timedelta(minutes=15 * rng.randrange(-48, 56)))
        moment = datetime.fromtimestamp(rng.randrange(10**8, 4 * 10**9), zone)
        for text in (moment.isoformat(), format_datetime(moment)):
            assert parse_date(text) == moment.timestamp()
            cut = rng.randrange(len(text))
            damaged = parse_date(text[:cut] + rng.choice("9:-+ é\0") + text[cut + 1 :])
            assert damaged is None or damaged >= 0
