import random
from itertools import count

import pytest

from scrapy_freshness.stores import MEMORY, values
from tests.stores.pages import Interrupted, Interrupting


def stored_bytes(store):
    return sum(len(part) for _, part in store.entries(values.PARTS))


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(values, "BATCH_BYTES", 2)


def test_a_large_value_replaces_the_last(connect, store_location):
    store, versions = connect(store_location), []
    assert values.load_large(store, "model") is None
    for value in [*(random.Random(size).randbytes(size) for size in (9 << 20, 5, 5)), None]:
        versions.append(tuple(values.save_large(store, "model", value)))
        assert tuple(values.large_version(store, "model")) == versions[-1]
        assert values.load_large(store, "model") == value
        assert stored_bytes(store) == len(value or b"")
    assert len(set(versions)) == len(versions)


@pytest.mark.usefixtures("small_parts")
def test_a_crash_leaves_a_whole_value_and_the_next_save_no_litter(connect):
    for calls in count():
        values.save_large(store := connect(MEMORY), "model", b"older")
        try:
            values.save_large(Interrupting(store, calls), "model", b"newer")
        except Interrupted:
            assert values.load_large(store, "model") in (b"older", b"newer")
        else:
            break
        values.save_large(store, "model", b"last")
        assert stored_bytes(store) == len(b"last")
    assert calls > 5


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("calls", range(12))
def test_a_save_in_the_middle_of_another_call(connect, calls):
    store = connect(MEMORY)

    def interrupted():
        return Interrupting(store, calls, lambda: values.save_large(store, "model", b"other"))

    values.save_large(store, "model", b"older")
    assert values.load_large(interrupted(), "model") in (b"older", b"other")
    values.save_large(interrupted(), "model", b"newer")
    assert values.load_large(store, "model") in (b"newer", b"other")
    assert stored_bytes(store) == len(b"newer")
