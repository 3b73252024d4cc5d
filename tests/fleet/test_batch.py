"""Workers that share one batch run on Redis."""

import signal
from collections import Counter
from contextlib import closing

import pytest

from scrapy_freshness.frontier.fleet import Heartbeat
from scrapy_freshness.stores import open_store, values
from tests.crawling import ShopSpider, wait_for
from tests.crawls.test_logins import Members, StorableMember
from tests.fleet.crews import Crew, Gate, catalogue, is_product, output, repeats, worker_of
from tests.website import Shop, html


class Unstorable(ShopSpider):
    def parse_list(self, response):
        for link in response.css("a.p"):
            yield response.follow(link, lambda response: self.parse_product(response))


class TwoHosts(ShopSpider):
    allowed_domains = ["127.0.0.1", "localhost"]

    async def start(self):
        async for request in super().start():
            yield request
            yield request.replace(url=request.url.replace("127.0.0.1", "localhost"))


def shared_run(crawls, gate, size=4, spider=ShopSpider, **settings):
    """A run in which every worker fetches products."""
    crew = Crew(crawls, gate, spider, **settings)
    return crew, crew.assemble(size, crew.until_all_have_a_product).finish()


def test_four_workers_share_the_first_crawl_and_the_budget(shop, fleet, gate):
    crew, results = shared_run(fleet, gate)
    assert output(results) == catalogue(shop)
    assert all(result.items for result in results)
    assert len(crew.fetched()) == 60
    assert not repeats(crew.fetched("/list/"))

    crew, results = shared_run(fleet, gate, FRESHNESS_BUDGET="50/run", FRESHNESS_FIND_HINTS=False)
    assert output(results) == catalogue(shop)
    revisits = crew.fetched() + crew.fetched("/list/")
    assert len(revisits) == len(set(revisits)) == 50
    assert sum(result.stat("requests/revisited") for result in results) == 50


def test_new_pages_that_only_might_be_a_login_are_fetched_once(shop, fleet, gate):
    shop.lists = [shop.lists[0] + shop.lists[1], shop.lists[2] + shop.lists[3]]
    shop.publish()
    crew, results = shared_run(fleet, gate)
    assert output(results) == catalogue(shop)
    assert sorted(crew.fetched("/list/")) == ["/list/0", "/list/1"]


def test_a_round_that_one_worker_has_room_for_is_shared(site, fleet, gate):
    def beats():
        return {w.id: values.decode(w.info, Heartbeat) for w in store.members().workers}

    def await_beats():
        now = store.members().now
        wait_for(lambda: all(worker.seen > now for worker in store.members().workers))

    shop = Shop(site, products=12, lists=1)
    fleet.settings |= {"FRESHNESS_BUDGET": "100%/run", "FRESHNESS_FIND_HINTS": False}
    fleet.run(ShopSpider)
    crew = Crew(fleet, gate, CONCURRENT_REQUESTS=16).assemble(2, lambda hit: hit.path != "/")
    place = (fleet.settings[f"FRESHNESS_{name}"] for name in ("STORE", "NAMESPACE"))
    with closing(open_store(*place)) as store:
        wait_for(lambda: crew.fetched("/list/") and all(beat.hungry for beat in beats().values()))
        await_beats(), await_beats()  # a worker hears of the others with its own heartbeat
    gate.hold(crew.until_all_have_a_product)
    assert output(crew.finish()) == catalogue(shop)
    assert [bool(crew.fetched(by=worker)) for worker in (0, 1)] == [True, True]


def test_each_change_comes_out_once(shop, fleet, gate):
    fleet.settings |= {"FRESHNESS_EMIT": "changed", "FRESHNESS_BUDGET": "100%/run"}
    assert output(shared_run(fleet, gate)[1]) == catalogue(shop)
    shop.reprice(*range(0, 60, 3))
    crew, results = shared_run(fleet, gate)
    assert output(results) == catalogue(shop, range(0, 60, 3))
    assert len(crew.fetched()) == 60
    assert fleet.run(ShopSpider).items == []


def test_budgets_by_time_and_host_hold_for_the_fleet(shop, fleet, gate):
    fleet.run(TwoHosts)
    fleet.settings |= {"FRESHNESS_BUDGET": "48/day", "FRESHNESS_HOST_BUDGET": "20/day"}
    for days, allowed in (1, 20), (0.25, 5):
        crew = Crew(fleet, gate, TwoHosts).assemble(3, days=days)
        crew.finish()
        hosts = Counter(hit.headers["host"] for hit in crew.hits if hit.path != "/")
        assert len(hosts) == 2
        assert all(allowed - 1 <= count <= allowed for count in hosts.values())


