"""How much of each bin's fraction the data, and not the prior, determine."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.special import polygamma

from binference._types import Array, Matrix
from binference.priors.base import BoundPrior
from binference.priors.dirichlet import BoundDirichlet
from binference.priors.kernel import KernelPrior
from binference.priors.rates import BoundGamma
from binference.priors.simplex import log_sum

_N_DRAWS = 2000


def information_ratio(prior: BoundPrior, logs: Array, masses: Matrix, seed: int) -> Array:
    """Return the posterior variance of each bin's log odds, over that under the prior.

    `logs` are draws of the components' log fractions, and `masses` their shares in each bin. The
    ratio is NaN for a bin with no component, or with all.
    """
    masses = sparse.csr_array(masses)
    filled = np.flatnonzero(np.diff(masses.indptr))
    ratio = np.full(masses.shape[0], np.nan)
    if len(filled) > 1 and getattr(prior, "can_sample", True):
        masses, thinned = masses[filled], logs[:: 1 + len(logs) // (2 * _N_DRAWS)]
        ratio[filled] = _log_odds(thinned, masses).var(axis=0) / _variance(prior, masses, seed)
    return ratio


def _variance(prior: BoundPrior, masses: Matrix, seed: int) -> Array:
    if isinstance(prior, BoundGamma) and not (np.ptp(prior.rate) and prior.rate.all()):
        prior = BoundDirichlet(prior.shape)  # its fractions, if the rates are equal or improper
    if isinstance(prior, BoundDirichlet) and (masses.data == 1).all():
        alpha = masses @ prior.alpha
        return np.asarray(polygamma(1, alpha) + polygamma(1, alpha.sum() - alpha))
    rng = np.random.default_rng(seed)
    if isinstance(prior, KernelPrior):
        logs = prior.sample_logs(_N_DRAWS, rng)
    else:
        logs = prior.forward(prior.sample_unconstrained(_N_DRAWS, rng))
    return _log_odds(logs, masses).var(axis=0)


def _log_odds(logs: Array, masses: Matrix) -> Array:
    """Work in logs throughout: under a thin prior a fraction may round to zero or to one."""
    logs = np.maximum(logs, -1e100)[:, masses.indices] + np.log(masses.data)
    if masses.nnz > masses.shape[0]:
        logs = np.logaddexp.reduceat(logs, masses.indptr[:-1], axis=1)
    logs = logs - log_sum(logs)
    top = np.arange(len(logs)), logs.argmax(axis=1)
    others = logs.copy()
    others[top] = -np.inf
    complement = np.log1p(-np.exp(others))
    complement[top] = log_sum(others)[:, 0]
    return logs - complement
