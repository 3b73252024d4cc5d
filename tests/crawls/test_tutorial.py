"""The tutorial, followed step by step in a copy of the example project."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from scrapy.cmdline import execute

from tests.crawling import Running

ROOT = Path(__file__).parents[2]
TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
ADDRESS = "http://127.0.0.1:8000/"
# The README's commands are the same, and its test runs them in a shell.
SET_UP = "cd example_project", "python shop_server.py &", "kill $!"


@pytest.fixture
def example(crawls):
    project = crawls.folder
    shutil.copytree(
        ROOT / "example_project", project, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
    )
    shop = runpy.run_path(str(project / "shop_server.py"))["Shop"](clock=lambda: 0)
    with shop.serve() as shop.url:
        for path in project.rglob("*.py"):
            path.write_text(path.read_text("utf-8").replace(ADDRESS, shop.url), "utf-8")
        yield shop


def run(crawls, command):
    """Returns what the command prints. Scrapy is forked, which spares it its imports."""
    words = shlex.split(command)
    if words[:3] == ["curl", "-X", "POST"]:
        url = urlsplit(words[3])
        connection = HTTPConnection(url.netloc)
        connection.request("POST", url.path)
        with connection.getresponse() as response:
            answer = response.read().decode()
        connection.close()
        return answer
    if words[0] != "scrapy":
        return subprocess.check_output(words, cwd=crawls.folder, text=True)

    def scrapy(report):
        sys.path.insert(0, str(crawls.folder))
        execute(words)

    result = Running(crawls, scrapy).wait()
    assert result.exit_code == 0, result.log
    return result.log


def test_the_tutorial(crawls, example):
    def lines(name):
        return [json.loads(line) for line in (crawls.folder / name).read_text().splitlines()]

    requests, printed = [], ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "python":
            with (crawls.folder / "example" / "settings.py").open("a") as settings:
                settings.write(block)
        elif language == "sh":
            printed = ""
            for command in block.replace(ADDRESS, example.url).splitlines():
                before = example.requests
                printed += "" if command in SET_UP else run(crawls, command)
                requests += [example.requests - before] * command.startswith("scrapy crawl")
        elif "Spider opened" in printed:
            # The figures depend on the time between the commands, so only the wording is compared.
            assert [
                text for text in re.findall(r"^[^\d\n]+", block, re.M) if text not in printed
            ] == []

    first, second, next_day, offline, first_of_api, next_day_of_api = requests
    assert (first, second, offline) == (214, 14, 0)
    assert next_day < first
    assert next_day_of_api < first_of_api / 2
    assert len(lines("shop.jsonl")) == 200
    assert [record["change"] for record in lines("shop-changes.jsonl")] == ["changed"] * 12
    assert lines("reviews.jsonl")[:20] == example.reviews()[:20]
    assert (crawls.folder / "report.html").stat().st_size


def test_the_examples_api_needs_a_token(example):
    assert example.respond_to_api("/api/token", "", b'{"client_id": "example"}')[0] == 401
    assert example.respond_to_api("/api/reviews?page=1", "Bearer guessed", b"")[0] == 401
