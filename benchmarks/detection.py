"""The detector's cost and errors on real page histories, beside other ways to compare pages.

    python benchmarks/detection.py FOLDER_OR_TAR

A history is a folder with versions 1.html, 2.html, ... and a case.json that holds `url`,
`content_type` and `verdicts`, one for each version. "either" is not scored. The peers come with
`pip install -e ".[bench]"`.
"""

import argparse
import json
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from time import process_time
from typing import Any

import trafilatura
from parsel import Selector
from resiliparse.extract.html2text import extract_plain_text
from w3lib.encoding import html_to_unicode
from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import Detector, Document, Selectors, Site

VISIBLE = "//body//text()[not(ancestor::script or ancestor::style)]"


@dataclass
class Version:
    url: str
    content_type: str
    body: bytes
    text: str
    expected: str


# Each gives what it would compare. Only the first two can share the spider's parse.
PEERS: dict[str, Callable[[Version, Any], object]] = {
    "body hash": lambda version, tree: xxh3_64_intdigest(version.body),
    "visible text": lambda version, tree: " ".join(" ".join(tree.xpath(VISIBLE)).split()),
    "resiliparse": lambda version, tree: extract_plain_text(version.text, main_content=True),
    "trafilatura": lambda version, tree: trafilatura.extract(version.text),
}
OURS, ALONE = "scrapy-freshness", "  nothing stored"
BY_VISIT = ["  a first visit", "  the second", "  a later one"]
IDENTICAL = "  identical bytes"


def histories(folder: Path) -> Iterator[list[Version]]:
    for path in sorted(folder.rglob("case.json")):
        case = json.loads(path.read_text("utf-8"))
        if "html" not in case["content_type"]:
            continue
        versions = []
        for number, expected in enumerate(case["verdicts"], 1):
            body = next(path.parent.glob(f"{number}.*")).read_bytes()
            text = html_to_unicode(case["content_type"], body)[1]
            versions.append(Version(case["url"], case["content_type"], body, text, expected))
        yield versions


class History:
    """What a crawl keeps of one page, with or without its response."""

    def __init__(self, stores: bool) -> None:
        self.fingerprint: bytes | None = None
        self._stores, self._previous = stores, None
        self._detector, self._site = Detector(Selectors()), Site()

    def judge(self, version: Version, tree: Any) -> str:
        document = Document(
            version.url, version.body, version.content_type, lambda: version.text, lambda: tree
        )
        verdict = self._detector.judge(document, self.fingerprint, self._site, self._previous)
        if verdict.status in ("unavailable", "gone"):
            return verdict.status
        if self._stores:
            self.fingerprint, self._previous = verdict.fingerprint, document.bare()
        else:
            self.fingerprint = self._detector.standalone(document, verdict.fingerprint)
        return verdict.status


class Tally:
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.parse_seconds: Counter[str] = Counter()  # of the same pages
        self.wrong: Counter[tuple[str, str]] = Counter()
        self.expected: Counter[str] = Counter()
        self.fingerprints: list[int] = []
        self._parse = 0.0

    def add(self, versions: list[Version], peers: list[str]) -> None:
        histories, last = {OURS: History(stores=True), ALONE: History(stores=False)}, {}
        for number, version in enumerate(versions):
            self.expected[version.expected] += 1
            statuses = self._visit(version, histories, BY_VISIT[min(number, 2)], peers, last)
            for name, status in statuses.items():
                self.wrong[name, version.expected] += status != version.expected
            if fingerprint := histories[ALONE].fingerprint:
                self.fingerprints.append(len(fingerprint))

    def _visit(
        self,
        version: Version,
        histories: dict[str, History],
        row: str,
        peers: list[str],
        last: dict[str, object],
    ) -> dict[str, str]:
        # The last page's tree is freed by now, so that no method pays for the allocator's tidying.
        start = process_time()
        Selector(version.text, type="html")
        self._parse = process_time() - start
        tree = Selector(version.text, type="html").root
        statuses = {OURS: self._time([OURS, row], histories[OURS].judge, version, tree)}
        statuses[ALONE] = self._time([ALONE], histories[ALONE].judge, version, tree)
        if statuses[OURS] not in ("unavailable", "gone"):
            copy = deepcopy(histories[OURS])  # a repeat would tell it that the page stood still
            self._time([IDENTICAL], copy.judge, version, tree)
        for name in peers:
            value = self._time([name], PEERS[name], version, tree)
            statuses[name] = "unchanged" if value == last.get(name) else "changed"
            last[name] = value
        return statuses

    def _time(self, rows: list[str], function: Callable[..., Any], *arguments: object) -> Any:
        start = process_time()
        result = function(*arguments)
        spent = process_time() - start
        for row in rows:
            self.seconds[row] += spent
            self.parse_seconds[row] += self._parse
        return result

    def show(self, peers: list[str]) -> None:
        pages = self.expected.total()
        print(
            f"{pages} pages; parsel's parse takes {self.parse_seconds[OURS] / pages * 1e3:.2f} ms"
        )
        print(f"a fingerprint averages {mean(self.fingerprints):.0f} bytes")
        print(f"\n{'':18}{'CPU, in parses':>16}{'missed changes':>16}{'false alarms':>16}")
        for name in [OURS, *BY_VISIT, IDENTICAL, ALONE, *peers]:
            if not self.parse_seconds[name]:
                continue
            errors = [
                f"{self.wrong[name, kind]} of {self.expected[kind]}"
                for kind in ("changed", "unchanged")
                if name not in (*BY_VISIT, IDENTICAL)
            ]
            ratio = self.seconds[name] / self.parse_seconds[name]
            cpu = "" if name == ALONE else f"{ratio:.2f}"  # it runs second, on warm caches
            print(f"{name:18}" + "".join(f"{cell:>16}" for cell in (cpu, *errors)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="a folder of histories, or a tar file of one")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    peers = [] if options.alone else list(PEERS)
    tally = Tally()
    with tempfile.TemporaryDirectory() as unpacked:
        folder = options.source
        if folder.is_file():
            with tarfile.open(folder) as archive:
                archive.extractall(unpacked, filter="data")
            folder = Path(unpacked)
        for versions in histories(folder):
            tally.add(versions, peers)
    if not tally.fingerprints:
        parser.error(f"{options.source} holds no history of an HTML page")
    tally.show(peers)


if __name__ == "__main__":
    main()
