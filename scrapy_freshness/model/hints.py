"""How sitemaps, feeds and list pages move the forecast, each as far as it has earned."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from scrapy_freshness.model.arrays import Addresses, Floats, Indices, Mask, Records, find, parts
from scrapy_freshness.model.beliefs import Beliefs
from scrapy_freshness.model.hint_table import HintTable, listed
from scrapy_freshness.model.listing import Kind, Listing, by_site
from scrapy_freshness.model.reliability import Reliability, SourceReliability, strength
from scrapy_freshness.model.state import Saved, Saving

_SAME_FETCH = 30  # seconds by which a page's visit and its listing may differ
_BELOW_FOLLOWING = 0.25  # the most that reading a list is worth, as a share of following a hint


class Hints:
    """The hints of one kind. Its columns follow those of the beliefs, or are empty."""

    def __init__(self, kind: Kind, saved: Saved) -> None:
        self.kind = kind
        self._table, self._reliability = HintTable(kind, saved), Reliability(kind, saved)
        self._sites: Indices = np.zeros(0, np.int32)  # of each source, in the reliability records
        self._stability: Floats = np.zeros(0)  # of each source
        self.clear()

    def clear(self, pages: int = 0) -> None:
        """Reset the columns, to so many pages that no source lists."""
        self._home = np.full(pages, -1, np.int32)
        # Of the time since each page's last visit, the share in which its source was silent.
        self._silent = np.zeros(pages, np.float16)
        self._news = np.zeros(pages, np.float16)
        vars(self).pop("_by_home", None)

    def __bool__(self) -> bool:
        """Whether any source of this kind has been read."""
        return len(self._home) > 0

    def save(self, known: Addresses, oldest: float) -> Saving:
        return {**self._table.save(known, oldest), **self._reliability.save()}

    def take(self, listings: Sequence[Listing], beliefs: Beliefs, now: float) -> None:
        """Take in those of the listings that are of this kind. Call `follow` after the last."""
        self._table.forget_future(now)
        self._table.apply_hints(self._own(listings), beliefs.addresses, beliefs.visited)

    def hear(
        self, listings: Sequence[Listing], places: Indices, beliefs: Beliefs, now: float
    ) -> None:
        """Add what listings say to the columns of the pages at `places`, and leave the table alone.

        That costs no more than those pages do. The listings must still be given to `take`.
        """
        if not (listings := self._own(listings)):
            return
        few = beliefs.excerpt(places)
        saved, sites = self._table.excerpt(few.addresses, listings)
        some = Hints(self.kind, {**saved, **self._reliability.excerpt(sites)})
        some.take(listings, few, now)
        some.follow(few, None)
        self._add(places, some, len(beliefs.order))

    def unchanged(self, listings: Sequence[Listing]) -> Indices:
        """The pages of the sources which, by these listings, are as they were."""
        homes = self._table.homes([one for one in self._own(listings) if one.holds])
        if not len(homes):
            return homes
        pages, ends = self._by_home
        return np.concatenate([pages[ends[home] : ends[home + 1]] for home in homes.tolist()])

    def follow(self, beliefs: Beliefs, histories: Records | None) -> None:
        """Work out what has been said of each page since its last visit."""
        table = self._table
        if not len(table.rows):
            return
        if histories is not None:
            self._extend_unchanged_listings(beliefs, histories)
        self._sites = self._reliability.index(table.sources["site"])
        self._stability = table.stability()
        self.clear(len(beliefs.addresses))
        for part in parts(len(beliefs.addresses)):
            places, found = find(table.addresses, beliefs.addresses[part])
            pages, rows = np.flatnonzero(found) + part.start, table.rows[places[found]]
            visited = beliefs.visited[pages]
            hinted = rows["announced"] > visited
            until = np.minimum(table.sources["confirmed"][rows["home"]], rows["until"])
            silence = np.maximum(until - np.maximum(rows["since"], visited), 0)
            silence *= ~hinted & (self.kind != "unlinked")
            said = listed(rows) | hinted | (silence > 0)
            self._home[pages] = np.where(said, rows["home"].astype(int), -1)
            self._silent[pages] = np.clip(silence / np.maximum(beliefs.now - visited, 1e-3), 0, 1)
            self._news[pages] = hinted * rows["news"]

    def factor(self, pages: Indices | slice) -> Floats:
        """The factor by which their sources' silence scales these pages' expected changes."""
        miss = self._reliability.miss()[self._sites[self._home[pages]]]
        return np.asarray(1 - self._silent[pages] * (1 - miss))

    def announced(self, pages: Indices) -> Floats:
        """The share of these pages' changes that come with a hint worth following."""
        shares = self._trust()[self._sites] * self._stability * (self.kind != "unlinked")
        return np.asarray(np.append(shares, 0).astype(np.float32)[self._home[pages]])

    def extra(self, pages: Indices | slice) -> Floats:
        """The changes that hints add to those expected of these pages."""
        strengths = strength(self._reliability.precision())
        return np.asarray(self._news[pages] * strengths[self._sites[self._home[pages]]])

    def learn(self, pages: Indices, usual: Floats, rest: Floats, changed: Mask) -> None:
        """Update the sources' reliability from which of these pages had changed.

        Without these hints, `usual` plus `rest` changes were expected. Silence scales only `usual`.
        """
        sites = self._sites[self._home[pages]]
        silent, news = self._silent[pages].astype(float), self._news[pages].astype(float)
        quiet, hinted = silent > 0, news > 0
        self._reliability.learn_silence(
            sites[quiet],
            (usual * silent)[quiet],
            (usual * (1 - silent) + rest)[quiet],
            changed[quiet],
        )
        self._reliability.learn_hints(
            sites[hinted], news[hinted], (usual + rest)[hinted], changed[hinted]
        )

    def reveals(self, beliefs: Beliefs, weights: Floats) -> tuple[Indices, Floats]:
        """The pages that give hints, and the weighted changes a second that each would tell of."""
        sources = self._table.sources
        pages, known = find(beliefs.addresses, sources["address"])
        if self.kind == "unlinked" or not known.any():
            return pages[:0], np.zeros(0)

        unread = (beliefs.now - sources["confirmed"]).clip(1e-3).astype(np.float32)
        sums = np.zeros((3, len(sources) + 1))
        for part in parts(len(weights)):
            home, rate, weight = self._home[part], beliefs.rate[part], weights[part]
            # Changes that come faster than the source is read cannot all be caught.
            x = rate * unread[home]
            news = (self._news[part] == 0) * weight * rate / (1 + x * (2 / 3 + x / 2))
            sums += [np.bincount(home + 1, each, len(sources) + 1) for each in (news, weight, rate)]
        caught, all_weights, all_rates = sums[:, 1:]
        # Hints are worth nothing unless they are followed, so reading ranks below following.
        following = all_weights / np.maximum(all_rates, 1e-30)
        caught = np.minimum(caught, _BELOW_FOLLOWING * following / unread**2)
        return pages[known], (caught * self._trust()[self._sites] * self._stability)[known]

    def sources(self) -> list[SourceReliability]:
        """How reliable this kind of hint has been on each site."""
        reliability, sources = self._reliability, self._table.sources
        sites, sizes = reliability.index(sources["site"]), sources["size"] + 1e-3
        count = len(reliability.records)
        noise = np.bincount(sites, sizes * (1 - self._table.stability()), count)
        stability = 1 - noise / np.maximum(np.bincount(sites, sizes, count), 1e-3)
        columns = (
            reliability.records["site"],
            self._trust() * stability,
            reliability.precision() * stability,
            (1 - reliability.miss()) * (self.kind != "unlinked"),
            reliability.records["checks"].astype(int),
        )
        return [
            SourceReliability(self.kind, *row)
            for row in zip(*(c.tolist() for c in columns), strict=True)
        ]

    def about(self, page: int) -> tuple[str | None, SourceReliability] | None:
        """What a source has said of a page since its last visit, if one lists it."""
        if self._home[page] < 0:
            return None
        hint = "changed" if self._news[page] else "unchanged" if self._silent[page] else None
        return hint, self.sources()[self._sites[self._home[page]]]

    def _add(self, places: Indices, some: "Hints", pages: int) -> None:
        """Take over the columns of an excerpt, where they say more. There are so many `pages`."""
        if not len(said := np.flatnonzero(some._home >= 0)):
            return
        if not self:
            self.clear(pages)
        places, sites = places[said], some._table.sources["site"][some._home[said]]
        news = self._news[places] = np.maximum(self._news[places], some._news[said])
        self._silent[places] = np.maximum(self._silent[places], some._silent[said]) * (news == 0)
        # The table may lack their sources, so pages without a home get one that has only a site.
        sites, homes = np.unique(sites[homeless := self._home[places] < 0], return_inverse=True)
        self._home[places[homeless]] = len(self._sites) + homes
        self._sites = np.append(self._sites, self._reliability.index(sites))

    def _own(self, listings: Sequence[Listing]) -> list[Listing]:
        own = [listing for listing in listings if listing.kind == self.kind]
        return by_site(own) if self.kind == "unlinked" else own

    @cached_property
    def _by_home(self) -> tuple[Indices, Indices]:
        """The pages in the order of their sources, and where those of each source begin."""
        ends = np.cumsum(np.bincount(self._home + 1, minlength=len(self._table.sources) + 1))
        return np.argsort(self._home).astype(np.int32), ends

    def _trust(self) -> Floats:
        """Each site's precision times its recall. Lost links have only a precision."""
        precision = self._reliability.precision()
        return precision if self.kind == "unlinked" else precision * (1 - self._reliability.miss())

    def _extend_unchanged_listings(self, beliefs: Beliefs, histories: Records) -> None:
        """Confirm the last listing of each list page that was since found unchanged."""
        sources = self._table.sources
        pages, known = find(beliefs.addresses, sources["address"])
        pages = pages[known]
        visited = beliefs.visited[pages]
        changed_at = visited - histories["quiet"][beliefs.order[pages]] * (1 + 1e-5)
        holds = changed_at <= sources["listed"][known] + _SAME_FETCH
        confirmed = sources["confirmed"]
        confirmed[known] = np.maximum(confirmed[known], np.where(holds, visited, -np.inf))
