import math
import time
from datetime import timedelta

import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.errors import SettingError
from scrapy_freshness.units import Budget
from scrapy_freshness.urls import address, host, pattern


def read(**settings):
    return Config.from_settings({f"FRESHNESS_{name.upper()}": v for name, v in settings.items()})


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("budget", "5000/day", Budget(5000, False, 86_400)),
        ("budget", " 30 / Minute ", Budget(30, False, 60)),
        ("budget", "2.5%/run", Budget(0.025, True, None)),
        ("budget", "", None),
        ("host_budget", "0/run", Budget(0, False, None)),
        ("target", "0.9", 0.9),
        ("target", "95%", 0.95),
        ("min_interval", 0, 0),
        ("min_interval", "90", 90),
        ("min_interval", "1.5h", 5400),
        ("max_interval", "1d 12h", 129_600),
        ("max_interval", "2 weeks", 1_209_600),
        ("max_interval", timedelta(hours=2), 7200),
        ("keep_unlinked", "Forever", math.inf),
        ("mode", "FULL", "full"),
        ("watch", "page", "page"),
        ("find_hints", "False", False),
        ("enabled", "0", False),
        ("ignore_fields", "at, id", ("at", "id")),
        ("ignore_fields", '["at"]', ("at",)),
        ("sitemaps", "http://a.test/1,http://a.test/2", ("http://a.test/1", "http://a.test/2")),
        ("ignore_selectors", ".ad, .promo", {"": (".ad, .promo",)}),
        ("ignore_selectors", "[role=banner]", {"": ("[role=banner]",)}),
        ("content_selectors", '{"/p/": "//h1"}', {"/p/": ("//h1",)}),
        ("clock", "time.monotonic", time.monotonic),
    ],
)
def test_values(name, value, expected):
    assert getattr(read(**{name: value}), name) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("budget", 500),
        ("budget", "5.000/day"),
        ("budget", "5,000/day"),
        ("budget", "-5/day"),
        ("budget", "5/month"),
        ("budget", "150%/run"),
        ("target", 99),
        ("target", "nan"),
        ("min_interval", -1),
        ("min_interval", "1 2"),
        ("max_interval", "3M"),
        ("max_interval", 0),
        ("max_interval", True),
        ("emit", "new"),
        ("replay", "none"),
        ("watch", "items"),
        ("find_hints", "maybe"),
        ("lease", "1m"),
        ("sitemaps", "sitemap.xml"),
        ("ignore_fields", "['at']"),
        ("content_selectors", {"(": "main"}),
        ("clock", "no.such.clock"),
        ("clock", time.sleep),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(SettingError, match=f"FRESHNESS_{name.upper()}"):
        read(**{name: value})


def test_settings_that_conflict():
    with pytest.raises(SettingError, match="longer than"):
        read(min_interval="2d", max_interval="1d")
    with pytest.raises(SettingError, match="no runs"):
        read(mode="continuous", budget="5/run")
    with pytest.raises(SettingError, match="FRESHNESS_EMIT"):
        read(replay="lists")
    assert read(replay="Lists", emit="changed").replay == "lists"


def test_defaults_that_follow_other_settings(monkeypatch):
    assert (read().emit, read(mode="continuous").emit) == ("all", "changed")
    assert read(max_interval="5s").min_interval == 5
    monkeypatch.setenv("FRESHNESS_STORE", "elsewhere")
    assert (read().store, read(store="here").store) == ("elsewhere", "here")


def test_spellings_of_one_url_share_an_address():
    spellings = ["https://a.test/é?y=2&x=1", "http://ann:pw@A.test:80/%c3%a9?x=1&y=2#top"]
    assert {address(url) for url in spellings} == {address("https://a.test/%C3%A9?x=1&y=2")}
    assert address("http://a.test") == address("http://a.test/") != address("http://a.test/A")
    assert [host(url) for url in (*spellings, "http://a.test:81/")] == ["a.test"] * 2 + [
        "a.test:81"
    ]


@pytest.mark.parametrize("text", ["/news/*.html", r"/news/\d*\.html$", "news/.*", "*.html"])
def test_url_patterns_take_shell_stars_too(text):
    assert pattern(text).search("https://a.test/news/12.html")
    assert not pattern(text).search("https://a.test/about")
