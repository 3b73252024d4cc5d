"""Puts the report together."""

from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from scrapy_freshness.report import status, words
from scrapy_freshness.report.html import lists, model, runs
from scrapy_freshness.report.html.markup import tag
from scrapy_freshness.report.snapshot import Snapshot

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def render(snapshot: Snapshot) -> str:
    sample, figures = model.Sample.of(snapshot), status.measure(snapshot)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"Freshness of {snapshot.namespace}"),
        tag("style", files(__package__).joinpath("report.css").read_text("utf-8")),
    )
    main = tag(
        "main",
        runs.requests(snapshot),
        runs.freshness(snapshot),
        model.calibration(snapshot),
        model.visits(snapshot, sample),
        model.budgets(snapshot, sample),
        lists.hints(snapshot),
        lists.clusters(snapshot),
        lists.stalest(snapshot),
        lists.changes(snapshot),
        lists.noise(snapshot),
    )
    footer = tag(
        "footer",
        "Freshness and rates are the model's estimates. For one page's reasons, run ",
        tag("code", "scrapy freshness explain SPIDER URL"),
        ".",
    )
    body = tag("body", _header(figures), _headlines(snapshot, figures), main, footer)
    page = tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{page}\n"


def _header(figures: status.Status) -> Element:
    goal = (
        f"budget {figures.budget.limit}"
        if figures.budget
        else f"target {words.share(figures.target)}"
    )
    return tag(
        "header",
        tag("p", "Freshness report", class_="kicker"),
        tag("h1", figures.namespace),
        tag("p", f"{words.moment(figures.time)} · {figures.mode} mode · {goal}", class_="lead"),
    )


def _headlines(snapshot: Snapshot, figures: status.Status) -> Element:
    logs, saved, fresh = snapshot.logs, runs.saved_share(snapshot.logs), figures.expected_freshness
    span = words.count(len(logs), "hour" if snapshot.config.continuous else "run")
    last = logs[-1].fresh_after if logs else None
    tiles = [
        (
            "Requests saved",
            "–" if saved is None else words.share(round(saved, 3)),
            f"{words.count(sum(log.skipped for log in logs), 'page')} skipped in {span}",
        ),
        (
            "Up to date now",
            "–" if fresh is None else words.share(fresh),
            "expected" if last is None else f"{words.share(last)} after the last run",
        ),
        (
            "Pages",
            f"{figures.pages:,}",
            f"{figures.due:,} due, {figures.failing:,} failing, {figures.gone:,} gone",
        ),
        (
            "Changes found",
            f"{sum(log.changed for log in logs):,}",
            f"in {words.count(sum(log.fetched - log.new for log in logs), 'revisit')}",
        ),
    ]
    return tag(
        "dl",
        *(
            tag("div", tag("dt", name), tag("dd", value, class_="value"), tag("dd", detail))
            for name, value, detail in tiles
        ),
    )
