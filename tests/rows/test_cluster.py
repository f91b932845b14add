"""A real cluster of two worker processes, on the loopback interface."""

import os
import pickle
import signal

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scale import local_client

from binference import Dirichlet, Likelihoods, infer
from binference.rows import cluster

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ResourceWarning")]


def test_a_killed_worker_changes_nothing(rng, monkeypatch):
    table = rng.dirichlet([0.2, 0.4, 0.6], 30_720).astype(np.float32)
    compute, sizes, kill_at = cluster._compute, [], []

    def watched(nodes):
        if len(sizes) in kill_at:
            os.kill(victim, signal.SIGKILL)
        results = compute(nodes)
        sizes.append(len(pickle.dumps(results)))
        return results

    def fit(data):
        options = {"surrogate_rows": 50, "n_chains": 8, "n_warmup": 20, "n_samples": 8}
        return infer(data, Dirichlet(1), method="hmc", rng=0, check=False, **options).chains

    monkeypatch.setattr(cluster, "_compute", watched)
    with local_client(2) as client:
        lk = Likelihoods(da.from_array(table, (10_240, 3)))
        held = client.has_what()
        assert sum(map(len, held.values())) >= 3
        assert set(lk.rows.map(lambda block: os.getpid())) <= set(client.run(os.getpid).values())
        victim = client.run(os.getpid)[max(held, key=lambda worker: len(held[worker]))]
        calm = fit(lk)
        kill_at.append(len(sizes) + lk.rows.passes // 2)
        assert_array_equal(fit(lk), calm)
        assert len(sizes) > kill_at[0]
        assert victim not in client.run(os.getpid).values()
    assert max(sizes) < table.nbytes / 2  # the largest is a subsample, for a starting point
    assert np.median(sizes) < 1000
    # Rows in memory take another route to the centre, and so make other draws.
    assert_allclose(fit(Likelihoods(table, lazy=True)), calm, rtol=1e-4)
    assert_allclose(lk.stack(), Likelihoods(table).stack())  # with the cluster gone
