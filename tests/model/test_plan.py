import argparse
import json

import pytest
from scrapy.settings import Settings

from scrapy_freshness.commands import plan
from scrapy_freshness.errors import InputError


@pytest.fixture
def run(capsys):
    def run(arguments):
        parser = argparse.ArgumentParser()
        plan.add_arguments(parser)
        plan.run(parser.parse_args(arguments.split()), Settings())
        return capsys.readouterr().out

    return run


def test_five_pages_for_freshness(run):
    assert json.loads(run("--rates 1,2,3,4,5 --budget 5 --json")) == {
        "frequencies": pytest.approx([1.1499, 1.3584, 1.3538, 1.1379, 0], abs=1e-4),
        "freshness": pytest.approx(0.3739, abs=1e-4),
        "age": None,
    }


def test_five_pages_for_age(run):
    assert json.loads(run("--rates 1,2,3,4,5 --budget 5 --objective age --json")) == {
        "frequencies": pytest.approx([0.8349, 0.9679, 1.0335, 1.0706, 1.0931], abs=1e-4),
        "freshness": pytest.approx(0.3618, abs=1e-4),
        "age": pytest.approx(0.2503, abs=1e-4),
    }


def test_one_visit_a_day_goes_to_the_slow_page(run):
    _, fast, slow, *_, age = run("--rates 9,1 --budget 1").splitlines()
    assert (fast.split(), slow.split()) == (["1", "9", "0.0000"], ["2", "1", "1.0000"])
    assert "unbounded" in age


def test_a_weighted_target(run):
    result = json.loads(run("--rates 1,1 --weights 1,4 --target 0.99 --json"))
    assert result["freshness"] == pytest.approx(0.99)
    assert result["frequencies"][1] == pytest.approx(2 * result["frequencies"][0], rel=0.01)


@pytest.mark.parametrize("rates", ["1,x", "1,-2", "nan", "inf", ","])
def test_bad_rates_are_named(run, capsys, rates):
    with pytest.raises(SystemExit):
        run(f"--rates {rates} --budget 1")
    assert "--rates" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--budget 1 --weights 1", "needs 2 numbers"),
        ("--target 1", "below 1"),
        ("--target 0.9 --objective age", "use --budget"),
    ],
)
def test_arguments_that_do_not_fit_together(run, arguments, message):
    with pytest.raises(InputError, match=message):
        run(f"--rates 1,2 {arguments}")
