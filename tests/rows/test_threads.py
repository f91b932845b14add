"""Threads over the blocks of rows change nothing but the time."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from binference import Likelihoods, _threads
from binference._threads import threads
from binference.rows import passes, store

ROWS = store.Rows(np.ones((12 * store.BLOCK_ROWS, 1)), np.ones(12 * store.BLOCK_ROWS))


@pytest.fixture(autouse=True)
def _thread_small_passes(monkeypatch):
    monkeypatch.setattr(store, "THREADED_ENTRIES", 0)


def test_blocks_come_back_in_order_under_the_callers_error_state():
    def record(block):
        return block.start, threading.current_thread(), np.geterr()["divide"]

    with threads(3), np.errstate(divide="ignore"):
        starts, used, states = zip(*ROWS.map(record), *ROWS.map(record), strict=True)
    assert list(starts) == 2 * list(range(0, len(ROWS), store.BLOCK_ROWS))
    assert threading.current_thread() not in used
    assert len(set(used)) <= 3  # both passes had the same pool
    assert set(states) == {"ignore"}
    with threads(1):
        assert {thread for _, thread, _ in ROWS.map(record)} == {threading.current_thread()}


def test_validation_and_sums_do_not_depend_on_the_threads(rng):
    table, rates, found = rng.random((90_000, 50), np.float32), rng.dirichlet([1] * 50, 2), []
    for count in (1, 3):
        with threads(count):
            rows = Likelihoods(table).rows
            found.append((rows.values[::97], rows.sum(passes.log_likelihood, rates)))
    for one, three in zip(*found, strict=True):
        assert_array_equal(one, three)


def test_blas_has_one_thread_inside_a_threaded_pass():
    def blas(block):
        pools = threadpool_info() if block.start == 0 else []
        return [pool["num_threads"] for pool in pools if pool["user_api"] == "blas"]

    with threadpool_limits(2), threads(2):
        assert set(ROWS.sum(blas)) <= {1}


def test_a_pass_inside_a_pass_does_not_wait_for_its_own_pool():
    with threads(2):
        assert ROWS.sum(lambda _: ROWS.sum(lambda block: 1)) == 12 * 12


def test_an_interrupt_ends_the_pass():
    started = []

    def interrupted(block):
        started.append(block.start)
        raise KeyboardInterrupt

    with threads(2), pytest.raises(KeyboardInterrupt):
        ROWS.sum(interrupted)
    assert len(started) <= 5


def test_the_default_is_all_cores_unless_the_launcher_caps_them(monkeypatch):
    monkeypatch.setattr(_threads.os, "sched_getaffinity", lambda _: range(6), raising=False)
    for cap, expected in [("", 6), ("2", 2), ("64", 6), ("0", 6)]:
        monkeypatch.setattr(_threads, "_CAP", cap)
        monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as a local Dask cluster does later
        assert _threads.n_threads() == expected
