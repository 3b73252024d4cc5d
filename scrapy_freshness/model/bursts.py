"""Cluster sampling: what the revisits of some pages say about the rest of their groups.

Besides its own changes, a page suffers bursts: edits that hit part of one of its groups at once.
Each group's bursts are a Gamma process over slots of time. A change that a revisit found is shared
out among the page's own rate and the (group, slot) cells that its gap covers, in proportion to
what the other revisits say of each. A page last seen before a burst is then likely to be stale.
"""

import numpy as np

from scrapy_freshness.model.arrays import Floats, Indices, Mask, chance
from scrapy_freshness.model.groups import Level
from scrapy_freshness.model.rates import PAGE_PRIOR, Rates, Revisits

SLOTS = 32
_MOST_CELLS = 240_000  # pages times slots: a large block makes do with fewer slots
PASSES = 3
# For each level: the prior share of a page's changes that come in such bursts, one over the share
# of the group that a burst tends to hit, and the weight of the bursts that were seen in the
# forecast. Small groups change more nearly as one.
_PRIORS = {
    "crawl": (0.07, 16, 0.8),
    "kind": (0.07, 4, 0.8),
    "section": (0.07, 8, 1.3),
    "branch": (0.07, 8, 1.3),
    "folder": (0.07, 8, 1.3),
    "stem": (0.07, 4, 1.3),
    "twin": (0.2, 0.8, 3),
}
_TWIN_LEVEL = list(_PRIORS).index("twin")
OWN = 0.3  # the share of a page's changes that it makes alone
_MOST_CHANGES = 3000  # that are shared out, which bounds time and memory


def infer(waited: Floats, rates: Rates, levels: dict[str, Level]) -> tuple[Floats, Floats]:
    """What other pages' revisits say of the `waited` seconds since each page's last visit.

    Returns the changes to expect from the bursts that they found, and the share of that time in
    which a change to the page's twins would have been seen. All times here count back from now.
    """
    edges = _edges(waited)
    widths, slots = np.diff(edges).astype(np.float32), len(edges) - 1
    gaps, changed = _evidence(waited, rates.revisits)
    starts = waited + np.cumsum(gaps, 0)

    def place(times: Floats) -> Floats:
        return np.asarray(np.interp(times, edges, np.arange(slots + 1.0)))

    # Each informative group has a row of cells, one for each slot.
    level_of, page_of, row_of, row_levels = _memberships([levels[name] for name in _PRIORS])
    shares, spreads, weights = np.array([*_PRIORS.values()], np.float32)[row_levels].T[..., None]
    group_rates = np.bincount(row_of, rates.cluster[page_of]) / np.bincount(row_of)
    prior = group_rates.astype(np.float32)[:, None] * shares * spreads * widths
    last_visit = place(waited)
    # A page that hints vouch for is an observer too, or following good hints would seem a burst.
    watched_to = place(waited - rates.silence)
    observers = _coverage(row_of, watched_to[page_of], place(starts[-1])[page_of], prior.shape)
    scale = 1 / (spreads + observers)

    # Pair each change with each slot of its gap, and each pair with each group of its page.
    back, pages = np.nonzero(changed)
    gap, start = gaps[back, pages], starts[back, pages]
    change_of, slot_of, cover = _spans(place(start - gap), place(start))
    rows = np.full((len(levels), len(waited)), -1)
    rows[level_of, page_of] = row_of
    rows = rows[:, pages[change_of]]
    level, pair = np.nonzero(rows >= 0)
    cell, change, cover = rows[level, pair] * slots + slot_of[pair], change_of[pair], cover[pair]

    # A change is no evidence for its own cause, so it is left out of its page's rate.
    without = (1 - 1 / (rates.changes[pages] + PAGE_PRIOR)).clip(0.1)
    own = OWN * gap * rates.page[pages] * without
    own += np.maximum(start - edges[-1], 0) * rates.cluster[pages] * (1 - OWN)
    hits = _attribute(own, change, cell, cover * scale.ravel()[cell], prior.ravel())

    since = last_visit[page_of]
    changes = _sum_to(hits.reshape(prior.shape) * scale * weights, row_of, since)
    watched = _sum_to(observers * scale * widths, row_of, since) * (level_of == _TWIN_LEVEL)
    watched /= np.maximum(waited[page_of], 1e-3)
    return np.bincount(page_of, changes).astype(float), np.bincount(page_of, watched).astype(float)


