"""`scrapy freshness diff`: the verdict on two versions of a page, and what decided it."""

import argparse
import json
import mimetypes
from dataclasses import asdict
from pathlib import Path

from scrapy.settings import BaseSettings

from scrapy_freshness.config import Config
from scrapy_freshness.detection import Document, Selectors, Verdict, explain
from scrapy_freshness.detection.explanation import RegionDifference, excerpt
from scrapy_freshness.errors import InputError
from scrapy_freshness.report import words
from scrapy_freshness.terminal import printable

_MOST_REGIONS = 20
_MOST_LINES = 4
_WIDTH = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="the earlier version, as a file")
    parser.add_argument("new", type=Path, metavar="NEW", help="the later version")
    parser.add_argument("--url", default="", help="the page's URL, for selectors by URL pattern")
    parser.add_argument(
        "--content-type",
        help="as the server sent it, with any charset (default: by the file name, else HTML)",
    )
    parser.add_argument("--json", action="store_true", help="print every difference, in full")


def run(options: argparse.Namespace, settings: BaseSettings) -> None:
    config = Config.from_settings(settings)
    old, new = (_document(path, options) for path in (options.old, options.new))
    selectors = Selectors(config.content_selectors, config.ignore_selectors)
    verdict, differences = explain(old, new, selectors)
    groups = {
        "counted": [each for each in differences if not each.reason],
        "ignored": [each for each in differences if each.reason],
    }
    print(_as_json(verdict, groups) if options.json else printable(_as_text(verdict, groups)))


def _document(path: Path, options: argparse.Namespace) -> Document:
    try:
        body = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    content_type = options.content_type or mimetypes.guess_type(path.name)[0] or "text/html"
    return Document(options.url, body, content_type)


def _as_json(verdict: Verdict, groups: dict[str, list[RegionDifference]]) -> str:
    return json.dumps(
        {
            "status": verdict.status,
            "reason": verdict.reason,
            "size": round(verdict.size, 4),
            "regions": verdict.regions,
            **{title: [*map(asdict, differences)] for title, differences in groups.items()},
        }
    )


def _as_text(verdict: Verdict, groups: dict[str, list[RegionDifference]]) -> str:
    lines = [f"{verdict.status}: {verdict.reason}"]
    for title, differences in groups.items():
        if differences:
            lines += ["", title.capitalize()]
        for difference in differences[:_MOST_REGIONS]:
            lines += _region_lines(difference)
        lines += words.more(len(differences) - _MOST_REGIONS, "  and {} more regions (see --json)")
    return "\n".join(lines)


def _region_lines(difference: RegionDifference) -> list[str]:
    lines = [f"  {difference.region}" + (f" ({difference.reason})" if difference.reason else "")]
    sides = difference.removed, difference.added
    for sign, texts, others in ("-", *sides), ("+", *sides[::-1]):
        lines += [f"    {sign} {excerpt(text, others, _WIDTH)}" for text in texts[:_MOST_LINES]]
        lines += words.more(len(texts) - _MOST_LINES, f"    {sign} and {{}} more")
    return lines
