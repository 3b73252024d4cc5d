"""What the histories alone say of every page at one moment."""

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model import bursts, effects, groups, rates
from scrapy_freshness.model.arrays import Addresses, Floats, Indices, product
from scrapy_freshness.model.effects import EFFECTS, PASSING, TOPICS
from scrapy_freshness.model.hazard import Hazard, Inputs
from scrapy_freshness.model.history import Histories
from scrapy_freshness.model.traits import FOLDER, TWIN

_SAMPLE = 40_000  # pages whose inputs are kept, to learn from when they are revisited
_STREAK = 3
_TOPIC_OF = np.array([[effect.topic == topic for effect in EFFECTS.values()] for topic in TOPICS])
_LASTING = np.array([topic not in PASSING for topic in TOPICS])
_TWIN_WATCHED = list(EFFECTS).index("twin watched")
LEAST_IN_BURSTS = 0.1


class Beliefs:
    """Columns in the order of the pages' addresses; `order` gives each one's index in the input."""

    def __init__(
        self, addresses: Addresses, histories: Histories, order: Indices, now: float
    ) -> None:
        self.now, self.order, self.addresses = now, order, addresses
        self.visited: Floats = histories["visited"][order]
        self.visits = histories["visits"][order]
        self.host = histories["host"][order]
        self.cluster = histories["groups"][:, FOLDER][order]
        self.twin = histories["groups"][:, TWIN][order]
        # Its last revisits all found a change, so nothing bounds its rate from above.
        latest = (1 << np.minimum(self.visits - 1, _STREAK).astype(np.uint8)) - 1
        self.unbounded = (latest > 0) & (histories["outcomes"][order] & latest == latest)
        count = len(order)
        self.changes = np.zeros(count, np.float32)  # expected since the last visit
        self.rate, self.own_rate, self.cluster_rate = np.zeros((3, count), np.float32)
        self.new_links = np.zeros(count, np.float32)  # a second
        self.doubt = np.zeros(count, np.float16)  # 1 for a rate that no revisit has tested
        self.shared = np.zeros(count, np.float16)  # how much a twin's visit says about it
        self.multipliers = np.zeros((len(TOPICS), count), np.float16)  # their logarithms
        self.stride = count // _SAMPLE + 1
        kept = -(-count // self.stride)
        self.sample = Inputs(
            np.zeros(kept, np.float32),
            np.zeros((len(EFFECTS), kept), np.float32),
            np.zeros((len(groups.LEVELS), kept), np.float32),
        )

    @property
    def waited(self) -> Floats:
        return np.asarray(np.maximum(self.now - self.visited, 0), np.float32)

    def infer(
        self,
        histories: Histories,
        hazard: Hazard,
        least_cycle: float,
        vouched: Floats,
        prompted: Floats,
        mass_edits: NDArray[np.uint8],
        undated: NDArray[np.uint8],
    ) -> None:
        """`vouched` is the share of each page's wait that hints show to have passed unchanged.

        `prompted` is the share of its changes that hints announce. `mass_edits` are the outcomes
        that say nothing about its rate, and `undated` those whose gaps say nothing either.
        """
        waited = self.waited
        # Records that are opaque to numpy are gathered whole, not field by field.
        records = histories.view(f"V{histories.itemsize}")
        for places in groups.blocks(histories, self.order):
            members = records[self.order[places]].view(histories.dtype)
            void = undated[self.order[places]]
            _leave_out(members, mass_edits[self.order[places]] | void)
            members["gaps"][np.unpackbits(void[:, None], 1, bitorder="little").view(bool)] = 0
            revisits, levels = rates.Revisits.of(members), groups.divide(members)
            cycle = max(float(np.maximum(waited[places], revisits.gaps[0]).mean()), least_cycle)
            silence = waited[places] * vouched[places]
            estimates = rates.estimate(members, revisits, levels, cycle, silence, prompted[places])
            self._fill(
                places,
                effects.Block(
                    members, self.now, waited[places], cycle, levels, revisits, estimates
                ),
                hazard,
            )

    def _fill(self, places: Indices, block: effects.Block, hazard: Hazard) -> None:
        estimates = block.rates
        seen = bursts.infer(block.waited, block.revisits, estimates, list(block.levels.values()))
        inputs = Inputs(
            (estimates.page * block.waited).astype(np.float32),
            effects.measure(block, dict(zip(block.levels, seen.watched, strict=True))),
            seen.changes,
        )
        own, from_bursts = hazard.parts(inputs)
        changes = own + from_bursts.sum(0)
        weights = hazard.weights[: len(EFFECTS)]
        multipliers = product((_TOPIC_OF * weights).astype(np.float32), inputs.effects)
        alone = estimates.page * np.exp(multipliers[_LASTING].sum(0).clip(-8, 8))
        # What pages do not change alone comes in bursts, which hit a cluster's pages alike.
        in_bursts = float((estimates.page - alone).sum() / estimates.cluster.sum())
        twinned = max(0, -np.expm1(weights[_TWIN_WATCHED] / 2))

        self.changes[places] = changes
        self.rate[places] = alone + min(max(in_bursts, LEAST_IN_BURSTS), 1) * estimates.cluster
        self.own_rate[places] = estimates.changes / np.maximum(estimates.exposure, 1e-3)
        self.cluster_rate[places] = estimates.cluster
        self.new_links[places] = rates.new_links(
            block.histories, block.revisits, block.levels["folder"]
        )
        self.doubt[places] = (rates.PAGE_PRIOR / (rates.PAGE_PRIOR + estimates.changes)) / (
            1 + estimates.exposure * estimates.cluster / rates.PAGE_PRIOR
        )
        self.shared[places] = twinned * own / np.maximum(changes, 1e-12)
        self.multipliers[:, places] = multipliers
        sampled = places % self.stride == 0
        for kept, values in zip(self.sample, inputs.take(sampled), strict=True):
            kept[..., places[sampled] // self.stride] = values


def _leave_out(histories: Histories, outcomes: NDArray[np.uint8]) -> None:
    """Alter histories to what they would be without these changes."""
    pages = np.flatnonzero(histories["outcomes"] & outcomes)
    altered = histories[pages]
    altered["changes"] -= np.bitwise_count(altered["outcomes"] & outcomes[pages])
    altered["outcomes"] &= ~outcomes[pages]
    since_change = (
        np.cumsum(np.unpackbits(altered["outcomes"][:, None], 1, bitorder="little"), 1) == 0
    )
    altered["quiet"] = np.maximum(altered["quiet"], (altered["gaps"] * since_change).sum(1))
    histories[pages] = altered
