"""What the histories alone say of every page at one moment."""

import numpy as np

from scrapy_freshness.model import bursts, effects, groups, rates
from scrapy_freshness.model.arrays import Addresses, Floats, Indices, product
from scrapy_freshness.model.effects import EFFECTS, PASSING, TOPICS, Block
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

    def __init__(self, addresses: Addresses, visited: Floats, order: Indices, now: float) -> None:
        """The other columns are blank until `infer` has been through each block of pages."""
        self.now, self.order, self.addresses, self.visited = now, order, addresses, visited
        count = len(order)
        self.visits, self.host, self.cluster, self.twin = np.zeros((4, count), np.uint32)
        self.evidence = 0  # the changes that all revisits have found
        self.unbounded = np.zeros(count, bool)  # nothing bounds its rate from above
        self.changes = np.zeros(count, np.float32)  # expected since the last visit
        self.by_events = np.zeros(count, np.float32)  # and on top of those
        self.rate = np.zeros(count, np.float32)
        self.new_links = np.zeros(count, np.float32)  # a second
        self.doubt = np.zeros(count, np.float16)  # 1 for a rate that no revisit has tested
        self.shared = np.zeros(count, np.float16)  # how much a twin's visit says about it
        self.stride = count // _SAMPLE + 1
        kept = -(-count // self.stride)
        self.sample = Inputs(
            np.zeros(kept, np.float32),
            np.zeros((len(EFFECTS), kept), np.float32),
            np.zeros((len(groups.LEVELS), kept), np.float32),
        )

    def waited(self, pages: Indices | slice = slice(None)) -> Floats:
        return np.maximum((self.now - self.visited[pages]).astype(np.float32), 0)

    def note(self, places: Indices, histories: Histories, by_events: Floats) -> None:
        """Keep what is needed of these pages' histories."""
        if by_events.any():  # zeros that are never written take no memory
            self.by_events[places] = by_events
        visits = self.visits[places] = histories["visits"]
        self.host[places] = histories["host"]
        self.cluster[places], self.twin[places] = histories["groups"].T[[FOLDER, TWIN]]
        self.evidence += int(histories["changes"].sum())
        latest = (1 << np.minimum(visits - 1, _STREAK).astype(np.uint8)) - 1
        self.unbounded[places] = (latest > 0) & (histories["outcomes"] & latest == latest)

    def infer(self, places: Indices, block: Block, hazard: Hazard) -> None:
        estimates, inputs = block.rates, _inputs(block)
        own, from_bursts = hazard.parts(inputs)
        changes = own + from_bursts.sum(0)
        lasting = _multipliers(inputs, hazard)[_LASTING].sum(0)
        alone = estimates.page * np.exp(lasting.clip(-8, 8))
        # What pages do not change alone comes in bursts, which hit a cluster's pages alike.
        in_bursts = float((estimates.page - alone).sum() / estimates.cluster.sum())
        twinned = max(0, -np.expm1(hazard.weights[_TWIN_WATCHED] / 2))

        self.changes[places] = changes
        self.rate[places] = alone + min(max(in_bursts, LEAST_IN_BURSTS), 1) * estimates.cluster
        self.new_links[places] = rates.new_links(
            block.histories, block.revisits, block.levels["folder"]
        )
        self.doubt[places] = (rates.PAGE_PRIOR / (rates.PAGE_PRIOR + estimates.changes)) / (
            1 + estimates.exposure * estimates.cluster / rates.PAGE_PRIOR
        )
        self.shared[places] = (
            twinned * block.levels["twin"].telling * own / np.maximum(changes, 1e-12)
        )
        sampled = places % self.stride == 0
        for kept, values in zip(self.sample, inputs.take(sampled), strict=True):
            kept[..., places[sampled] // self.stride] = values


def multipliers(block: Block, hazard: Hazard, page: int) -> dict[str, float]:
    """What each of TOPICS makes of the rate of one of the block's pages."""
    logarithms = _multipliers(_inputs(block), hazard)[:, page]
    return dict(zip(TOPICS, np.exp(logarithms).tolist(), strict=True))


def _multipliers(inputs: Inputs, hazard: Hazard) -> Floats:
    """Their logarithms: one row for each of TOPICS."""
    weights = _TOPIC_OF * hazard.weights[: len(EFFECTS)]
    return product(weights.astype(np.float32), inputs.effects)


def _inputs(block: Block) -> Inputs:
    seen = bursts.infer(block.waited, block.revisits, block.rates, list(block.levels.values()))
    return Inputs(
        (block.rates.page * block.waited).astype(np.float32),
        effects.measure(block, dict(zip(block.levels, seen.watched, strict=True))),
        seen.changes,
    )