def test_workers_join_and_leave_in_the_middle(shop, fleet, gate):
    fleet.run(ShopSpider)
    shop.reprice(*shop.prices)
    crew = Crew(fleet, gate, FRESHNESS_BUDGET="100%/run").assemble(1, is_product)
    crew.await_product(0)
    crew.add()
    crew.await_product(1)
    crew.workers[0].send(signal.SIGINT)
    wait_for(lambda: "Closing spider" in crew.workers[0].log)
    gate.open()
    assert output(crew.finish()) == catalogue(shop)
    assert not repeats(crew.fetched())


@pytest.mark.parametrize("attempt", range(3))  # it is a race with a heartbeat
def test_an_idle_worker_takes_over_from_a_leader_that_stops(shop, fleet, gate, attempt):
    crew = Crew(fleet, gate, Unstorable).assemble(1, is_product)
    crew.await_product(0)
    wait_for(lambda: len(crew.fetched()) > 1)
    crew.add()
    crew.workers[0].send(signal.SIGINT)
    wait_for(lambda: "Closing spider" in crew.workers[0].log)
    gate.open()
    assert output(crew.finish()) == catalogue(shop)


@pytest.mark.parametrize(("victim", "emit"), [(0, "all"), (0, "changed"), (1, "all")])
def test_the_others_deliver_for_a_killed_worker(shop, fleet, gate, victim, emit):
    fleet.settings |= {"FRESHNESS_EMIT": emit, "FRESHNESS_BUDGET": "1000/run"}
    fleet.run(ShopSpider)
    shop.reprice(*shop.prices)
    crew = Crew(fleet, gate, FRESHNESS_LEASE=3)

    def after_a_few(hit):
        """The others get no product, or they could leave the victim too little of a round."""
        return is_product(hit) and (worker_of(hit) != victim or len(crew.fetched(by=victim)) > 4)

    crew.assemble(3, after_a_few)
    wait_for(lambda: len(crew.fetched(by=victim)) > 5)
    crew.workers[victim].send(signal.SIGKILL)
    gate.open()
    assert output(crew.finish(killed=[victim])) == catalogue(shop)


def test_requests_that_cannot_be_stored(shop, fleet, gate):
    fleet.settings["FRESHNESS_FIND_HINTS"] = False  # the search would come out of the budget
    assert output(Crew(fleet, gate, Unstorable).assemble(3).finish()) == catalogue(shop)
    crew = Crew(fleet, gate, Unstorable, FRESHNESS_BUDGET="30/run").assemble(3)
    assert output(crew.finish()) == catalogue(shop)
    assert 29 <= len(crew.fetched() + crew.fetched("/list/")) <= 30
    shop.reprice(*shop.prices)
    crew = Crew(fleet, gate, Unstorable, FRESHNESS_BUDGET="1000/run").assemble(3)
    assert output(crew.finish()) == catalogue(shop)
    assert not repeats(crew.fetched())


def test_workers_that_each_have_their_own_agent_replay_each_others_pages(shop, fleet, gate):
    for _ in range(2):
        crew = Crew(fleet, gate, FRESHNESS_BUDGET="10/run")
        fleet.advance()
        gate.hold(lambda hit: True)
        for agent in "one", "other":
            crew.add(USER_AGENT=agent)
        gate.open()
        assert output(crew.finish()) == catalogue(shop)
    assert len(crew.fetched()) <= 10


def test_every_worker_logs_in(site, shop, fleet):
    members = {worker: Members(site) for worker in range(3)}
    site.guard = lambda hit: members[worker_of(hit)](hit)
    gate = Gate(site)
    for _ in range(2):
        crew, results = shared_run(fleet, gate, 3, StorableMember, FRESHNESS_BUDGET="100%/run")
        assert output(results) == catalogue(shop)
        assert not repeats(crew.fetched())
        shop.reprice(*shop.prices)
    assert [member.sessions for member in members.values()] == [2, 2, 2]


def test_a_slow_page_keeps_its_lease(site, shop, fleet, gate):
    site.pages["/list/0"] = html('<p>In stock:</p><a class="p" href="/p/0">One</a>')
    crew = Crew(fleet, gate, FRESHNESS_LEASE=2, LOGSTATS_INTERVAL=1)
    crew.assemble(2, lambda hit: hit.path == "/p/0")
    wait_for(lambda: crew.fetched("/p/0"))
    lines = crew.workers[0].log.count("Crawled")
    wait_for(lambda: crew.workers[0].log.count("Crawled") > lines + 3)
    gate.open()
    assert not repeats(output(crew.finish()))
    assert crew.fetched("/p/0") == ["/p/0"]


def test_another_version_of_the_spider_waits_for_its_turn(shop, fleet, gate):
    first = Crew(fleet, gate).assemble(1, is_product)
    second = fleet.start(Unstorable)
    wait_for(lambda: "Waiting for another job" in second.log)
    gate.open()
    assert output(first.finish()) == output([second.wait()]) == catalogue(shop)
