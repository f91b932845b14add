"""Closed forms of the Dirichlet-multinomial family and of mixture priors, in log space.

Parameters come before data. Categories lie along the last axis, and leading axes broadcast.
Invalid parameters and NaN raise ValueError; a value outside the support scores ``-inf``.
"""

from binference.conjugate.densities import (
    beta_bernoulli_log_marginal,
    beta_binomial_log_marginal,
    dirichlet_categorical_log_marginal,
    dirichlet_log_pdf,
    dirichlet_multinomial_log_marginal,
    multinomial_log_pmf,
)
from binference.conjugate.draws import log_dirichlet_draws, log_gamma_draws
from binference.conjugate.families import (
    BetaMixture,
    DirichletMixture,
    DiscreteMixture,
    NormalMixture,
)
from binference.conjugate.normalisers import (
    ln_multinomial_coefficient,
    ln_multivariate_beta,
    ln_rising_factorial,
)
from binference.conjugate.updates import (
    beta_posterior,
    dirichlet_log_predictive,
    dirichlet_posterior,
    dirichlet_predictive,
)

__all__ = [
    "BetaMixture",
    "DirichletMixture",
    "DiscreteMixture",
    "NormalMixture",
    "beta_bernoulli_log_marginal",
    "beta_binomial_log_marginal",
    "beta_posterior",
    "dirichlet_categorical_log_marginal",
    "dirichlet_log_pdf",
    "dirichlet_log_predictive",
    "dirichlet_multinomial_log_marginal",
    "dirichlet_posterior",
    "dirichlet_predictive",
    "ln_multinomial_coefficient",
    "ln_multivariate_beta",
    "ln_rising_factorial",
    "log_dirichlet_draws",
    "log_gamma_draws",
    "multinomial_log_pmf",
]
