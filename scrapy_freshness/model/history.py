"""A page's fixed-width history: written by whoever fetches it, read in bulk by the planner."""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_freshness.model.traits import GROUPS, Traits, locate

RECENT = 8  # revisits that are kept one by one
FADE = (
    0.95  # what remains of older evidence after each revisit: counted in visits, it fits any pace
)
LINK_FADE = 0.75

HISTORY = np.dtype(
    [
        ("visited", "<f8"),
        ("first_seen", "<f8"),
        ("visits", "<u4"),
        ("changes", "<u4"),
        ("quiet", "<f4"),  # from the visit that saw the last change, or the first, to the last
        ("old_changes", "<f2"),  # faded sums over the revisits before the recent ones
        ("old_changed_time", "<f4"),
        ("old_unchanged_time", "<f4"),
        ("quiet_before", "<f4"),  # the page's age at the first visit, by Last-Modified; or 0
        ("dated", "i1"),  # changes that Last-Modified showed, less twice its mistakes
        ("links", "<f2"),  # new links that a revisit brings, as a moving average
        ("outcomes", "u1"),  # bit k: whether the page changed in gaps[k]
        ("host", "<u4"),
        ("groups", "<u4", (len(GROUPS),)),
        ("gaps", "<f4", (RECENT,)),  # seconds between visits, the latest first
    ]
)
Histories = NDArray[np.void]
_PACKED = struct.Struct(f"<ddIIfefffbeBI{len(GROUPS)}I{RECENT}f")
_NEVER = 0.0  # the time of a visit that cannot be dated, which makes its page overdue
_MOST_LINKS = 1000
_MOST_VISITS = 1 << 31
_MOST_DATED = 8
_MOST_OUTWEIGHED = 4  # times the recent gaps together: a longer one may be a jump of the clock
CLOCK_SLACK = 300.0
"""Seconds by which a stored time may be ahead of the clock, and still be believed."""
_ROUNDING = 1e-4  # of a sum of gaps
_SHORTEST_GAP = 1e-3  # a clock may stand still or step back

TIMES = -1e10, 1e11
"""The earliest and the latest time that is taken for one: the years 1653 and 5138."""
_SPAN = TIMES[1] - TIMES[0]
HISTORY_LIMITS = {
    **dict.fromkeys(["visited", "first_seen"], TIMES),
    **dict.fromkeys(["visits", "changes"], (0, _MOST_VISITS)),
    **dict.fromkeys(["quiet", "quiet_before", "gaps"], (0, _SPAN)),
    **dict.fromkeys(["old_changed_time", "old_unchanged_time"], (0, _SPAN / (1 - FADE))),
    "old_changes": (0, 2 / (1 - FADE)),  # with room for rounding
    "links": (0, _MOST_LINKS),
}
"""The least and the most of a history's numbers. Beyond them, it is damaged."""


class Past(NamedTuple):
    """A history in plain terms. `recent` holds (time, changed) of the last revisits, in order."""

    first_seen: float
    visited: float
    changed_at: float | None
    visits: int
    changes: int
    recent: list[tuple[float, bool]]


def last_changes(histories: Histories) -> NDArray[np.float64]:
    """When each page was last found changed, or zero. Rounding makes none later than it was."""
    quiet = histories["quiet"] * (1 + _ROUNDING)
    return np.where(histories["changes"] > 0, histories["visited"] - quiet, 0)


def begin(traits: Traits, now: float, modified: float | None) -> bytes:
    """The history of a page after its first visit. `modified` is its Last-Modified header."""
    host, groups = locate(traits)
    # A date of 1970 or before is a placeholder.
    before = now - modified if modified is not None and 0 < modified < now else 0
    return _PACKED.pack(now, now, 1, 0, 0, 0, 0, 0, before, 0, 0, 0, host, *groups, *[0] * RECENT)


