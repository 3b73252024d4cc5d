"""`scrapy freshness simulate`, as users call it."""

import json

import pytest
from lxml import etree

from tests.report.verbs import printed

SMALL = "--pages", "40", "--days", "9"


def simulate(crawls, *arguments, code=0):
    return printed(crawls, "simulate", *arguments, code=code)


@pytest.fixture
def trace(tmp_path):
    """Ten still pages, and ten that change every day at noon."""
    rows = [f"/{n},2026-03-01,created" for n in range(20)]
    rows += [f"/{n},2026-03-{day:02}T12:00,changed" for n in range(10) for day in range(1, 7)]
    path = tmp_path / "<b>&.csv"
    path.write_text("\n".join(["url,time,event", *rows, "/0,2026-03-07,unchanged"]))
    return path


def test_the_budget_that_it_names_reaches_the_target(crawls):
    data = json.loads(simulate(crawls, *SMALL, "--budgets", "5%", "--json"))
    assert len(data["policies"]) == 6
    assert data["policies"]["scrapy-freshness"]["freshness"][0] < data["target"] == 0.95
    check = json.loads(simulate(crawls, *SMALL, "--budgets", data["budget_needed"], "--json"))
    assert check["policies"]["scrapy-freshness"]["freshness"][0] == pytest.approx(0.95, abs=0.015)


def test_table_and_plot_of_a_trace(crawls, trace, tmp_path):
    text = simulate(crawls, trace, "--budgets", "50%", "-o", "plot.svg")
    assert "<b>&.csv: 20 pages\n6 runs, 24 hours apart, from 2026-03-01." in text
    assert "Oracle            0.7500     out of reach" in text
    assert "A full recrawl in every run gives 0.7500." in text
    assert "No budget gives 0.95. Try more frequent runs" in text
    svg = etree.parse(tmp_path / "plot.svg")
    assert len(svg.findall(".//{*}polyline")) == 6 + 1  # and the target
    assert {"<b>&.csv", "Nutch", "Target 0.95"} <= {label.text for label in svg.iter("{*}text")}


def test_a_site_that_never_changes(crawls, tmp_path):
    (tmp_path / "still.csv").write_text("url,time,event\n/a,0,created\n/a,300000,unchanged\n")
    text = simulate(crawls, "still.csv", "--budgets", "100%", "-o", "plot.svg")
    assert "0.95 needs no revisits" in text


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["missing.csv"], 1, "missing.csv cannot be read: No such file"),
        (["--budgets", "500"], 2, "'500' is not a percentage"),
        (["--budgets", "5%,0.1"], 2, "'0.1' is not a percentage"),
        (["--budgets", "101%"], 2, "up to 100%"),
        (["--budgets", ""], 2, "is not a percentage"),
        (["--target", "95"], 2, "above 0 and below 1"),
        (["--target", "nan"], 2, "above 0 and below 1"),
        (["--pages", "0"], 2, "a whole number from 1 to 100,000"),
        (["--every", "0.5s"], 2, "a second or more"),
        (["--every", "60d"], 1, "Check --days, --every"),
        (["-o", "plot.png"], 1, "must end in .svg"),
        (["-s", "FRESHNESS_OBJECTIVE"], 2, "is not NAME=VALUE"),
        (["-s", "FRESHNESS_OBJECTIVE=speed"], 1, "choose from freshness, age"),
    ],
)
def test_bad_input_is_explained(crawls, arguments, code, message):
    assert message in simulate(crawls, *arguments, code=code)
