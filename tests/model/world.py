"""Sites whose changes are known, crawled through the model's interface as the frontier would."""

import numpy as np

from scrapy_freshness import model, urls

HOUR, DAY = 3600, 86_400
START = 1.7e9
MOST_ROUNDS = 25


def policy(**changes):
    return model.Policy("freshness", 60, 90 * DAY, 0.99, False)._replace(**changes)


def site(pages, folders=1, host="site.example"):
    return [f"https://{host}/{chr(97 + page % folders)}/{page}" for page in range(pages)]


class World:
    """Pages that change at the given rates a second, and a crawler's copies of them."""

    def __init__(self, page_urls, rates, seed=0, **settings):
        self.rng = np.random.default_rng(seed)
        self.policy, self.state, self.now = policy(**settings), None, START
        self.size = len(page_urls)
        self.rates = np.broadcast_to(rates, self.size).astype(float)
        self.traits = [model.Traits(url, "parse", None) for url in page_urls]
        self.addresses = np.array([urls.address(url) for url in page_urls], np.uint64)
        first = b"".join(model.begin(traits, START, None) for traits in self.traits)
        self.histories = np.frombuffer(first, model.HISTORY).copy()
        self.weights = np.ones(self.size, np.float32)
        self.edited = np.full(self.size, START - DAY)
        self.stale = np.zeros(self.size, bool)
        self.visits = np.zeros(self.size, int)
        self.losses = []  # the stale pages before and after each run

    def wait(self, seconds):
        self.now += seconds
        self.edit(self.rng.random(self.size) < -np.expm1(-self.rates * seconds))

    def edit(self, pages):
        self.stale[pages], self.edited[pages] = True, self.now - 1

    def fetch(self, page, modified=None, new_links=0):
        """Revisit a page. Returns the listings that it gives."""
        history = model.observe(
            self.histories[page].tobytes(),
            self.traits[page],
            self.now,
            changed=bool(self.stale[page]),
            modified=modified,
            new_links=new_links,
        )
        self.histories[page] = np.frombuffer(history, model.HISTORY)[0]
        self.stale[page] = False
        self.visits[page] += 1
        return []

    def forecast(self, listings=()):
        forecast = model.Forecast(self.policy, self.state)
        forecast.update(self.addresses, self.histories, listings, self.now)
        return forecast

    def choose(self, forecast, count, overdue=0, **options):
        return forecast.rank(
            self.histories["visited"] <= self.now - self.policy.min_interval,
            self.weights,
            np.full(self.size, self.policy.max_interval, np.float32),
            count=count,
            overdue=overdue,
            **options,
        ).picks

    def run(self, budget, listings=()):
        """One batch run in a new forecast. Returns the pages that it revisited, in order."""
        forecast, fetched, before = self.forecast(listings), [], self.stale.copy()
        overdue = forecast.begin_run(np.count_nonzero(self.weights), budget)
        for _ in range(MOST_ROUNDS):
            count = None if budget is None else budget - len(fetched)
            plan = self.choose(forecast, count, overdue, sampling=not fetched)
            pages = plan[: forecast.round_size(len(fetched) + len(plan), first=not fetched)]
            if not len(pages):
                break
            waited = self.now - self.histories["visited"][pages]
            overdue -= np.count_nonzero(waited >= self.policy.max_interval)
            heard = [listing for page in pages.tolist() for listing in self.fetch(page)]
            forecast.update(self.addresses, self.histories, heard, self.now)
            fetched += pages.tolist()
        self.state = b"".join(forecast.dump())
        self.losses += [before, self.stale.copy()]
        return fetched

    def round_robin(self, budget):
        before = self.stale.copy()
        for page in np.argsort(self.histories["visited"], kind="stable")[:budget]:
            self.fetch(page)
        self.losses += [before, self.stale.copy()]

    def staleness(self, weights=None):
        """The mean over time, taking changes to fall evenly between runs."""
        return np.average(np.mean(self.losses, axis=0), weights=weights)

    def listing(self, values, kind="sitemap", pages=slice(None), source=1):
        values = np.broadcast_to(values, self.size).astype(float)
        return model.Listing(kind, source, 7, self.now, self.addresses[pages], values[pages])


class Shop(World):
    """Products, then the list pages that show their prices. New stock shifts the pagination."""

    def __init__(self, rates, per_list, hidden=0.0, shift=0, **settings):
        self.products, self.per_list, self.hidden, self.shift = len(rates), per_list, hidden, shift
        lists = [f"https://site.example/list?page={n}" for n in range(len(rates) // per_list)]
        super().__init__(site(len(rates)) + lists, [*rates, *[0] * len(lists)], **settings)
        self.prices, self.shelf = np.zeros(self.size), np.arange(self.products)
        self.weights[self.products :] = 0.1
        cards = list(map(self.cards, range(self.products, self.size)))
        self.state = b"".join(self.forecast(cards).dump())

    def shown(self):
        return (self.prices[self.shelf] * self.size + self.shelf).reshape(-1, self.per_list)

    def wait(self, seconds):
        before = self.shown()
        super().wait(seconds)
        self.prices += (self.edited == self.now - 1) & (self.rng.random(self.size) >= self.hidden)
        self.shelf = np.roll(self.shelf, self.shift)
        self.stale[self.products :] |= (self.shown() != before).any(axis=1)

    def cards(self, page):
        members = self.shelf.reshape(-1, self.per_list)[page - self.products]
        return self.listing(self.prices, "cards", members, int(self.addresses[page]))

    def fetch(self, page):
        listings = [self.cards(page)] if page >= self.products and self.stale[page] else []
        super().fetch(page)
        return listings