def _attribute(
    own: Floats, change: Indices, cell: Indices, weight: Floats, prior: Floats
) -> Floats:
    """Share the changes out among their possible cells, and return the sum in each cell."""
    expected = prior[cell]
    shared_out, hits = np.zeros(len(cell)), np.zeros(len(prior))
    for _ in range(PASSES):
        hazard = weight * (expected + hits[cell] - shared_out)
        total = own + np.bincount(change, hazard, len(own))
        shared_out = hazard / np.maximum(chance(total), 1e-12)[change]
        hits = np.asarray(np.bincount(cell, shared_out, len(prior)), float)
    return hits


def _evidence(waited: Floats, revisits: Revisits) -> tuple[Floats, Mask]:
    """The gaps to learn from, and which of them ended in a change that some page may have missed.

    Where changes abound, the latest gaps are enough, or those of a sample of the pages.
    """
    gaps = revisits.gaps[:-1]
    changed = (revisits.changed[:-1] > 0) & (waited + np.cumsum(gaps, 0) - gaps <= waited.max())
    totals = np.cumsum(changed.sum(1))
    depth = max(1, int((totals <= _MOST_CHANGES).sum()))
    sampled = np.arange(len(waited)) % (totals[0] // _MOST_CHANGES + 1) == 0
    return gaps[:depth] * sampled, changed[:depth] & sampled


def _edges(waited: Floats) -> Floats:
    """Slots end at visits, so that runs fall on their edges, and the latest are the finest."""
    quantiles = np.linspace(0, 1, min(SLOTS, _MOST_CELLS // len(waited))) ** 1.5 * (len(waited) - 1)
    return np.unique(np.append(np.sort(waited)[quantiles.astype(int)], [0, waited.max() + 1]))


def _memberships(levels: list[Level]) -> tuple[Indices, Indices, Indices, Indices]:
    """The level, page and row of each informative membership, and the level of each row."""
    level_of, page_of = np.nonzero([level.informative for level in levels])
    counts = [len(level.sizes) for level in levels]
    offsets = np.cumsum(counts) - counts
    group_of = (
        np.concatenate([level.group[level.informative] for level in levels]) + offsets[level_of]
    )
    used = np.bincount(group_of, minlength=sum(counts)) > 0
    row_levels = np.repeat(np.arange(len(levels)), counts)[used]
    return level_of, page_of, (np.cumsum(used) - 1)[group_of], row_levels


def _coverage(rows: Indices, begins: Floats, ends: Floats, shape: tuple[int, ...]) -> Floats:
    """How many of each row's intervals cover each slot, counting parts of a slot as such."""
    width = shape[1] + 2
    steps = np.zeros(shape[0] * width)
    for places, sign in ((begins, 1), (ends, -1)):
        whole = places.astype(np.intp)
        cells, part = rows * width + whole, sign * (places - whole)
        np.add.at(steps, cells, sign - part)
        np.add.at(steps, cells + 1, part)
    return np.cumsum(steps).reshape(-1, width)[:, :-2].astype(np.float32).clip(0)


def _spans(begins: Floats, ends: Floats) -> tuple[Indices, Indices, Floats]:
    """Each (interval, slot) that overlap, and the share of the slot that the interval covers."""
    first = begins.astype(np.intp)
    lengths = np.ceil(ends).astype(np.intp) - first
    interval = np.repeat(np.arange(len(first)), lengths)
    slot = np.arange(len(interval)) - (np.cumsum(lengths) - lengths - first)[interval]
    return interval, slot, np.minimum(ends[interval], slot + 1) - np.maximum(begins[interval], slot)


def _sum_to(table: Floats, rows: Indices, places: Floats) -> Floats:
    """The sum of each given row from its start to a place that may lie inside a slot."""
    whole = np.minimum(places.astype(np.intp), table.shape[1] - 1)
    cells = rows * table.shape[1] + whole
    sums = np.cumsum(table, 1).ravel()[cells] - table.ravel()[cells] * (whole + 1 - places)
    return np.asarray(np.maximum(sums, 0))
