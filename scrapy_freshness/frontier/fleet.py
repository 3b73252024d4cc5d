"""A worker's place among the others: its heartbeat, the run that they share, and who plans it."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from scrapy_freshness.config import Config
from scrapy_freshness.errors import FreshnessError, StoreError
from scrapy_freshness.frontier import documents
from scrapy_freshness.stores.protocol import Roll, Store

_RUN = "run"
_SKEW_SECONDS = 30.0


class Presence(msgspec.Struct):
    """What a worker tells the others with each heartbeat."""

    machine: str
    pid: int
    busy: bool
    offset: float | None  # its scheduling clock less the store's


class Run(msgspec.Struct):
    """Workers that overlap in time share one run: one plan, one budget and one set of items."""

    id: int
    started: float
    mode: str
    emit: str
    code: int
    workers: list[int]
    done: list[int] = []  # those that left with their items delivered
    planned: bool = False  # no more revisits will be queued
    closing: bool = False  # its last worker is putting out the stored items


def current_run(store: Store) -> Run | None:
    return documents.load(store, _RUN, Run)


class Fleet:
    def __init__(self, store: Store, config: Config, code: int) -> None:
        self.worker = documents.new_id()
        self.busy = True
        self.run = Run(0, 0.0, config.mode, config.emit, code, [self.worker])
        self._store = store
        self._config = config
        self._roll = Roll(0.0, [])
        self._first_seen: dict[int, float] = {}
        self._offset: float | None = None
        self._correction = 0.0
        self._stopped = threading.Event()
        self._heart = threading.Thread(target=self._keep_alive, name="freshness-beat", daemon=True)

    def now(self) -> float:
        return self._config.clock() + self._correction

    def join(self, prepare: Callable[[], None], resume: int | None = None) -> str | None:
        """Join the run under way, or start one after `prepare`. Else says what it waits for."""
        self._beat()
        if self._heart.ident is None:
            self._heart.start()
        stored = self._store.get(documents.STATE, [_RUN])[0]
        run = documents.decode(stored, Run)
        members = [worker for worker in self._roll.workers if run and worker.id in run.workers]
        if run is None or not members:
            if self._roll.workers[0].id != self.worker:
                return "another worker to start the run"
            return self._start(stored, run if run and run.id == resume else None, prepare)
        # A killed worker stays on the roll until its lease is over. Only a heartbeat tells.
        living = [w for w in members if self._first_seen.setdefault(w.id, w.seen) < w.seen]
        if not living:
            return "another worker's next heartbeat, or the end of its leases"
        if not self._may_share(run):
            return "another job of this spider to end"
        run.workers.append(self.worker)
        if not self._store.swap(documents.STATE, _RUN, stored, documents.encode(run)):
            return self._after_failed_swap()
        self.run = run
        self._adopt_clock(documents.decode(living[0].info, Presence))
        return None

    def _start(
        self, stored: bytes | None, run: Run | None, prepare: Callable[[], None]
    ) -> str | None:
        prepare()
        started = msgspec.structs.replace(self.run, id=documents.new_id(), started=self.now())
        if run and not run.closing:
            started.id, started.started, started.done = run.id, run.started, run.done
            started.workers = [*run.workers, self.worker]
        if not self._store.swap(documents.STATE, _RUN, stored, documents.encode(started)):
            return self._after_failed_swap()
        self.run = started
        return None

    def _after_failed_swap(self) -> str | None:
        """The swap may have gone through before its reply was lost."""
        run = current_run(self._store)
        if run and self.worker in run.workers:
            self.run = run
            return None
        return "another worker to join the run"

    def _may_share(self, run: Run) -> bool:
        mine = self.run
        if run.mode == "continuous" and mine.mode != "continuous":
            raise FreshnessError(
                "A worker in continuous mode is running in this namespace, so a run that ends "
                "cannot. Stop it first, or set another FRESHNESS_NAMESPACE."
            )
        if (run.mode, run.emit) != (mine.mode, mine.emit) or run.closing:
            return False
        # Jobs on one machine take turns, so that an overlap never splits a feed between them.
        return run.mode == "continuous" or (self._store.shared and run.code == mine.code)

    def _adopt_clock(self, elder: Presence | None) -> None:
        if elder and elder.offset is not None and self._offset is not None:
            skew = elder.offset - self._offset
            self._correction = skew if abs(skew) > _SKEW_SECONDS else 0.0
            self._offset += self._correction

    def refresh(self) -> None:
        self._beat()
        self._update(lambda run: None)

    @property
    def others(self) -> list[int]:
        """The run's other living workers."""
        alive = [worker.id for worker in self._roll.workers]
        return [worker for worker in alive if worker in self.run.workers and worker != self.worker]

    @property
    def dead(self) -> set[int]:
        """The run's workers whose items may have reached no feed."""
        return set(self.run.workers) - {self.worker, *self.others, *self.run.done}

    @property
    def leads(self) -> bool:
        """The longest-serving worker plans."""
        members = (worker.id for worker in self._roll.workers if worker.id in self.run.workers)
        return next(members, self.worker) == self.worker

    @property
    def others_busy(self) -> bool:
        return any(other.busy for other in self._presences())

    @property
    def others_idle(self) -> bool:
        return any(not other.busy for other in self._presences())

    def _presences(self) -> list[Presence]:
        others = self.others
        infos = (worker.info for worker in self._roll.workers if worker.id in others)
        return [info for data in infos if (info := documents.decode(data, Presence))]

    def end_planning(self) -> None:
        self._update(lambda run: setattr(run, "planned", True))

    def close_run(self) -> bool:
        """Let no more workers in. False while another is still at work."""

        def close(run: Run) -> None:
            self._roll, self.run = self._store.roll(), run
            run.closing = not self.others

        self._update(close)
        return self.run.closing

    def leave(self, *, delivered: bool) -> None:
        self.stop()
        if delivered and self.run.id:
            self._update(lambda run: run.done.append(self.worker))
        self._store.leave(self.worker)

    def stop(self) -> None:
        self._stopped.set()
        if self._heart.is_alive():
            self._heart.join()

    def _update(self, change: Callable[[Run], None]) -> None:
        while True:
            stored = self._store.get(documents.STATE, [_RUN])[0]
            # After a failover the run may be missing, or another may have replaced it.
            run = documents.decode(stored, Run) or self.run
            if self.worker not in run.workers:
                run.workers.append(self.worker)
            change(run)
            data = documents.encode(run)
            if data == stored or self._store.swap(documents.STATE, _RUN, stored, data):
                self.run = run
                return

    def _beat(self) -> None:
        presence = Presence(socket.gethostname(), os.getpid(), self.busy, self._offset)
        self._roll = self._store.beat(self.worker, documents.encode(presence), self._config.lease)
        self._offset = self.now() - self._roll.now

    def _keep_alive(self) -> None:
        """In a thread of its own, so that a slow callback does not cost the worker its leases."""
        while not self._stopped.wait(min(1.0, self._config.lease / 4)):
            # The worker's other calls meet the same fault, and report it.
            with suppress(StoreError):
                self._beat()
                self._notice_newcomers()

    def _notice_newcomers(self) -> None:
        if any(worker.id not in self.run.workers for worker in self._roll.workers):
            run = current_run(self._store)
            if run and run.id == self.run.id:
                self.run.workers = list(dict.fromkeys([*self.run.workers, *run.workers]))
