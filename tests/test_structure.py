"""Imports run one way, names have one meaning, and each class keeps its own state."""

import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "scrapy_freshness"

# A part may import the parts in the rows below its own.
LAYERS = [
    {"__init__"},
    {"addon", "commands"},
    {"downloadermiddlewares", "spidermiddlewares", "dupefilters"},
    {"scheduler"},
    {"crawl", "simulation"},
    {"report"},
    {"changes"},
    {"serialization", "project", "signals"},
    {"planner"},
    {"frontier"},
    {"hints", "importance", "lists"},
    {"config", "pages"},
    {"detection", "model", "stores", "csvfile"},
    {"errors", "keyset", "spill", "terminal", "units", "urls"},
]
LAYER = {part: number for number, parts in enumerate(LAYERS) for part in parts}
FREE_OF_SCRAPY = {"simulation"}.union(*LAYERS[LAYER["planner"] :])
OF_LIBRARIES = {"spider", "df", "_values"}  # attributes of Scrapy's and argparse's objects


def imports():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((part, [*node.module.split("."), alias.name]) for alias in node.names)


def test_imports_run_down():
    ours = {(part, names[1]) for part, names in imports() if names[0] == PACKAGE.name}
    assert {
        pair for pair in ours if pair[0] != pair[1] and LAYER[pair[0]] >= LAYER[pair[1]]
    } == set()


@pytest.mark.parametrize("library", ["scrapy", "twisted"])
def test_the_core_does_not_know_scrapy(library):
    assert {part for part, names in imports() if names[0] == library} & FREE_OF_SCRAPY == set()


def test_nothing_is_pickled():
    assert {names[0] for _, names in imports()}.isdisjoint({"pickle", "marshal", "shelve"})


def test_other_scrapy_commands_do_not_pay_for_the_entry_point():
    code = "import sys, scrapy_freshness.commands; print({'numpy', 'redis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def classes():
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, ast.ClassDef))


def test_no_class_name_has_two_meanings():
    names = Counter(name for _, name in {(path, node.name.lstrip("_")) for path, node in classes()})
    assert [name for name, count in names.items() if count > 1] == []


def assignments(tree):
    """The owner and the name of each attribute that is assigned."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield ast.unparse(node.value), node.attr


def test_only_the_fields_of_records_are_assigned_from_outside_their_class():
    own = {name for _, node in classes() for owner, name in assignments(node) if owner == "self"}
    records = (
        node
        for _, node in classes()
        if re.search("dataclass|Struct", ast.unparse(node).partition(":\n")[0])
    )
    fields = {
        line.target.id for node in records for line in node.body if isinstance(line, ast.AnnAssign)
    }
    assigned = {
        f"{path.name}: {owner}.{name}"
        for path in PACKAGE.rglob("*.py")
        for owner, name in assignments(ast.parse(path.read_text("utf-8")))
        if owner != "self" and name in own - fields - OF_LIBRARIES
    }
    assert assigned == set()
