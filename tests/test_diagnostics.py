import numpy as np
import pytest
from scipy import sparse

from binference import Dirichlet, GammaRates, Likelihoods, PopulationModel
from binference.diagnostics import kkt_gap, missing_information
from binference.inference import EM, MAP

EFFICIENCY = np.array([1.0, 0.5, 0.2])


def test_the_gap_follows_its_formula(rng):
    table, alpha, rho = rng.random((30, 3)), np.array([1, 2, 4]), np.array([0.0, 0.3, 0.7])
    data = Likelihoods(table, selection=EFFICIENCY, selection_mode="on_measurement")
    gain = (table / (table @ rho)[:, None]).sum(axis=0) + (alpha - 1) / (rho + 1e-300)
    cost = 30 * EFFICIENCY / (EFFICIENCY @ rho) + alpha.sum() - 3
    assert kkt_gap(PopulationModel(data, Dirichlet(alpha)), rho) == pytest.approx(
        max(gain / cost) - 1
    )


def test_the_gap_sees_impossible_objects_and_a_wrong_total():
    data = Likelihoods(np.eye(2), weights=[10, 30])
    assert kkt_gap(PopulationModel(data), [1, 0]) == np.inf
    model = PopulationModel(data, GammaRates(1, 0))
    assert kkt_gap(model, [10, 30]) < 1e-12
    assert min(kkt_gap(model, [20, 60]), kkt_gap(model, [5, 15])) > 0.3


def test_missing_information_is_the_rate_of_em(rng):
    seen = rng.normal(rng.integers(3, size=300))
    model = PopulationModel(
        Likelihoods(np.exp(-0.5 * (seen[:, None] - np.arange(3)) ** 2)), Dirichlet(2)
    )
    mode = MAP(model, space="unconstrained", tol=1e-13).run().rho
    errors = [EM(model, space="unconstrained", n_iter=n).run().rho - mode for n in (40, 41)]
    rate = np.linalg.norm(errors[1]) / np.linalg.norm(errors[0])
    assert missing_information(model) == pytest.approx(rate, abs=1e-3)
    assert missing_information(model, mode) == pytest.approx(rate, abs=1e-3)


def test_missed_objects_are_missing_information():
    # The information on the log-odds is 3 / 16 for each object found, and 1 / 4 for each in all.
    data = Likelihoods(
        np.eye(2), weights=[3e6, 1e6], selection=[1, 1 / 3], selection_mode="on_truth"
    )
    complete = 6e6 * 0.25
    assert missing_information(PopulationModel(data)) == pytest.approx(
        1 - 4e6 * 3 / 16 / complete, abs=1e-4
    )


def test_many_bins_give_the_answer_of_few():
    block = sparse.coo_array([[1, 0], [0, 1], [1, 1]])
    data = Likelihoods(sparse.block_diag([block] * 1000), weights=np.tile([50, 50, 300], 1000))
    assert missing_information(PopulationModel(data, Dirichlet(1))) == pytest.approx(
        150 / 201, abs=1e-3
    )
