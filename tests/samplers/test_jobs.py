"""Threads over the blocks of rows change nothing but the time."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

from binference import Bins, PopulationModel
from binference.rows import store
from binference.samplers import HMC, NUTS, Gibbs
from binference.simulate import mock_1d

ROWS = store.Rows(np.ones((20 * store.BLOCK_ROWS, 1)), np.ones(20 * store.BLOCK_ROWS))


@pytest.fixture(autouse=True)
def _thread_small_passes(monkeypatch):
    monkeypatch.setattr(store, "THREADED_ENTRIES", 0)


@pytest.mark.parametrize("engine", [HMC, NUTS, Gibbs])
def test_the_draws_do_not_depend_on_n_jobs(engine, monkeypatch):
    model = PopulationModel(mock_1d(5000, Bins.linear(0, 2, 4), rng=0).likelihoods)
    threaded, blas_threads = store._threaded, []

    def spy(*arguments):
        if not blas_threads:
            blas_threads.extend(
                p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"
            )
        calls.append(arguments[-1])
        return threaded(*arguments)

    calls = []
    monkeypatch.setattr(store, "_threaded", spy)
    one, two = (engine(model, 4, n_warmup=20, n_jobs=n, rng=0).run(5).chains for n in (1, 2))
    assert_array_equal(one, two)
    assert set(calls) == {2}
    assert set(blas_threads) <= {1}


def test_blocks_come_back_in_order_under_the_callers_error_state():
    def record(block):
        return block.start, threading.get_ident(), np.geterr()["divide"]

    with store.threads(3), np.errstate(divide="ignore"):
        starts, idents, states = zip(*ROWS.map(record), strict=True)
    assert list(starts) == list(range(0, len(ROWS), store.BLOCK_ROWS))
    assert threading.get_ident() not in idents
    assert set(states) == {"ignore"}
    assert {ident for _, ident, _ in ROWS.map(record)} == {threading.get_ident()}


def test_an_interrupt_ends_the_pass_and_its_threads():
    started, before = [], threading.active_count()

    def interrupted(block):
        started.append(block.start)
        raise KeyboardInterrupt

    with store.threads(2), pytest.raises(KeyboardInterrupt):
        ROWS.sum(interrupted)
    assert len(started) <= 5
    assert threading.active_count() == before