def observe(
    history: bytes,
    traits: Traits,
    now: float,
    *,
    changed: bool,
    modified: float | None,
    new_links: int,
) -> bytes:
    """The history after a revisit that found `new_links` links to pages not known before."""
    fields = _PACKED.unpack(history)
    if fields[0] > now + CLOCK_SLACK:
        rewind(rewound := np.frombuffer(history, HISTORY).copy(), now)
        fields = _PACKED.unpack(rewound.tobytes())
    counts = min(fields[2] + 1, _MOST_VISITS), min(fields[3] + changed, _MOST_VISITS)
    if fields[1] > min(fields[0], now) + CLOCK_SLACK:
        # First seen after its last visit: one of the clocks was wrong, and no gap is known.
        first_seen = fields[1] if fields[0] == _NEVER else min(fields[1], now)
        return _PACKED.pack(now, first_seen, *counts, *fields[4:])
    visited, first_seen, visits, _, quiet = fields[:5]
    old_changes, changed_time, unchanged_time, before, dated, links, outcomes = fields[5:12]
    *gaps, oldest = fields[-RECENT:]
    gap = max(now - visited, _SHORTEST_GAP)
    oldest_changed = outcomes >> (RECENT - 1)
    oldest = min(oldest, _MOST_OUTWEIGHED * (gap + sum(gaps)))
    if modified is not None:
        # Silence on an unchanged page proves nothing: a date that never moves would pass.
        dated += changed if (modified > visited) == changed else -2
    host, groups = locate(traits)
    return _PACKED.pack(
        max(now, visited),
        first_seen,
        *counts,
        0 if changed else min(quiet + gap, TIMES[1]),
        FADE * old_changes + oldest_changed,
        FADE * changed_time + oldest * oldest_changed,
        FADE * unchanged_time + oldest * (1 - oldest_changed),
        before,
        max(-_MOST_DATED, min(dated, _MOST_DATED)),
        links + (min(new_links, _MOST_LINKS) - links) * max(1 - LINK_FADE, 1 / max(visits, 1)),
        (outcomes << 1 | changed) & 0xFF,
        host,
        *groups,
        gap,
        *gaps,
    )


def rewind(histories: Histories, now: float) -> None:
    """Take back the visits that lie in the future, which a wrong clock has dated."""
    for _ in range(RECENT):
        pages = np.flatnonzero(histories["visited"] > now + CLOCK_SLACK)
        if not len(pages):
            return
        undone = histories[pages]
        last = undone["gaps"][:, 0].astype(float)
        is_known = (last > 0) & (undone["visits"] > 1) & (undone["first_seen"] <= now + CLOCK_SLACK)
        is_known &= undone["visited"] - last >= TIMES[0]
        undone["visited"] = np.where(is_known, undone["visited"] - last, _NEVER)
        undone["quiet"] = np.maximum(undone["quiet"] - last, 0)
        shifted = np.pad(undone["gaps"][:, 1:], ((0, 0), (0, 1)))
        undone["gaps"][is_known] = shifted[is_known]
        undone["outcomes"][is_known] >>= 1
        undone["visits"] -= is_known
        histories[pages] = undone
    histories["visited"][histories["visited"] > now + CLOCK_SLACK] = _NEVER


def spanning(histories: Histories, time: float) -> NDArray[np.uint8]:
    """For each page, the bit of `outcomes` whose gap holds that time, if a recent one does."""
    bits, end = np.zeros(len(histories), np.uint8), histories["visited"]
    for back in range(RECENT):
        gap = histories["gaps"][:, back].astype(float)
        slack = 1e-6 * (histories["visited"] - end + gap)  # gaps are rounded
        bits |= ((end - gap + slack < time) & (time <= end + slack)).astype(np.uint8) << back
        end = end - gap
    return bits


def leave_out(histories: Histories, outcomes: NDArray[np.uint8]) -> None:
    """Alter histories to what they would be without the changes at these bits of `outcomes`."""
    pages = np.flatnonzero(histories["outcomes"] & outcomes)
    altered = histories[pages]
    altered["changes"] -= np.bitwise_count(altered["outcomes"] & outcomes[pages])
    altered["outcomes"] &= ~outcomes[pages]
    since_change = (
        np.cumsum(np.unpackbits(altered["outcomes"][:, None], 1, bitorder="little"), 1) == 0
    )
    altered["quiet"] = np.maximum(altered["quiet"], (altered["gaps"] * since_change).sum(1))
    histories[pages] = altered


def describe(history: bytes) -> Past:
    record = np.frombuffer(history, HISTORY)[0]
    visited, visits, changes = float(record["visited"]), int(record["visits"]), record["changes"]
    recent, time = [], visited
    for back, gap in enumerate(record["gaps"][: max(visits - 1, 0)].tolist()):
        recent.append((time, bool(record["outcomes"] >> back & 1)))
        time = max(time - gap, TIMES[0])
    changed_at = max(visited - float(record["quiet"]), TIMES[0]) if changes else None
    return Past(
        float(record["first_seen"]), visited, changed_at, visits, int(changes), recent[::-1]
    )
