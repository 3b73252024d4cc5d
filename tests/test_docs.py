"""The manual names everything, links to what exists, and its commands work."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import get_args

import pytest

from scrapy_freshness import signals
from scrapy_freshness.changes.entries import Kind
from scrapy_freshness.commands import VERBS
from scrapy_freshness.config import SETTINGS
from scrapy_freshness.crawl.records import FETCHED, KEY, STATUS
from scrapy_freshness.frontier.visit import Options
from scrapy_freshness.pages.page import Status
from scrapy_freshness.pages.reasons import FetchReason

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
REFERENCE = "".join(
    (ROOT / "docs" / "reference" / name).read_text("utf-8")
    for name in ("settings.md", "commands.md")
)
SOURCE = "".join(path.read_text("utf-8") for path in (ROOT / "scrapy_freshness").rglob("*.py"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
REASONS = {reason for reason in FetchReason if reason.is_download}

NAMES = {
    "settings": set(SETTINGS),
    "verbs": set(VERBS),
    "signals": {name for name in vars(signals) if not name.startswith("_")},
    "meta keys": {f"freshness_{name}" for name in (*Options._fields, "track")}
    | {FETCHED, KEY, STATUS},
    "stats": {
        *re.findall(r'(?:\bcount\("|_value\("freshness/)(\w+(?:/\w+)?)"', SOURCE),
        *(f"pages/{status}" for status in get_args(Status)),
        *(f"items/{kind}" for kind in get_args(Kind)),
        *(f"requests/{reason.group}" for reason in REASONS),
    },
    "reasons": {reason.slug for reason in REASONS if reason.slug != reason.group},
}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("kind", NAMES)
def test_the_reference_is_complete(kind):
    first_cells = "".join(re.findall(r"^\| ([^|]*)\|", REFERENCE, re.MULTILINE))
    assert NAMES[kind]
    assert NAMES[kind] - set(re.findall(r"`([^`]+)`", first_cells)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_settings_exist(page):
    text, broken = page.read_text("utf-8"), []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (name or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []
    known = {*SETTINGS, *re.findall(r"FRESHNESS_\w+", SOURCE)}
    assert set(re.findall(r"FRESHNESS_[A-Z_]+", text)) - known == set()


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in README] == []


def test_the_architecture_names_files_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    names = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    folders = ROOT / "scrapy_freshness", ROOT / "tests"
    paths = [
        path.as_posix() + "/" * path.is_dir() for folder in folders for path in folder.rglob("*")
    ]
    assert names
    assert [name for name in names if not any(path.endswith(f"/{name}") for path in paths)] == []


def test_the_changelog_begins_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert re.findall(r"^## (.*)", PAGES[1].read_text("utf-8"), re.MULTILINE)[0] == version


@pytest.mark.slow
def test_the_readmes_commands(tmp_path):
    project = shutil.copytree(
        ROOT / "example_project", tmp_path / "example_project", ignore=shutil.ignore_patterns(".*")
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    for path in project.rglob("*.py"):
        path.write_text(re.sub(r"\b8000\b", port, path.read_text("utf-8")), "utf-8")
    (script,) = re.findall(r"```sh\n(cd example_project.*?)```", README, re.DOTALL)
    # A person types the next command only once the server has started.
    probe = f"import socket; socket.create_connection(('127.0.0.1', {port}))"
    wait = f'until python -c "{probe}" 2>/dev/null; do kill -0 $!; sleep 0.1; done\n'
    script = script.replace("8000", port).replace(" &\n", f" &\n{wait}")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["sh", "-e", "-c", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            shell.wait(300)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    log = (tmp_path / "output").read_text("utf-8")
    assert shell.returncode == 0, log
    first, second = map(int, re.findall(r"'downloader/request_count': (\d+)", log))
    assert second < first / 4
    assert len(set(re.findall(r"'item_scraped_count': (\d+)", log))) == 1
    assert (project / "report.html").stat().st_size
