"""`scrapy freshness plan`: optimal visits a day for known change rates."""

import argparse
import json
import math

from scrapy.settings import BaseSettings

from scrapy_freshness import model
from scrapy_freshness.commands.arguments import checked, list_of
from scrapy_freshness.errors import InputError

_number = checked(float, "0 or a number from 1e-6 to 1e9", lambda n: n == 0 or 1e-6 <= n <= 1e9)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rates",
        required=True,
        type=list_of(_number),
        help="each page's changes a day, such as 1,2,0.5",
    )
    goal = parser.add_mutually_exclusive_group(required=True)
    goal.add_argument("--budget", type=_number, help="visits a day, for all the pages together")
    goal.add_argument("--target", type=_number, help="a freshness to reach, such as 0.9")
    parser.add_argument("--objective", choices=["freshness", "age"], default="freshness")
    parser.add_argument("--weights", type=list_of(_number), help="each page's importance")
    parser.add_argument("--json", action="store_true", help="print JSON; an unbounded age is null")


def run(options: argparse.Namespace, settings: BaseSettings) -> None:
    rates, weights = options.rates, options.weights
    if weights is not None and (len(weights) != len(rates) or not any(weights)):
        raise InputError(f"--weights needs {len(rates)} numbers, one for each rate, and not all 0")
    if options.target is None:
        frequencies = model.allocate(rates, options.budget, options.objective, weights)
    elif options.objective == "age":
        raise InputError("--target is a freshness: use --budget with --objective age")
    elif options.target >= 1:
        raise InputError("--target must be below 1, such as 0.9: no number of visits reaches 1")
    else:
        frequencies = model.allocate_target(rates, options.target, weights)
    freshness = model.freshness(rates, frequencies, weights)
    age = model.age(rates, frequencies, weights)
    bounded = math.isfinite(age)
    if options.json:
        plan = {"frequencies": frequencies.tolist(), "freshness": freshness}
        print(json.dumps(plan | {"age": age if bounded else None}))
        return
    print("Page  Changes a day  Visits a day")
    for page, (rate, frequency) in enumerate(zip(rates, frequencies, strict=True), 1):
        print(f"{page:>4}  {rate:>13g}  {frequency:>12.4f}")
    print(f"\nVisits a day  {frequencies.sum():.4f}")
    print(f"Freshness     {freshness:.4f}")
    print(f"Age           {f'{age:.4f} days' if bounded else 'unbounded: a page is never visited'}")
