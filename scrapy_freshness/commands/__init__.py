"""`scrapy freshness VERB`. Scrapy imports this on every call, so a verb loads only when run.

A verb is a module of this package with `add_arguments(parser)` and `run(options, settings)`.
"""

import argparse
import os
import sys
from importlib import import_module

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from scrapy_freshness.commands.arguments import assignment
from scrapy_freshness.errors import FreshnessError
from scrapy_freshness.terminal import printable

VERBS = {
    "status": "Pages, how many are due, expected freshness, budget use and workers",
    "explain": "A page's history, rate, cluster, importance and next visit, and why",
    "report": "Write one self-contained HTML page about a spider's recrawls",
    "changes": "The items that were lately added, changed or removed",
    "diff": "The verdict on two versions of a page, and which regions decided it",
    "plan": "Optimal visits a day for known change rates",
    "simulate": "Compare recrawl policies on a change trace or a synthetic site",
    "importance": "Import page weights, traffic or a query log",
    "refetch": "Have the pages that match a pattern downloaded, whatever the budget",
    "forget": "Drop the pages that match a pattern",
    "export": "Write a backup of a spider's store",
    "import": "Load a backup into a store",
}


class Command(ScrapyCommand):
    requires_project = False
    requires_crawler_process = False

    def syntax(self) -> str:
        return "VERB [options]"

    def short_desc(self) -> str:
        return "Inspect, simulate and manage recrawls"

    def long_desc(self) -> str:
        return "Run `scrapy freshness VERB --help` for a verb's options."

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        # The verb's own parser reads everything, --help included.
        parser.add_argument("-h", "--help", action="store_true", help=argparse.SUPPRESS)
        parser.set_defaults(profile=None)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        pass

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if not args:
            verbs = "\n".join(f"  {verb:<11} {summary}" for verb, summary in VERBS.items())
            print(f"usage: scrapy freshness {self.syntax()}", verbs, self.long_desc(), sep="\n\n")
            return
        verb, *arguments = args
        if verb not in VERBS:
            raise UsageError(f"unknown verb {verb!r}: choose from {', '.join(VERBS)}")
        module = import_module(f"{__name__}.{'import_' if verb == 'import' else verb}")
        parser = argparse.ArgumentParser(f"scrapy freshness {verb}", description=VERBS[verb])
        module.add_arguments(parser)
        parser.add_argument(
            "-s",
            "--set",
            action="append",
            default=[],
            type=assignment,
            metavar="NAME=VALUE",
            help="set a setting (may be repeated)",
        )
        options = parser.parse_intermixed_args(["--help"] if opts.help else arguments)
        assert self.settings is not None
        self.settings.setdict(dict(options.set), priority="cmdline")
        try:
            module.run(options, self.settings)
            sys.stdout.flush()
        except BrokenPipeError:  # its reader has had enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except FreshnessError as error:
            print(f"{parser.prog}: {printable(str(error))}", file=sys.stderr)
            self.exitcode = 1
