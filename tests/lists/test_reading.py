"""Readings of a list that is a Python list: whatever happens to it, the stored one follows."""

import json
import random
import zlib
from dataclasses import replace

import pytest

from scrapy_freshness.config import Config
from scrapy_freshness.detection import Document
from scrapy_freshness.lists import choice, rows
from scrapy_freshness.lists.alignment import NEW, UnalignableError, align
from scrapy_freshness.lists.reading import ListReading, Output
from scrapy_freshness.lists.state import ListState, PageRows
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.units import DAY

LOCATOR = rows.Locator(())


class World:
    """A site's list, and the pages that are stored of it. `reads` gives a row's item."""

    def __init__(self, count=600, size=10, reads=lambda row: (row["id"], row["price"]), **settings):
        self.ids, self.prices, self.size, self.reads = list(range(count)), {}, size, reads
        self.config, self.now, self.state = replace(Config(), **settings), 0.0, ListState()
        self.last_id, self.extra = count, lambda rank: {}
        self.bodies = [self.body(page) for page in range(self.pages)]
        self.stored = [PageRows(LOCATOR, self.rows(body), zlib.crc32(body)) for body in self.bodies]

    @property
    def pages(self):
        return -(-len(self.ids) // self.size)

    def body(self, page):
        ranked = list(enumerate(self.ids))[page * self.size : (page + 1) * self.size]
        found = [
            {"id": n, "name": f"Row {n}", "price": self.prices.get(n, 1), **self.extra(rank)}
            for rank, n in ranked
        ]
        return json.dumps(found).encode()

    def rows(self, body):
        found = rows.read(Document("", body, "application/json"), LOCATOR)
        return [rows.ListRow(row.marks, row.span, self.now) for row in found]

    def items(self, *bodies):
        return [self.reads(row) for body in bodies for row in json.loads(body)]

    def add(self, at):
        self.last_id += 1
        self.ids.insert(at, self.last_id)

    @property
    def wrong(self):
        right = self.items(*map(self.body, range(self.pages)))
        return len({*right} ^ {*self.items(*self.bodies)})

    def run(self, allowance=float("inf")):
        """Read the list as a spider that follows next links would. Returns the downloads."""
        self.now += DAY
        self.state.begin_reading(1)
        reading, old = ListReading(self.stored, self.state, self.config, self.now), self.bodies
        picks, downloads = reading.begin(allowance, 0, has_items=True), set()
        kept, self.bodies, self.stored = self.stored, [], []
        for page in range(self.pages):
            # The first page goes through its callback before any other is looked at.
            while page and (picks := picks or reading.next_pages()):
                for ahead in picks.keys() - downloads:
                    reading.see(ahead, self.rows(self.body(ahead)), is_ahead=True)
                downloads, picks = downloads | {*picks}, {}
            answer = reading.answer(page) if page else FetchReason.ENTRY
            if answer is FetchReason.REPLAY:
                body, found = old[page], kept[page].rows
            elif isinstance(answer, FetchReason):
                downloads.add(page)
                reading.see(page, self.rows(body := self.body(page)))
                known = self.items(*(old[each] for each in reading.sources(page)))
                unknown = sum(each not in known for each in self.items(body))
                found = reading.learn(page, Output(len(self.items(body)), unknown, {}, True))
            else:
                body, found, _ = reading.rebuild(page, answer, old.__getitem__)
            self.bodies.append(body)
            self.stored.append(PageRows(LOCATOR, found, zlib.crc32(body)))
        reading.end()
        return len(downloads)


def settled(**options):
    world = World(**options)
    for _ in range(3):
        world.add(0)
        world.run()
    return world


def disturb(world, draw):
    kind, at = draw.choice(["add", "delete", "move", "front"]), draw.randrange(len(world.ids))
    if kind == "add":
        world.add(at)
    elif kind == "delete":
        del world.ids[at]
    else:
        world.ids.insert(draw.randrange(len(world.ids)) * (kind == "move"), world.ids.pop(at))


@pytest.mark.parametrize("seed", range(12))
def test_the_stored_list_converges_on_the_sites(seed):
    draw = random.Random(seed)
    world = World(draw.randrange(100, 300), draw.choice([5, 10]), max_interval=5 * DAY)
    for _ in range(6):
        for _ in range(draw.choice([0, 1, 3, 20])):
            disturb(world, draw)
        world.run()
    for _ in range(7):
        world.run()
    assert world.items(*world.bodies) == world.items(*map(world.body, range(world.pages)))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["add", "delete"])
def test_rows_that_only_come_or_only_go_are_all_found_at_once(kind, seed):
    draw, world = random.Random(seed), settled(count=300)
    for _ in range(draw.choice([1, 2, 5, 40])):
        at = draw.randrange(len(world.ids))
        world.add(at) if kind == "add" else world.ids.pop(at)
    world.run()
    assert world.bodies == list(map(world.body, range(world.pages)))


