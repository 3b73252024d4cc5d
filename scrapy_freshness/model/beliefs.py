"""What the histories say of every page at one moment, before hints are applied."""

from functools import cached_property

import numpy as np

from scrapy_freshness.model import bursts, rates
from scrapy_freshness.model.arrays import Addresses, Floats, Indices
from scrapy_freshness.model.groups import Level
from scrapy_freshness.model.history import Histories

_CLUSTER_WEIGHT = 0.2  # of the cluster in a page's future rate, since bursts hit all its pages
_TWIN_EVIDENCE = 1.7  # how fast its own expected changes fall with the time that twins cover


class Beliefs:
    """Columns in the order of the pages' addresses; `order` gives each one's index in the input.

    Those that the constructor is not given are zero until `infer` has filled them.
    """

    def __init__(self, addresses: Addresses, visited: Floats, order: Indices, now: float) -> None:
        self.now, self.order, self.addresses, self.visited = now, order, addresses, visited
        count = len(order)
        self.visits = np.zeros(count, np.uint32)
        self.changes = np.zeros(count, np.float32)  # expected since the last visit
        self.by_events = np.zeros(count, np.float32)  # expected from events, on top of `changes`
        self.rate = np.zeros(count, np.float32)  # changes a second
        self.new_links = np.zeros(count, np.float32)  # gained in a second
        self.shared = np.zeros(count, np.float16)  # the share of `changes` that a twin would show

    @cached_property
    def places(self) -> Indices:
        """Where each page of the input stands in these columns."""
        places = np.empty(len(self.order), np.int32)
        places[self.order] = np.arange(len(places), dtype=np.int32)
        return places

    def excerpt(self, places: Indices) -> "Beliefs":
        """The pages at these places, which must be in order, with nothing inferred."""
        return Beliefs(self.addresses[places], self.visited[places], self.order[places], self.now)

    def waited(self, pages: Indices | slice = slice(None)) -> Floats:
        """The seconds since these pages' last visits."""
        return np.maximum((self.now - self.visited[pages]).astype(np.float32), 0)

    def note(self, places: Indices, histories: Histories, by_events: Floats) -> None:
        """Copy the fields that planning needs from the histories of the pages at `places`."""
        _write(self.by_events, places, by_events)
        self.visits[places] = histories["visits"]

    def infer(self, places: Indices, levels: dict[str, Level], estimates: rates.Rates) -> None:
        """Fill in the rates and the expected changes of the block of pages at `places`."""
        waited = self.waited(places)
        from_bursts, twins_watched = bursts.infer(waited, estimates, levels)
        own = estimates.page * waited * np.exp(-_TWIN_EVIDENCE * twins_watched)
        changes = self.changes[places] = own + from_bursts
        self.rate[places] = estimates.page + _CLUSTER_WEIGHT * (estimates.cluster - estimates.page)
        _write(self.new_links, places, estimates.new_links)
        shown = -np.expm1(-_TWIN_EVIDENCE / 2) * levels["twin"].informative
        _write(self.shared, places, shown * own / np.maximum(changes, 1e-12))


def _write(column: Floats, places: Indices, values: Floats) -> None:
    """Zeros that are never written take no memory."""
    if values.any():
        column[places] = values
