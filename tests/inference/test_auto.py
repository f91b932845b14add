import numpy as np
import pytest
from agreement import dirichlet, worst_z, z_limit

import binference as bi
from binference.samplers import Gibbs

COUNTS = np.array([12, 5, 1])
EXACT = bi.Likelihoods(np.eye(3), weights=COUNTS)
BLURRED = bi.Likelihoods([[1, 0.9], [0.9, 1]], weights=[500, 500])


@pytest.mark.parametrize(
    ("data", "options", "method", "reason"),
    [
        (EXACT, {}, "gibbs", "about 1 sweeps"),
        (BLURRED, {}, "hmc", "sweeps for an independent draw"),
        (bi.Likelihoods(np.tile(np.eye(3), (20_000, 1))), {}, "hmc", "less often"),
        (bi.Likelihoods(np.eye(3), lazy=True), {}, "hmc", "stored rows"),
        (EXACT, {"prior": bi.Dirichlet(1e-4)}, "hmc", "too thin"),
        (EXACT, {"prior": bi.LogisticNormal()}, "hmc", "takes this model"),
        (EXACT, {"target_accept": 0.9}, "hmc", "these options"),
        (EXACT, {"max_depth": 5}, "nuts", "these options"),
        (BLURRED, {"keep_counts": True, "n_warmup": 5}, "gibbs", "these options"),
    ],
)
def test_the_choice_and_its_reason(data, options, method, reason):
    result = bi.infer(data, n_samples=4, check=False, rng=0, **options)
    assert result.method == result.info["auto_method"] == method
    assert reason in result.info["auto_reason"]


def test_a_first_choice_that_fails_is_replaced(monkeypatch, rng):
    monkeypatch.setattr(Gibbs, "_budget", lambda self, target_ess: 5)
    result = bi.infer(EXACT, bi.Dirichlet(2), rng=rng)
    assert result.method == "hmc"
    assert "'gibbs' was tried first" in result.info["auto_reason"]
    assert worst_z(result.chains, dirichlet(2 + COUNTS)) < z_limit(3)
    assert worst_z(result.chains, dirichlet(1 + COUNTS)) > z_limit(3)


def test_an_option_of_no_sampler_is_named():
    with pytest.raises(TypeError, match="n_walkers"):
        bi.infer(EXACT, n_walkers=3)
