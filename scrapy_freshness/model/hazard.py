"""How much each effect and each kind of burst counts here, learned from the revisits' outcomes.

A page's expected changes since its last visit are

    baseline * exp(weights . effects) + exp(weights) . bursts

and the weights have a Gaussian posterior, updated by Gauss-Newton steps as outcomes come in.
"""

from typing import NamedTuple

import numpy as np

from scrapy_freshness.model.arrays import Floats, Indices, Mask, chance, product
from scrapy_freshness.model.effects import EFFECTS
from scrapy_freshness.model.groups import LEVELS
from scrapy_freshness.model.state import Saved, restore

MEMORY = 20_000  # revisits after which an outcome counts for 1/e
TEMPER = 0.5  # outcomes come in bursts, so each says less than an independent one would
_SOUND_RATES = 20  # changes
_LONGEST_STEP = 0.5
_BURST_PRIOR = (-0.2, 0.5)  # the mean and deviation of each such weight


class Inputs(NamedTuple):
    """One column for each page."""

    baseline: Floats
    effects: Floats
    bursts: Floats

    def take(self, pages: Indices | Mask) -> "Inputs":
        return Inputs(self.baseline[pages], self.effects[:, pages], self.bursts[:, pages])


class Hazard:
    def __init__(self, saved: Saved) -> None:
        priors = [effect[1:] for effect in EFFECTS.values()] + [_BURST_PRIOR] * len(LEVELS)
        self._means, deviations = np.array(priors).T
        self._prior = np.diag(deviations**-2.0)
        self.weights = restore(saved, "weights", self._means)
        self._information = restore(saved, "information", np.zeros_like(self._prior))
        if not np.isfinite(self.weights).all():  # no outcome could ever move them again
            self.weights, self._information = self._means.copy(), np.zeros_like(self._prior)

    def save(self) -> Saved:
        return {"weights": self.weights.data, "information": self._information.data}

    def parts(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """Each page's own expected changes, and those from each kind of burst."""
        effects, bursts = np.split(self.weights.astype(np.float32), [len(inputs.effects)])
        own = inputs.baseline * np.exp(np.clip(product(effects, inputs.effects), -8, 8))
        return own, np.exp(bursts)[:, None] * inputs.bursts

    def learn(
        self, inputs: Inputs, factor: Floats, extra: Floats, changed: Mask, evidence: int
    ) -> None:
        """Take in outcomes whose expected changes were `factor` times ours, plus `extra`.

        `evidence` counts the changes that the rates rested on. While those are few, an error lies
        in the rates, which the same outcomes mend. Weights that learned it would mend it twice.
        """
        temper = TEMPER * evidence / (evidence + _SOUND_RATES)
        kept = np.exp(-len(changed) / MEMORY)
        old = kept * self._information + self._prior
        # What fades gives way to the prior.
        pull = (1 - kept) * self._prior @ (self._means - self.weights)
        centre = self.weights + np.linalg.solve(old, pull)
        for _ in range(2):
            own, bursts = self.parts(inputs)
            slopes = (np.vstack([own * inputs.effects, bursts]) * factor).astype(float)
            stale = chance((own + bursts.sum(0)) * factor + extra).clip(1e-6, 1 - 1e-6)
            score = temper * product(slopes, changed / stale - 1)
            precision = old + temper * product(slopes * (1 / stale - 1), slopes.T)
            step = np.linalg.solve(precision, score - old @ (self.weights - centre))
            self.weights = self.weights + step / max(1, np.abs(step).max() / _LONGEST_STEP)
        self._information = precision - self._prior
