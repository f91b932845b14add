"""Outputs that cannot be given say why, and what to do instead."""

import numpy as np
import pytest

from binference import (
    Dirichlet,
    Likelihoods,
    PointEstimate,
    PopulationModel,
    PopulationResult,
    Selection,
    infer,
)
from binference.errors import DiagnosticsError, InputWarning


def two_draws(rows):
    draws = np.array([[0.5, 0.5], [0.7, 0.3]])
    return PopulationResult.from_samples(PopulationModel(rows, Dirichlet(1)), draws)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda r: r.assignment_probabilities(as_frame=True, out=np.empty((2, 2))), "not both"),
        (lambda r: r.assignment_probabilities(depth=1), "Pass units="),
        (lambda r: r.refolded(), "needs a fit to Likelihoods.from_binned"),
        (lambda r: r.object_table(null="z"), "not among"),
        (lambda r: r.realized_counts(groups={"a": [0, 0]}), "distinct objects"),
        (lambda r: r.conditional(0.5), "must map axes"),
        (lambda r: r.plot_corner([]), "1 to 16 entries"),
        (lambda r: r.plot_trace("z"), "unknown bins 'z'"),
    ],
)
def test_a_wrong_argument_is_named(output, message):
    with pytest.raises((TypeError, ValueError), match=message):
        output(two_draws(Likelihoods(np.eye(2))))


def test_missed_objects_need_a_probability():
    rows = Likelihoods(np.eye(2), selection=Selection([2, 1], "on_truth", scale="relative"))
    with pytest.raises(ValueError, match="must be a probability"):
        two_draws(rows).realized_counts(full=True)


def test_less_than_an_object_cannot_be_left_out():
    rows = Likelihoods(np.eye(2), weights=[0.5, 2], fractional_weights=True)
    with pytest.raises(ValueError, match="weights of at least 1"):
        two_draws(rows).log_predictive_loo()


def test_a_class_loads_only_its_own_kind(tmp_path):
    two_draws(Likelihoods(np.eye(2))).save(path := tmp_path / "fit.npz")
    with pytest.raises(ValueError, match="holds a PopulationResult, not a PointEstimate"):
        PointEstimate.load(path)


def test_an_estimate_is_checked_as_a_posterior_is():
    estimate = infer(
        Likelihoods([[1, 1, 0], [0, 0, 1]], weights=[40, 9]), method="map", check=False
    )
    with pytest.warns(InputWarning, match="the same likelihood"):
        estimate.check(False)
    with pytest.raises(DiagnosticsError, match="the same likelihood"):
        estimate.check(True)
