"""The manual names everything, links to what exists, and its commands work."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from scrapy_freshness import signals
from scrapy_freshness.commands import VERBS
from scrapy_freshness.config import SETTINGS
from scrapy_freshness.frontier import Options

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
REFERENCE = (ROOT / "docs" / "reference.md").read_text("utf-8")
SOURCE = "".join(path.read_text("utf-8") for path in (ROOT / "scrapy_freshness").rglob("*.py"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

NAMES = {
    "settings": set(SETTINGS),
    "verbs": set(VERBS),
    "signals": {name for name in vars(signals) if name.startswith("page_")},
    "meta keys": {f"freshness_{name}" for name in (*Options._fields, "track", "key", "status")},
    "stats": set(re.findall(r'(?:\bcount\("|_value\("freshness/)(\w+(?:/\w+)?)"', SOURCE)),
}


@pytest.mark.parametrize("kind", NAMES)
def test_the_reference_is_complete(kind):
    first_cells = "".join(re.findall(r"^\| ([^|]*)\|", REFERENCE, re.MULTILINE))
    assert NAMES[kind]
    assert NAMES[kind] - set(re.findall(r"`([^`]+)`", first_cells)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_exist(page):
    text = page.read_text("utf-8")
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert [
        name
        for name in re.findall(r"FRESHNESS_[A-Z_]+", text)
        if name not in {*SETTINGS, *re.findall(r"FRESHNESS_\w+", SOURCE)}
    ] == []


def test_the_readmes_commands(tmp_path):
    project = shutil.copytree(
        ROOT / "example_project", tmp_path / "example_project", ignore=shutil.ignore_patterns(".*")
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    for path in project.rglob("*.py"):
        path.write_text(re.sub(r"\b8000\b", port, path.read_text("utf-8")), "utf-8")
    (script,) = re.findall(r"```sh\n(cd example_project.*?)```", README, re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["sh", "-e", "-c", script.replace("8000", port)],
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
