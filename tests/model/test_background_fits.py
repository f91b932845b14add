"""Fits of two bins and a background, against quadrature over all three parameters."""

import numpy as np
import pytest
from agreement import limit, mean_z
from scipy import stats

from binference import Background, Bins, Dirichlet, Likelihoods, Response, infer

RESPONSE = np.array([[0.5, 0.02], [0.3, 0.1], [0.05, 0.25], [0.0, 0.03]])
TEMPLATE = np.array([0.1, 0.2, 0.3, 0.4])
BINS, SIGMA, EFFICIENCY = Bins([0, 1, 2]), 0.3, np.array([0.9, 0.4])
PRIORS = {"fixed": {"count": 12}, "constrained": {"count": 12, "sd": 3}, "free": {}}
LIMIT = limit(6)


def binned(signal, **prior):
    counts = np.array([14, 12, 9, 5] if signal else [1, 2, 4, 5])
    background = Background.from_template(TEMPLATE, **prior)
    lk = Likelihoods.from_binned(Response.from_matrix(RESPONSE), counts, background=background)
    return lk, (RESPONSE, TEMPLATE, counts, RESPONSE.sum(axis=0))


def per_object(signal, **prior):
    seen = np.append(np.linspace(-1.8, 3.8, 12), np.linspace(0.1, 1.3, 14 * signal))
    selection = {"selection": EFFICIENCY, "selection_mode": "on_truth"}
    background = Background(1 / 6, **prior)
    lk = Likelihoods.from_gaussian(seen, SIGMA, BINS, background=background, **selection)
    rows = np.diff(stats.norm.cdf([0, 1, 2], seen[:, None], SIGMA)) * EFFICIENCY
    return lk, (rows, np.full(len(seen), 1 / 6), np.ones(len(seen)), EFFICIENCY)


def moments(rows, density, weights, efficiency, count=None, sd=None, power=-0.5):
    """Two moments of the first fraction, the detected signal and the background's count.

    The prior is flat in the fraction, times the detected signal to `power`. The counts are
    integrated over their square roots, in which the integrand is smooth.
    """
    nodes, sizes = np.polynomial.legendre.leggauss(60)
    unit = (nodes + 1) / 2
    rho, signal, other = np.meshgrid(unit, 120 * unit**2, 120 * unit**2, indexing="ij")
    mass = np.einsum("i,j,k", sizes, sizes * unit, sizes * unit) * signal**power
    if count is None:
        mass /= np.sqrt(other)
    elif sd is None:
        other = np.full_like(other, count)
    else:
        mass *= stats.gamma.pdf(other, (count / sd) ** 2, scale=sd**2 / count)
    fractions = np.stack([rho, 1 - rho], axis=-1)
    rates = fractions * (signal / (fractions @ efficiency))[..., None]
    mass *= np.exp(np.log(rates @ rows.T + other[..., None] * density) @ weights - signal - other)
    values = np.stack([rho, signal, other], axis=-1).reshape(-1, 3)
    return np.average(np.hstack([values, values**2]), axis=0, weights=mass.ravel())


@pytest.mark.parametrize("kind", PRIORS)
@pytest.mark.parametrize(
    ("make", "signal"),
    [
        (binned, True),
        pytest.param(binned, False, marks=pytest.mark.slow),
        (per_object, True),
        (per_object, False),
    ],
)
def test_a_fit_with_a_background_matches_quadrature(make, kind, signal, rng):
    lk, plain = make(signal, **PRIORS[kind])
    result = infer(lk, Dirichlet(1), target_ess=4000, rng=rng)
    columns = [result.samples[:, 0], result.rates @ plain[-1], result.background["background"]]
    draws = np.column_stack([*columns, *np.square(columns)]).reshape(result.n_chains, -1, 6)
    varies = [True, True, kind != "fixed"] * 2
    assert kind != "fixed" or np.allclose(columns[2], 12)
    assert mean_z(draws, moments(*plain, **PRIORS[kind]))[varies].max() < LIMIT
    assert mean_z(draws, moments(*plain, **PRIORS[kind], power=0))[varies].max() > LIMIT
