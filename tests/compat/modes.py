"""Settings that several of these tests share."""

import pytest

EVERY_PAGE = {"FRESHNESS_BUDGET": "100%/run"}
NO_PAGE = {"FRESHNESS_BUDGET": "0/run"}
LISTS = {"FRESHNESS_REPLAY": "lists", "FRESHNESS_EMIT": "changed"}

# Without a stored response, a 304 has nothing to stand for.
with_and_without_responses = pytest.mark.parametrize("mode", [{}, LISTS], ids=["all", "lists"])
