"""Picks the revisits, in rounds, so that each round learns from what the last one found."""

import itertools
import logging
import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from scrapy_freshness.stores import values
from scrapy_freshness.frontier.admission import WANTED, Wanted
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.planner.budget import BudgetAccount
from scrapy_freshness.pages.page import Flag, Indices
from scrapy_freshness.frontier.reach import Reach
from scrapy_freshness.frontier.selection import Selection
from scrapy_freshness.frontier.standing import Standing
from scrapy_freshness.planner.estimates import Survey
from scrapy_freshness.model import Listing

logger = logging.getLogger(__name__)

_CHORES = 0.25  # of a budget, for retries and again for the lists that may hold a moved link
_LIST_CHECKS = 50, 0.1  # without a budget: so many such lists a run, or that share of the pages
_TOP_UPS = 20
_SAVE_SECONDS = 60.0


@dataclass
class Round:
    """What the planning worker itself has to know. The rest of a round is in the store's queue."""

    local: list[int] = field(default_factory=list)
    wanted: Wanted = field(default_factory=Wanted)


class Planner:
    def __init__(self, context: Context) -> None:
        self.survey = Survey(context.store, context.config, context.code)
        self.reach = Reach(context, self.survey.table)
        self.ledger = Ledger(context.store, context.config)
        self.fresh_before: float | None = None
        self._context = context
        self._opened = False
        self._shares: list[float] | None = None
        self._round = 0
        self._total: int | None = None
        self._chores = {"retries": 0.0, "awaited": 0.0}
        self._charged: dict[int, int] = {}
        self._hints: list[Listing] = []
        self._followed = self._saved = -math.inf
        self._warned = False

    def next_round(self, parked: Collection[int], started: Collection[int] | None) -> Round | None:
        """Queue a batch run's next round. None when there is no more to fetch.

        `started` are the last round's pages that went out, where this worker alone can tell.
        """
        if started is not None:
            for key in self._charged.keys() - started:
                self.ledger.charge(self._charged[key], -1)
        standing = self._look(follow_links=self._shares is None)
        if not self._opened:
            self._open_ledger(standing)
            self._opened = True
        selection = self._select(standing, parked)
        self._add_duties(selection, standing)
        if not selection and self._context.config.mode != "full":
            self.learn()
            self._gauge(standing)
            while not selection and self._add_model_round(selection, standing):
                pass
        return self._publish(selection)

    def tick(self, parked: Collection[int], ahead: float) -> Round | None:
        """Queue what falls due in continuous mode within `ahead` seconds."""
        context = self._context
        follow_links = abs(context.now() - self._followed) >= context.config.entry_interval
        if follow_links:
            # The entry chain has yielded its requests again, so those without a parent get a turn.
            self.survey.table.picked[self.survey.table.has(Flag.UNSTORABLE)] = 0
        standing = self._look(follow_links=follow_links, final=True)
        self._open_ledger(standing, ahead)
        selection = self._select(standing, parked)
        self._add_duties(selection, standing)
        count = self.ledger.available
        if count != 0 and standing.eligible.any():
            self.learn()
            self._gauge(standing)
            selection.add(self._choose(standing, count, count, 0), "budget")
        if self.ledger.available and not selection.too_dear and not standing.needs_parent.any():
            self.ledger.forfeit()
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            self.save()
        return self._publish(selection)

    def rehearse(self) -> set[int]:
        """The pages that a batch run would revisit now, were it to learn nothing on the way."""
        self.survey.table.refresh()
        standing = self.standing()
        standing.on_top[:] = standing.needs_parent[:] = False
        self._open_ledger(standing)
        selection = self._select(standing, ())
        self.learn()
        budgeted, picks = self.ledger.available is not None, np.zeros(0, np.intp)
        if not budgeted:
            # In one round, because no fetch would show a second what the first has gained.
            self.fresh_before = self.survey.freshness(standing.counted)
            picks = self.toward_target(standing)
        if self._context.config.host_budget:
            selection.add(picks, "budget")  # page by page, which is slow, only for the caps' sake
        self._add_duties(selection, standing)
        while budgeted and self._add_model_round(selection, standing):
            pass
        self.survey.table.picked[:] = 0
        self.ledger = Ledger(self._context.store, self._context.config)
        self._shares = None
        return {*selection.queue, *self.survey.table.keys[picks].tolist()}

    def toward_target(self, standing: Standing) -> Indices:
        """All the revisits that the target calls for. Call after `learn`."""
        return self._choose(standing, None, None, len(self.survey.forecast.rounds(None)) - 1)

    def standing(self) -> Standing:
        self._context.deliveries.refresh()
        return Standing(self._context, self.survey, self.reach)

    def learn(self) -> None:
        hints, self._hints = self._hints, []
        self.survey.learn(self._context.now(), hints)

    def save(self) -> None:
        """Keep what the model has learned, and forget the lost deliveries that are made good."""
        deliveries, table = self._context.deliveries, self.survey.table
        deliveries.refresh()
        table.refresh()
        self.learn()
        self.survey.save()
        made_good = [name for name in deliveries.lost if not (table.rows["delivery"] == name).any()]
        deliveries.close(made_good, delivered=True)
        self._saved = time.monotonic()

    def next_visit(self) -> float:
        """When the next revisit is expected."""
        standing, survey = self.standing(), self.survey
        self.learn()
        visits = survey.forecast.next_visits(
            survey.weights(standing.counted), survey.max_intervals(), self.ledger.per_second or None
        )
        return float(visits[standing.counted[: len(visits)]].min(initial=math.inf))

    def _gauge(self, standing: Standing) -> None:
        """Call after `learn`."""
        self._context.gauges = {
            "pages": int(standing.counted.sum()),
            "expected_freshness": self.survey.freshness(standing.counted),
        }

    def _look(self, *, follow_links: bool, final: bool = False) -> Standing:
        table = self.survey.table
        if follow_links:
            self._followed = self._context.now()
            self._hint_at(self.reach.update(final=final))
        table.refresh()
        return self.standing()

    def _hint_at(self, orphans: Indices) -> None:
        """A page that has lost its links may well be gone."""
        rows = self.survey.table.rows[orphans]
        for host in np.unique(rows["host"]).tolist():
            addresses = rows["address"][rows["host"] == host]
            values = np.zeros(len(addresses))
            self._hints.append(Listing("unlinked", 0, host, self._context.now(), addresses, values))

    def _open_ledger(self, standing: Standing, ahead: float = 0.0) -> None:
        context, table = self._context, self.survey.table
        known = standing.counted & ~(standing.fetched & table.has(Flag.FIRST))
        hosts, counts = np.unique(table.rows["host"][known], return_counts=True)
        pages = dict(zip(hosts.tolist(), counts.tolist(), strict=True))
        self.ledger.advance(context.run.id, context.now(), pages, ahead)
        available = self.ledger.available
        if available is None:
            checks = max(_LIST_CHECKS[0], _LIST_CHECKS[1] * len(table))
            self._chores = {"retries": math.inf, "awaited": checks}
        elif context.config.continuous:
            earned = _CHORES * available
            self._chores = {name: min(left, 1) + earned for name, left in self._chores.items()}
        else:
            self._chores = dict.fromkeys(self._chores, max(1, _CHORES * available))

    def _select(self, standing: Standing, parked: Collection[int]) -> Selection:
        return Selection(self._context, self.survey.table, standing, self.ledger, parked)

    def _add_duties(self, selection: Selection, standing: Standing) -> None:
        """What goes ahead of the model's picks."""
        ordered = standing.oldest_first
        selection.add(ordered(standing.new | standing.on_top), "free")
        selection.add(ordered(standing.owed), "owed")
        selection.add(ordered(standing.due), "budget")
        selection.add(ordered(standing.outdated), "budget")
        if not self._context.config.budget:
            selection.add(ordered(standing.lists), "budget")
        for name, pages in (("retries", standing.retries), ("awaited", standing.awaited)):
            most = math.floor(min(self._chores[name], len(pages)))
            self._chores[name] -= selection.add(ordered(pages), "budget", most)

    def _add_model_round(self, selection: Selection, standing: Standing) -> bool:
        """False once the run's rounds are over."""
        available = self.ledger.available
        if self._shares is None:
            self._total, self._round = available, 0
            self.fresh_before = self.survey.freshness(standing.counted)
            self._shares = list(itertools.accumulate(self.survey.forecast.rounds(available)))
        last = len(self._shares) - 1
        if available == 0 or self._round > last + (_TOP_UPS if available else 0):
            return False
        count = available
        if available and self._total and self._round < last:
            count = round(self._shares[self._round] * self._total) - (self._total - available)
        picks = self._choose(standing, count, self._total, min(self._round, last))
        self._round += 1
        selection.add(picks, "budget", count or math.inf)
        if self._round > last and not len(picks):
            # Nothing else is left to spend the budget on.
            selection.add(standing.oldest_first(standing.retries | standing.awaited), "budget")
            return False
        return True

    def _choose(
        self, standing: Standing, count: int | None, total: int | None, round: int
    ) -> Indices:
        survey, table = self.survey, self.survey.table
        eligible = standing.eligible & ((table.picked == 0) | self._context.config.continuous)
        if (count is not None and count <= 0) or not eligible.any():
            return np.zeros(0, np.intp)
        caps = self.ledger.host_caps()
        weights, max_intervals = survey.weights(standing.counted), survey.max_intervals()
        table.make_room()
        return survey.forecast.choose(
            eligible[: table.seen],
            weights,
            max_intervals,
            count=count,
            budget=total,
            round=round,
            host_caps=caps,
            host_cap=None if caps is None else 0,
        )

    def _publish(self, selection: Selection) -> Round | None:
        context = self._context
        self.reach.doubtful |= selection.stuck > 0
        if selection.too_dear and not self._warned:
            self._warned = True
            logger.warning(
                "%d pages can be fetched only through more parents than FRESHNESS_BUDGET allows. "
                "Raise it, or they stay as they are.",
                selection.too_dear,
            )
        self._charged = selection.charged
        if (available := self.ledger.available) is not None and context.config.mode != "full":
            context.gauges = context.gauges | {"budget_left": available}
        # The ledger first: a crash in between then wastes budget instead of exceeding it.
        if context.config.mode != "full" and not self.ledger.save():
            self._charged = {}
            return None
        if not selection:
            return None
        own = Wanted()
        for key in selection.local:
            own.add(selection.wanted.pop(key))
        if chains := {str(key): values.encode(w) for key, w in selection.wanted.items()}:
            context.store.put(WANTED, chains)
        context.store.push(selection.queue)
        return Round(selection.local, own)
