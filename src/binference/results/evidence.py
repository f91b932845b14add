"""The evidence of a fit."""

from __future__ import annotations

from typing import Any, NamedTuple

from binference._types import Seed
from binference.results import refit

TARGET_ERROR = 0.03


class LogEvidence(NamedTuple):
    """The natural log of an evidence, and its Monte Carlo standard error."""

    value: float
    error: float

    def __repr__(self) -> str:
        return f"LogEvidence(value={self.value:.4f}, error={self.error:.2g})"


class Evidence:
    """The evidence of a result."""

    info: dict[str, Any]

    def log_evidence(self, target_error: float = TARGET_ERROR, rng: Seed = None) -> LogEvidence:
        """Return the log probability of the catalogue under the model and its prior.

        The objects count in their order, and each row on the scale on which it was given. Under a
        prior on fractions their number is taken as given. `binference.compare` checks that two
        evidences may be compared.

        It is exact for objects of known bins under a conjugate prior, and otherwise comes from
        bridge sampling. The result keeps it, in ``info["log_evidence"]``.

        Parameters
        ----------
        target_error : float
            If the plain bridge has a larger error, it is tempered, which takes longer.
        rng : int or numpy.random.Generator, optional
            Pass one for a new estimate. By default it follows from the seed of the fit.

        Returns
        -------
        LogEvidence
            With the fields ``value`` and ``error``.

        Raises
        ------
        ValueError
            If the model has no evidence: its prior is improper or depends on the data, its weights
            are fractional, or its selection on the measurement is uncertain.

        Examples
        --------
        One object has the evidence ``L @ alpha / sum(alpha)``:

        >>> from math import exp
        >>> from binference import Dirichlet, Likelihoods, infer
        >>> result = infer(Likelihoods([[0.2, 1.0]]), Dirichlet([3, 1]), rng=0)
        >>> round(exp(result.log_evidence().value), 1)
        0.4
        """
        return refit.engine("log_evidence")(self, target_error, rng)
