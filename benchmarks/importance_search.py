"""A local search index's loss in nDCG@30, with a query log and with change history alone.

    python benchmarks/importance_search.py /usr/share/doc/python3/html

The pages are sections of Sphinx documentation, such as Debian's python3-doc. Each is edited at a
random rate and by a typical amount of its own, with no regard to the queries. A result's gain is
its BM25 score in the live collection, worked out here apart from the add-on's own ranking.
"""

import argparse
import re
from collections import Counter, defaultdict
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from lxml import html
from scipy import sparse

from scrapy_freshness.config import Config
from scrapy_freshness.importance.index import SearchIndex
from scrapy_freshness.simulation.driver import Answer, Driver, PageRequest, revisits
from scrapy_freshness.units import DAY, parse_budget

FRONT = "https://docs.invalid/"
START = 1_800_000_000
DEPTH = 30
WORD = re.compile(r"\w+")


def read_sections(folder):
    """URL -> the title and the paragraphs, of each section that has three or more."""
    sections = {}
    for path in sorted(folder.rglob("*.html")):
        for number, section in enumerate(html.parse(path).iter("section")):
            blocks = section.xpath("h1|h2|h3|h4|h5|p|dl/dd/p|ul/li/p")
            if len(blocks) > 3:
                url = f"{FRONT}{path.relative_to(folder).with_suffix('')}/{number}"
                sections[url] = [" ".join(block.text_content().split()) for block in blocks[:40]]
    return sections


def draw_queries(pages, count, rng):
    """One to three words of a section's title, with Zipf counts."""
    queries = {}
    for page in rng.permutation(len(pages) * 5) % len(pages):
        words = sorted(set(re.findall(r"\b[a-z]{3,}\b", pages[page][0].lower())))
        chosen = rng.permutation(words)[: rng.integers(1, 4)]
        if len(chosen) and len(queries) < count:
            queries.setdefault(" ".join(sorted(chosen)), 1e6 / (1 + len(queries)))
    return queries


def draw_history(pages, pools, sizes, days, rng):
    """The text of every page on each day. A typical page changes once a month."""
    rates = rng.lognormal(np.log(1 / 30), 1, len(pages))
    pages = [list(page) for page in pages]
    history = [["\n".join(page) for page in pages]]
    for _ in range(days - 1):
        history.append(history[-1].copy())
        for number in np.flatnonzero(rng.random(len(pages)) < -np.expm1(-rates)):
            page, pool = pages[number], pools[number]
            # A change that touches no whole paragraph corrects a word.
            for kind in rng.integers(1, 4, rng.poisson(sizes[number])).tolist() or [0]:
                edit(page, kind, pool[rng.integers(len(pool))], rng)
            history[-1][number] = "\n".join(page)
    return history


def edit(page, kind, other, rng):
    """Change a word, or replace, add or remove a paragraph."""
    place = rng.integers(1, len(page))
    if kind == 0:
        words = page[place].split(" ")
        words[rng.integers(len(words))] = rng.choice(other.split(" "))
        page[place] = " ".join(words)
    elif kind == 1:
        page[place] = other
    elif kind == 2 or len(page) <= 3:
        page.insert(place, other)
    else:
        del page[place]


class Engine:
    def __init__(self, queries):
        words = sorted({word for query in queries for word in query.split()})
        self._columns = {word: column for column, word in enumerate(words)}
        self._queries = sparse.csr_array(np.array([self._count(query)[0] for query in queries]))
        self._shares = np.array(list(queries.values())) / sum(queries.values())
        self._counted = {}

    def scores(self, texts):
        """BM25, with a row for each query and a column for each text."""
        for text in set(texts) - self._counted.keys():
            self._counted[text] = self._count(text)
        counts, lengths = map(np.array, zip(*map(self._counted.get, texts), strict=True))
        counts = sparse.coo_array(counts)
        holders = np.bincount(counts.col, minlength=counts.shape[1])
        idf = np.log1p((len(texts) - holders + 0.5) / (holders + 0.5))
        damping = 1.2 * (0.25 + 0.75 * lengths / lengths.mean())
        weights = idf[counts.col] * counts.data * 2.2 / (counts.data + damping[counts.row])
        by_term = sparse.csr_array((weights, (counts.col, counts.row)), counts.shape[::-1])
        return (self._queries @ by_term).toarray()

    def loss(self, local, live):
        """1 - nDCG of the results from the `local` texts, over all searches."""
        gains = self.scores(live)
        found, ideal = dcg(self.scores(local), gains), dcg(gains, gains)
        return self._shares @ np.divide(ideal - found, ideal, out=0 * ideal, where=ideal > 0)

    def _count(self, text):
        words, row = WORD.findall(text.lower()), np.zeros(len(self._columns), np.int16)
        for word, count in Counter(words).items():
            if word in self._columns:
                row[self._columns[word]] = count
        return row, len(words)


