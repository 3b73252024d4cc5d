"""A worker's place among the others: its heartbeat, the run that they share, and who leads it."""

import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from scrapy_freshness.config import Config
from scrapy_freshness.errors import FreshnessError, StoreError
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Member, Membership, Store

logger = logging.getLogger(__name__)

_RUN = "run"
_BEAT_SECONDS = 0.25
_SKEW_SECONDS = 30.0


class Heartbeat(msgspec.Struct):
    """What a worker tells the others with each heartbeat."""

    machine: str
    pid: int
    terms: tuple[str, str, int]  # see `SharedRun.terms`
    clock: float
    busy: bool
    hungry: bool  # it has room for pages, and has found none in the queue
    holding: bool = False  # it may yet have pages to share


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


def current_run(store: Store) -> SharedRun | None:
    return values.load(store, _RUN, SharedRun)


class Fleet:
    def __init__(self, store: Store, config: Config, version: int) -> None:
        self.worker = values.new_id()
        self.busy, self.hungry, self.holding = True, False, True
        self.run = SharedRun(0, 0.0, config.mode, config.emit, [self.worker], self.worker)
        self.run.version = version
        self.others: frozenset[int] = frozenset()
        """The run's other living workers, and those that are about to join it."""
        self.dead: frozenset[int] = frozenset()
        """The run's workers whose items may have reached no feed."""
        self._store, self._config, self._terms = store, config, self.run.terms
        self._membership = self._reviewed = Membership(0.0, [])
        self._sightings: dict[int, tuple[float, float]] = {}  # worker -> its beat, this one's clock
        self._correction = 0.0
        self._stopped = threading.Event()
        self._heart = threading.Thread(target=self._keep_alive, name="freshness-beat", daemon=True)

    def now(self) -> float:
        return self._config.clock() + self._correction

    def join(self, prepare: Callable[[], None], resume: int | None = None) -> str | None:
        """Join the run under way, or start one after `prepare`. Else says what it waits for."""
        clock = self.now()
        self._beat()
        if self._heart.ident is None:
            self._heart.start()
        stored = self._store.get(values.STATE, [_RUN])[0]
        run, membership = values.decode(stored, SharedRun), self._store.members().workers
        if run and self.worker in run.workers:
            self.run = run
            self.refresh()
            return None
        members = [worker for worker in membership if run and worker.id in run.workers]
        if run is None or not members:
            if not membership or membership[0].id != self.worker:
                return "another worker to start the run"
            prepare()
            run = self._next_run(run if run and run.id == resume else None)
        else:
            # A killed worker stays a member until its lease is over. Only a heartbeat tells.
            sightings = self._sightings
            living = [w for w in members if sightings.setdefault(w.id, (w.seen, clock))[0] < w.seen]
            if not living:
                return "another worker's next heartbeat, or the end of its leases"
            if not self._may_share(run):
                return "another job of this spider to end"
            self._adopt_clock(living[0])
            if self._config.continuous:  # the run never ends, so it forgets those who have left
                run.workers, run.done, run.early = [worker.id for worker in members], [], []
            run.workers.append(self.worker)
        # Only the next look tells, because a swap may go through and its reply be lost.
        self._store.swap(values.STATE, _RUN, stored, values.encode(run))
        return self.join(prepare, resume)

    def _next_run(self, paused: SharedRun | None) -> SharedRun:
        run = msgspec.structs.replace(self.run, id=values.new_id(), started=self.now())
        if paused and not paused.closer:
            run.id, run.started, run.done = paused.id, paused.started, paused.done
            run.workers, run.early = [*paused.workers, self.worker], paused.done
        return run

    def _may_share(self, run: SharedRun) -> bool:
        if run.mode == "continuous" and not self._config.continuous:
            raise FreshnessError(
                "A worker in continuous mode is running in this namespace, so a run that ends "
                "cannot. Stop it first, or set another FRESHNESS_NAMESPACE."
            )
        return run.terms == self._terms and self._admits(run)

    def _admits(self, run: SharedRun) -> bool:
        # Batch jobs on one machine take turns, so that an overlap never splits a feed between them.
        return not run.closer and (self._store.shared or self._config.continuous)

    def _adopt_clock(self, elder: Member) -> None:
        """The elder read its clock between the time that it was first sighted and now."""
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

    def refresh(self) -> None:
        """Catch up with the workers that have come and gone, and replace a lost planner."""
        self._update(lambda run: None)

    @property
    def outdated(self) -> bool:
        """Whether a heartbeat has shown that `refresh` has something to catch up with."""
        membership = self._membership
        expected = {self.worker, *self.others}
        return (
            membership.now > self._reviewed.now and {w.id for w in membership.workers} != expected
        )

    @property
    def leads(self) -> bool:
        return self.run.planner == self.worker

    @property
    def time(self) -> float:
        """The store's clock at the last `refresh`."""
        return self._reviewed.now

    def others_idle(self, since: float = 0.0) -> bool:
        """Whether every other worker has said so, after `since` by the store's clock."""
        return all(seen >= since and not other.busy for seen, other in self._heartbeats())

    @property
    def others_holding(self) -> bool:
        return any(other.holding for _, other in self._heartbeats())

    @property
    def missing(self) -> frozenset[int]:
        """The workers that have gone with requests that the run has yet to answer."""
        return self.dead.union(self.run.early)

    @property
    def others_hungry(self) -> bool:
        return any(other.hungry for _, other in self._heartbeats())

    def _heartbeats(self) -> list[tuple[float, Heartbeat]]:
        membership = max(self._membership, self._reviewed, key=lambda membership: membership.now)
        others = (worker for worker in membership.workers if worker.id in self.others)
        return [(w.seen, info) for w in others if (info := values.decode(w.info, Heartbeat))]

    def note_hints_read(self) -> None:
        self._update(lambda run: setattr(run, "hinted", True))

    def close_run(self) -> bool:
        """Let no more workers in. False while another is still at work."""

        def close(run: SharedRun) -> None:
            if not (run.closer or self.others):
                run.closer = self.worker

        self._update(close)
        return bool(self.run.closer)

    def leave(self, *, delivered: bool, finished: bool) -> None:
        def leave(run: SharedRun) -> None:
            run.done = sorted({*run.done, self.worker})
            if not finished:
                run.early, run.closer = sorted({*run.early, self.worker}), 0

        if delivered and self.run.id:
            self._update(leave)
        self.stop()
        self._store.leave(self.worker)

    def stop(self) -> None:
        self._stopped.set()
        if self._heart.is_alive():
            self._heart.join()

    def _update(self, change: Callable[[SharedRun], None]) -> None:
        stored = self._store.get(values.STATE, [_RUN])[0]
        while True:
            # The membership counts only if the run is the same before and after it: a worker that
            # joins or leaves in between would pass for dead.
            membership = self._store.members()
            if stored is None:
                raise StoreError(
                    f"the store at {self._store.location} has lost this run and, it seems, its "
                    "pages: restore a backup, or let the next run start afresh"
                )
            # After a failover another run may have replaced it.
            run = values.decode(stored, SharedRun) or msgspec.structs.replace(self.run)
            if self.worker not in run.workers:
                run.workers = [*run.workers, self.worker]
            members = [worker.id for worker in membership.workers if worker.id in run.workers]
            if run.planner not in (self.worker, *members):
                run.planner = next(iter(members), self.worker)
            self.others = frozenset(members + self._newcomers(run, membership)) - {self.worker}
            change(run)
            if (data := values.encode(run)) != stored:
                self._store.swap(values.STATE, _RUN, stored, data)
            if (stored := self._store.get(values.STATE, [_RUN])[0]) == data:
                self.dead = frozenset(run.workers) - {self.worker, *members, *run.done}
                self.run, self._reviewed = run, membership
                return

    def _newcomers(self, run: SharedRun, membership: Membership) -> list[int]:
        """The run waits for them, or they would start another and spend its budget too."""
        strangers = (w for w in membership.workers if w.info and w.id not in run.workers)
        return [
            worker.id
            for worker in (strangers if self._admits(run) else ())
            if (other := values.decode(worker.info, Heartbeat)) and other.terms == run.terms
        ]

    def _beat(self) -> None:
        heartbeat = Heartbeat(
            socket.gethostname(),
            os.getpid(),
            self._terms,
            self.now(),
            self.busy,
            self.hungry,
            self.holding,
        )
        self._membership = self._store.beat(
            self.worker, values.encode(heartbeat), self._config.lease
        )

    def _keep_alive(self) -> None:
        """In a thread of its own, so that a slow callback does not cost the worker its leases."""
        while not self._stopped.wait(_BEAT_SECONDS):
            # The worker's other calls meet the same fault, and report it.
            with suppress(StoreError):
                self._beat()