def test_a_new_row_costs_the_ends_and_the_sample_and_a_lost_one_a_bisection():
    world = settled()
    world.add(0)
    assert (world.run(), world.wrong) == (6, 0)
    del world.ids[333]
    assert (world.run() <= 6 + 4, world.wrong) == (True, 0)


def test_rows_that_move_to_the_front_need_no_search():
    world = settled()
    for at in range(20, 600, 70):
        world.prices[world.ids[at]] = 2
        world.ids.insert(0, world.ids.pop(at))
    assert (world.run() <= 7, world.wrong) == (True, 0)


@pytest.mark.parametrize("hit", [slice(0, 60), slice(200, 350), slice(0, 600, 4)])
def test_a_sale_is_followed_to_its_edges(hit):
    world = settled()
    world.prices = dict.fromkeys(world.ids[hit], 2)
    world.run()
    assert world.wrong / 2 <= 0.01 * len(world.ids)  # as the target allows
    assert [world.run() for _ in range(3)][-1] <= 12


def test_fields_that_the_spider_does_not_read_cost_nothing():
    world = settled()
    world.extra = lambda rank: {"views": rank * world.now, "odd": rank % 2}
    world.add(0)
    assert (world.run(), world.wrong) == (6, 0)


def test_a_list_whose_ranks_are_read_is_not_rebuilt():
    world = World(reads=lambda row: (row["id"], row.get("rank")))
    world.extra = lambda rank: {"rank": rank}
    for at in (0, 599, 305, 9):
        world.add(at)
        world.run()
        assert (world.wrong, world.state.rebuilt) == (0, 0)


def test_shifted_pages_are_downloaded_if_rebuilding_is_off():
    world = settled(rebuild_lists=False)
    assert world.run() == 6
    world.add(300)
    assert (world.run() >= 31, world.wrong, world.state.rebuilt) == (True, 0, 0)


def test_a_shuffled_or_repaged_list_is_downloaded_whole():
    world, draw = settled(), random.Random(1)
    world.ids.sort(key=lambda n: n + draw.gauss(0, 10))
    assert (world.run(), world.state.why_whole) == (world.pages, "its rows are shuffled")
    world.size = 9
    assert (world.run() >= world.pages, world.wrong) == (True, 0)


def test_a_few_changes_that_the_sample_happens_on_do_not_cost_the_whole_list():
    def with_changes(pages):
        world = World(1500, 25)
        for _ in range(3):
            world.run()
        world.prices = {page * 25 + at: 2 for page in pages for at in range(4)}
        return world.run(), world.wrong / 2

    # One of these pages is in the sample.
    alone = [with_changes([page]) for page in range(1, 16)]
    assert 6 < max(downloads for downloads, _ in alone) <= 30
    downloads, stale = with_changes(range(60))
    assert downloads >= 56
    assert stale <= 15


@pytest.mark.parametrize("share", [0.002, 0.02])
def test_the_target_is_met_and_no_more_is_claimed(share):
    world, draw, stale, claimed = World(1500, 25), random.Random(2), 0, 0
    for _ in range(20):
        for n in (n for n in world.ids if draw.random() < share):
            world.prices[n] = world.prices.get(n, 1) + 1
        world.run()
        stale, claimed = stale + world.wrong / 2 / 1500 / 20, claimed + world.state.fresh / 20
    assert stale <= 0.012
    assert claimed <= 1 - stale + 0.002


def test_an_allowance_bounds_the_picks_but_not_what_keeps_a_list_consistent():
    world = settled(target=1.0)
    assert world.run(allowance=9) == 9
    del world.ids[333]
    assert (world.run(allowance=2) > 2, world.wrong) == (True, 0)


def test_a_gap_is_filled_only_between_rows_that_have_kept_their_order():
    assert align(2, 8, {0: [NEW, 0], 3: [5, 6]}).pages == {1: [1, 2], 2: [3, 4]}
    assert align(2, 8, {0: [0, NEW], 3: [5, 6]}).wanted == [1]
    assert align(2, 8, {0: [NEW, 0]}).wanted == [3]
    with pytest.raises(UnalignableError):
        align(2, 8, {0: [0, 1], 1: [2], 3: [6, 7]})


@pytest.mark.parametrize("pages", [6, 20, 57, 120, 2000])
def test_a_sample_is_evenly_spaced_and_takes_the_stalest_way(pages):
    stale = [float(page == pages // 2) for page in range(pages)]
    found = sorted(choice.sample(stale))
    assert pages // 2 in found
    assert len(found) == len(set(found)) <= max(pages // 5, 1)
    steps = [b - a for a, b in zip([0, *found], [*found, pages - 1], strict=True)]
    assert max(steps) <= pages / len(found) + 1
