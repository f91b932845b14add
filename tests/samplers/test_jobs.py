"""Threads over the blocks of rows change nothing but the time."""

import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

from binference import Bins, PopulationModel, _threads
from binference.rows import store
from binference.samplers import HMC, NUTS, Gibbs
from binference.simulate import mock_1d


@pytest.fixture(autouse=True)
def _thread_small_passes(monkeypatch):
    monkeypatch.setattr(store, "THREADED_ENTRIES", 0)


@pytest.mark.parametrize("engine", [HMC, NUTS, Gibbs])
def test_the_draws_do_not_depend_on_n_jobs(engine, monkeypatch):
    model = PopulationModel(mock_1d(5000, Bins.linear(0, 2, 4), rng=0).likelihoods)
    threaded, blas_threads = _threads._threaded, []

    def spy(*arguments):
        if not blas_threads:
            blas_threads.extend(
                p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"
            )
        calls.append(arguments[-1])
        return threaded(*arguments)

    calls = []
    monkeypatch.setattr(_threads, "_threaded", spy)
    one, two = (engine(model, 4, n_warmup=20, n_jobs=n, rng=0).run(5).chains for n in (1, 2))
    assert_array_equal(one, two)
    assert set(calls) == {2}
    assert set(blas_threads) <= {1}