def dcg(scores, gains):
    top = np.argpartition(-scores, DEPTH)[:, :DEPTH]
    queries = np.arange(len(scores))[:, None]
    top = top[queries, np.argsort(-scores[queries, top])]
    found = gains[queries, top] * (scores[queries, top] > 0)
    return found @ (1 / np.log2(2 + np.arange(DEPTH)))


def replay(urls, history, config, queries=None):
    """The local texts after each day's run, and the revisits in all."""
    live, local, copies, spent = {}, {}, [], 0
    links = [PageRequest(url, kind="page") for url in urls]

    def site(url):
        if url == FRONT:
            return Answer(b"Contents", links=links)
        local[url] = live[url]
        return Answer(live[url].encode(), "text/plain; charset=utf-8", item={"text": live[url]})

    with closing(Driver(site, config)) as driver:
        if queries:
            SearchIndex(driver.store).import_log(queries)
        for day, texts in enumerate(history):
            live.update(zip(urls, texts, strict=True))
            visits = driver.run(START + day * DAY, [PageRequest(FRONT)])
            spent += len(revisits(visits))
            copies.append([local[url] for url in urls])
    return copies, spent


def mean_loss(engine, copies, history):
    """Over every fourth day, once a third of the days has passed."""
    days = range(len(history) // 3, len(history), 4)
    return np.mean([engine.loss(copies[day], history[day]) for day in days])


def draw_collection(sections, options, seed):
    sampling, editing, asking = np.random.default_rng(seed).spawn(3)
    urls = sampling.permutation(list(sections))[: options.pages].tolist()
    pages = [sections[url] for url in urls]
    queries = draw_queries(pages, max(options.queries), asking)
    topics = defaultdict(list)
    for url, section in sections.items():
        topics[None if options.off_topic else url.rpartition("/")[0]] += section[1:]
    pools = [topics[None if options.off_topic else url.rpartition("/")[0]] for url in urls]
    sizes = editing.lognormal(np.log(0.5), options.size_spread, len(urls)).clip(max=10)
    return urls, draw_history(pages, pools, sizes, options.days, editing), queries


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pages", type=int, default=3000)
    parser.add_argument("--queries", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--days", type=int, default=120)
    parser.add_argument("--budget", type=parse_budget, default="5%/run")
    parser.add_argument(
        "--off-topic", action="store_true", help="take new text from any file, not the page's own"
    )
    parser.add_argument(
        "--size-spread", type=float, default=1.5, help="sigma of the pages' log mean edit sizes"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    config = Config(budget=options.budget)
    sections, ratios = read_sections(options.folder), defaultdict(list)
    print("Seed  Pages  Queries  Revisits  History alone  With the log  Ratio")
    for seed in options.seeds:
        urls, history, all_queries = draw_collection(sections, options, seed)
        plain, plain_revisits = replay(urls, history, config)
        for count in options.queries:
            queries = dict(islice(all_queries.items(), count))
            engine, (weighted, spent) = Engine(queries), replay(urls, history, config, queries)
            before, after = (mean_loss(engine, copies, history) for copies in (plain, weighted))
            ratios[count].append(after / before)
            print(
                f"{seed:>4}  {len(urls):>5}  {len(queries):>7}  {spent / plain_revisits:>8.3f}  "
                f"{before:>13.5f}  {after:>12.5f}  {after / before:.3f}",
                flush=True,
            )
    for count, of_seeds in ratios.items():
        print(f"Geometric mean with {count} queries: {geometric_mean(of_seeds):.3f}")


if __name__ == "__main__":
    main()
