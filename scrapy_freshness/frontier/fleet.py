"""A worker's place among the others: its heartbeat, the run that they share, and who leads it."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from scrapy_freshness.config import Config
from scrapy_freshness.errors import FreshnessError, StoreError
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Member, Membership, Store

logger = logging.getLogger(__name__)

_RUN = "run"
_BEAT_SECONDS, _IDLE_BEAT_SECONDS = 0.25, 0.05
_SKEW_SECONDS = 30.0


class Heartbeat(msgspec.Struct):
    """What a worker tells the others with each heartbeat."""

    machine: str
    pid: int
    terms: tuple[str, str, int]  # see `SharedRun.terms`
    clock: float
    busy: bool = True
    hungry: bool = False  # it has room for pages, and has found none in the queue
    holding: bool = True  # it may yet have pages to share


class SharedRun(msgspec.Struct):
    """Workers that overlap in time share one run: one plan, one budget and one set of items."""

    id: int
    started: float
    mode: str
    emit: str
    workers: list[int]
    planner: int
    done: list[int] = []  # those that left with their items delivered
    early: list[int] = []  # those of them that left requests unanswered
    version: int = 0  # of the spider's code
    hinted: bool = False  # its sitemaps and feeds have been read
    closer: int = 0  # its last worker, once no more may join

    @property
    def terms(self) -> tuple[str, str, int]:
        """What workers must agree on. With two versions of a spider, each would undo the other."""
        return self.mode, self.emit, self.version

    @property
    def is_endless(self) -> bool:
        return self.mode == "continuous"


def current_run(store: Store) -> SharedRun | None:
    return values.load(store, _RUN, SharedRun)


class Fleet:
    def __init__(self, store: Store, config: Config, code: int, run: int) -> None:
        self.worker = me = values.new_id()
        self.run = SharedRun(run, 0.0, config.mode, config.emit, [me], me, version=code)
        self.others = frozenset[int]()
        """The run's other living workers, and those that are about to join it."""
        self.dead = frozenset[int]()
        """The run's workers whose items may have reached no feed."""
        self._store, self._config, self._correction = store, config, 0.0
        self._state: dict[str, bool] = {}
        self._membership = self._reviewed = Membership(0.0, [])
        self._sightings: dict[int, tuple[float, float]] = {}  # worker -> its beat, this one's clock
        self._stopped = threading.Event()
        self._heart = threading.Thread(target=self._keep_alive, name="freshness-beat", daemon=True)

    def now(self) -> float:
        return self._config.clock() + self._correction

    def report(self, **state: bool) -> None:
        """Set `busy`, `hungry` or `holding` in this worker's next heartbeats."""
        self._state.update(state)

    def join(self, prepare: Callable[[], None], resume: int | None = None) -> str | None:
        """Join the run under way, or start one after `prepare`. Else says what it waits for.

        `resume` is the id of a paused run, which goes on if it is still the last.
        """
        clock = self.now()
        self._beat()
        if self._heart.ident is None:
            self._heart.start()
        (stored,), alive = self._store.get(values.STATE, [_RUN]), self._store.members().workers
        run = values.decode(stored, SharedRun) or replace(self.run, workers=[])
        if self.worker in run.workers:
            self.refresh()
            return None
        if members := [worker for worker in alive if worker.id in run.workers]:
            # A killed worker stays a member until its lease is over. Only a heartbeat tells.
            sightings = self._sightings
            living = [w for w in members if sightings.setdefault(w.id, (w.seen, clock))[0] < w.seen]
            if not living:
                return "another worker's next heartbeat, or the end of its leases"
            if run.is_endless and not self.run.is_endless:
                raise FreshnessError(
                    "A worker in continuous mode is running in this namespace, so a run that ends "
                    "cannot. Stop it first, or set another FRESHNESS_NAMESPACE."
                )
            if not self._admits(run, self.run.terms):
                return "another job of this spider to end"
            self._adopt_clock(living[0])
            if run.is_endless:  # so it has to forget those who have left
                run = replace(run, workers=[worker.id for worker in members], done=[], early=[])
            run.workers.append(self.worker)
        elif not alive or alive[0].id != self.worker:
            return "another worker to start the run"
        else:
            prepare()
            last, run = run, replace(self.run, id=values.new_id(), started=self.now())
            if last.id == resume and not last.closer:
                run = replace(run, id=last.id, started=last.started, done=last.done)
                run.workers, run.early = [*last.workers, self.worker], last.done
        # Only the next look tells, because a swap may go through and its reply be lost.
        self._store.swap(values.STATE, _RUN, stored, values.encode(run))
        return self.join(prepare, resume)

    def _admits(self, run: SharedRun, terms: tuple[str, str, int]) -> bool:
        # Batch jobs on one machine take turns, so that an overlap never splits a feed between them.
        return run.terms == terms and not run.closer and (self._store.shared or run.is_endless)

    def _adopt_clock(self, elder: Member) -> None:
        """Use an older worker's clock if it is far off, as read since it was first sighted."""
        if heartbeat := values.decode(elder.info, Heartbeat):
            earliest, latest = self._sightings[elder.id][1], self.now()
            skew = heartbeat.clock - min(max(heartbeat.clock, earliest), latest)
            if abs(skew) > _SKEW_SECONDS:
                logger.warning(
                    "This worker's clock is %.0f seconds %s the fleet's, which it uses instead.",
                    abs(skew),
                    "behind" if skew > 0 else "ahead of",
                )
                self._correction += skew
                self._sightings.clear()

    @property
    def outdated(self) -> bool:
        """Whether a heartbeat has shown that `refresh` has something to catch up with."""
        now, workers = self._membership
        return now > self.time and {w.id for w in workers} != {self.worker, *self.others}

    @property
    def leads(self) -> bool:
        return self.run.planner == self.worker

    @property
    def is_alone(self) -> bool:
        """Whether it leads a run that has no other living worker."""
        return self.leads and not self.others

    @property
    def time(self) -> float:
        """The store's clock at the last `refresh`."""
        return self._reviewed.now

    @property
    def missing(self) -> frozenset[int]:
        """The workers that have gone with requests that the run has yet to answer."""
        return self.dead.union(self.run.early)

    def any_other(self, state: str, since: float = 0.0) -> bool:
        """Whether another worker is in that `state`, or has not been heard from `since` then."""
        _, workers = max(self._membership, self._reviewed, key=lambda membership: membership.now)
        return any(
            worker.seen < since or getattr(values.decode(worker.info, Heartbeat), state, False)
            for worker in workers
            if worker.id in self.others
        )

    def close_run(self) -> bool:
        """Let no more workers in. False while another is still at work."""
        self.refresh(lambda run: {} if run.closer or self.others else {"closer": self.worker})
        return bool(self.run.closer)

    def leave(self, *, delivered: bool, finished: bool) -> None:
        def leave(run: SharedRun) -> dict[str, Any]:
            early = {} if finished else {"early": sorted({*run.early, self.worker}), "closer": 0}
            return {"done": sorted({*run.done, self.worker}), **early}

        if delivered and self.run.id:
            self.refresh(leave)
        self.stop()
        self._store.leave(self.worker)

    def stop(self) -> None:
        self._stopped.set()
        if self._heart.is_alive():
            self._heart.join()

    def refresh(self, change: Callable[[SharedRun], dict[str, Any]] = lambda _: {}) -> None:
        """Catch up with the workers that have come and gone, and replace a lost planner.

        `change` gives new values for fields of the run, which are stored with that.
        """
        (stored,) = self._store.get(values.STATE, [_RUN])
        while stored is not None:
            # The membership counts only if the run is the same before and after it: a worker that
            # joins or leaves in between would pass for dead.
            membership = self._store.members()
            # After a failover another run may have replaced it.
            run = values.decode(stored, SharedRun) or replace(self.run)
            run.workers = list(dict.fromkeys([*run.workers, self.worker]))
            members = [worker.id for worker in membership.workers if worker.id in run.workers]
            if run.planner not in (self.worker, *members):
                run.planner = next(iter(members), self.worker)
            # The run waits for those about to join, or they would start one with a new budget.
            newcomers = [
                worker.id
                for worker in membership.workers
                if (beat := values.decode(worker.info or None, Heartbeat))
                and self._admits(run, beat.terms)
            ]
            self.others = frozenset(members + newcomers) - {self.worker}
            if (data := values.encode(run := replace(run, **change(run)))) != stored:
                self._store.swap(values.STATE, _RUN, stored, data)
            if (stored := self._store.get(values.STATE, [_RUN])[0]) == data:
                self.dead = frozenset(run.workers) - {self.worker, *members, *run.done}
                self.run, self._reviewed = run, membership
                return
        raise StoreError(
            f"the store at {self._store.location} has lost this run and, it seems, its "
            "pages: restore a backup, or let the next run start afresh"
        )

    def _beat(self) -> None:
        beat = Heartbeat(
            socket.gethostname(), os.getpid(), self.run.terms, self.now(), **self._state
        )
        self._membership = self._store.beat(self.worker, values.encode(beat), self._config.lease)

    def _keep_alive(self) -> None:
        """Beat in a thread of its own, so that a slow callback costs the worker no lease."""
        due = 0.0
        while not self._stopped.wait(_IDLE_BEAT_SECONDS if self.others else _BEAT_SECONDS):
            # Between two rounds nothing is downloaded until the workers have heard of each other.
            is_awaited = not (self._state.get("busy", True) or self.run.is_endless)
            if is_awaited or time.monotonic() >= due:
                # The worker's other calls meet the same fault, and report it.
                with suppress(StoreError):
                    self._beat()
                due = time.monotonic() + _BEAT_SECONDS
