"""PageRank, BM25 and traffic, beside networkx and plain restatements of the formulas."""

import math

import networkx
import numpy as np
import pytest

from scrapy_freshness.importance import search
from scrapy_freshness.importance.expectation import expected_impacts, search_prospects
from scrapy_freshness.importance.links import pagerank
from scrapy_freshness.importance.search import QueryLog, Rankings, TermCounts
from scrapy_freshness.importance.terms import page_terms, query_terms
from scrapy_freshness.importance.traffic import traffic_weights


@pytest.mark.parametrize(("pages", "density"), [(1, 0), (2, 1), (40, 0), (60, 0.02), (200, 0.05)])
def test_pagerank_agrees_with_networkx(pages, density):
    links = np.random.default_rng(pages).random((pages, pages)) < density
    ranks = pagerank(links.sum(axis=1), np.nonzero(links)[1].astype(np.int32))
    theirs = networkx.pagerank(networkx.DiGraph(links), tol=1e-13, max_iter=1000)
    assert np.abs(ranks - [theirs[page] for page in range(pages)]).sum() < 1e-6


def test_the_first_three_result_pages_weigh_far_more_than_the_rest():
    positions = np.array([1, 10, 30, 30.5, 80])
    first, tenth, last, *beyond = traffic_weights(np.full(5, 10), np.full(5, 500), positions)
    assert first > tenth > last > 20 * max(beyond) > 0


@pytest.mark.parametrize(
    ("query", "text", "other"),
    [
        ("Red SHOES", "Shoes, red.", "redshoes"),
        ("天气", "今天北京的天气很好", "今天的空气很好"),
        ("茶", "我喜欢喝绿茶。", "我喜欢喝咖啡。"),
        ("iphone手机", "新款ｉＰｈｏｎｅ手机上市", "新款手表上市"),
        ("東京タワー", "夜の東京タワーへ", "京都の夜"),
        ("서울", "서울에서 만나요", "부산에서 만나요"),
        ("किताब", "यह किताब।", "यह कुतुब।"),
        ("cafe\u0301", "Café noir", "cafeteria"),
    ],
)
def test_queries_find_their_text_in_any_script(query, text, other):
    terms = query_terms(query)
    assert terms
    assert terms <= page_terms(text)[0].keys()
    assert not terms & page_terms(other)[0].keys()


def ranked(log, texts):
    versions = [TermCounts.load(log.count(text).dump()) for text in texts]
    return Rankings.build(log, lambda: [dict(enumerate(versions, 1))])


def test_rankings_are_those_of_bm25(monkeypatch):
    monkeypatch.setattr(search, "_SCORES_AT_ONCE", 20)
    rng = np.random.default_rng(1)
    pages = [[f"w{n}" for n in rng.zipf(1.3, rng.integers(5, 80))] for _ in range(90)]
    queries = {"w1": 9, "w2 w7": 5, "w30 absent": 2}
    rankings = ranked(QueryLog.build(queries, 1), [" ".join(page) for page in pages])

    def bm25(word, page):
        holders, count = sum(word in other for other in pages), page.count(word)
        length = len(page) * len(pages) / sum(map(len, pages))
        idf = math.log(1 + (len(pages) - holders + 0.5) / (holders + 0.5))
        return idf * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * length))

    for query, keys, scores in zip(queries, rankings.pages, rankings.scores, strict=True):
        expected = np.array([sum(bm25(word, page) for word in query.split()) for page in pages])
        assert scores == pytest.approx(np.sort(expected)[::-1][:31], rel=1e-5)
        assert expected[keys[scores > 0] - 1] == pytest.approx(scores[scores > 0], rel=1e-5)


def tea(count):
    return "tea " * count + "leaf " * (50 - count)


@pytest.mark.parametrize(
    ("old", "new", "shift"),
    [
        (40, 0, 1),  # from first place to none
        (40, 45, 0),  # it does not overtake its own stored version
        (38, 45, 1 - 1 / 2),  # from third place to first
        (11, 0, 1 / math.log2(31)),  # from the last place that users see
        (10, 0, 0),
        (2, 9, 0),
    ],
)
def test_impact_is_the_shift_in_attention_times_the_share_of_searches(old, new, shift):
    log = QueryLog.build({"tea": 1, "coffee": 3}, 1)
    rankings = ranked(log, [tea(count) for count in range(1, 41)])
    impact = rankings.impact(log, old, log.count(tea(old)), log.count(tea(new)))
    assert impact == pytest.approx(shift / 4)


def test_a_term_that_joins_the_log_is_no_change_of_the_page():
    first = QueryLog.build({"tea": 1}, 1)
    second = QueryLog.build({"tea": 1, "leaf": 1}, 2, first)
    old, rankings = first.count(tea(5)), ranked(second, [tea(5)])
    assert not second.covers(old)
    assert QueryLog.build({"TEA": 7}, 3, second).covers(old)
    assert rankings.impact(second, 1, old, second.count(tea(5))) == 0
    assert rankings.impact(second, 1, old, second.count(tea(0))) == pytest.approx(0.5)


def test_the_log_keeps_its_most_frequent_queries_and_counts_only_their_terms(monkeypatch):
    monkeypatch.setattr(search, "MOST_QUERIES", 2)
    log = QueryLog.build({"red tea": 2, "Tea, red": 3, "milk": 4, "sugar": 1, "?!": 50}, 1)
    assert log.shares.tolist() == [0.5, 0.4]
    counted = log.count("tea with milk and sugar, tea")
    assert (counted.length, sorted(counted.counts["count"])) == (6, [1, 2])


def test_a_page_without_a_history_takes_its_clusters_impact():
    means = np.array([*[9] * 20, -1, *[1] * 20, -1, -1], np.float32)
    clusters = np.array([7] * 21 + [8] * 21 + [9])
    expected = expected_impacts(means, np.full(43, 8), clusters)
    assert expected[[20, 41, 42]] == pytest.approx([9 / 5, 1 / 5, 1], abs=0.05)
    assert expected[[0, 21]] == pytest.approx([9 / 5, 1 / 5], abs=0.01)


def test_before_any_change_pages_weigh_by_their_exposure():
    means, zeros = np.full(3, -1, np.float32), np.zeros(3, np.uint32)
    prospects = search_prospects(np.array([0.3, np.nan, 0]), np.ones(3))
    seen, unknown, unseen = expected_impacts(means, zeros, zeros, prospects)
    assert seen > unknown == 1 > unseen > 0
