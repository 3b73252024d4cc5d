import numpy as np
import pytest

from scrapy_freshness.model import age, allocate, allocate_target, freshness

FIVE = np.arange(1.0, 6)


@pytest.mark.parametrize(
    ("frequencies", "fresh", "old"),
    [
        (FIVE / 3, 0.3167, 0.3730),
        (np.ones(5), 0.3651, 0.2543),
        ([1.1499, 1.3584, 1.3538, 1.1379, 0], 0.3739, np.inf),
        ([0.8349, 0.9679, 1.0335, 1.0706, 1.0931], 0.3618, 0.2503),
    ],
)
def test_the_measures_of_five_pages(frequencies, fresh, old):
    assert freshness(FIVE, frequencies) == pytest.approx(fresh, abs=1e-4)
    assert age(FIVE, frequencies) == pytest.approx(old, abs=1e-4)


def problem(seed):
    rng = np.random.default_rng(seed)
    pages = rng.integers(1, 60)
    scale = 10.0 ** rng.integers(-7, 4)
    rates = scale * rng.lognormal(0, rng.uniform(0, 3), pages) * (rng.random(pages) > 0.1)
    rates[0] = scale
    weights = rng.lognormal(0, 2, pages) if seed % 2 else None
    return rates, scale * pages * rng.lognormal(0, 3), weights


@pytest.mark.parametrize("objective", ["freshness", "age"])
def test_the_optimum_spends_its_budget_and_never_loses(objective):
    def loss(frequencies):
        measure = age if objective == "age" else lambda *plan: 1 - freshness(*plan)
        return measure(rates, frequencies, weights)

    for seed in range(60):
        rates, budget, weights = problem(seed)
        best = allocate(rates, budget, objective, weights)
        assert best.sum() == pytest.approx(budget)
        assert (best >= 0).all()
        nearby = best * np.random.default_rng(seed).lognormal(0, 0.1, len(rates))
        for shares in (np.ones(len(rates)), rates, nearby):
            assert loss(best) <= loss(shares * budget / shares.sum()) * (1 + 1e-6), seed


def test_a_target_is_met_with_the_least_budget():
    for seed in range(30):
        rates, _, weights = problem(seed)
        target = np.random.default_rng(seed).uniform(0.7, 0.999)
        least = allocate_target(rates, target, weights)
        assert freshness(rates, least, weights) >= target - 1e-6
        if least.any():
            fewer = allocate(rates, 0.99 * least.sum(), weights=weights)
            assert freshness(rates, fewer, weights) < target


def test_plans_with_nothing_to_decide():
    assert allocate([], 5).tolist() == []
    assert allocate([1, 2], 0).tolist() == [0, 0]
    assert allocate([0, 0], 4).tolist() == [2, 2]
    assert allocate([1, 1], 3, weights=[0, 1]) == pytest.approx([0, 3])
    assert allocate_target([0, 0], 0.99).tolist() == [0, 0]
    assert (freshness([0], [0]), age([0], [0])) == (1, 0)
    assert (freshness([], []), age([], [])) == (1, 0)
