"""Comparing fits of the same objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from binference._checks import as_choice, as_positive
from binference._types import Array, Seed
from binference.inference.evidence import checked_evidence, improper_factors, loose_constant
from binference.inference.same_data import difference
from binference.results import PopulationResult
from binference.results.refit import TARGET_ERROR
from binference.results.summary import Summary


@dataclass(frozen=True, repr=False)
class Comparison(Summary):
    """The table from `compare`, with a row for each fit, the best first."""

    def to_dict(self) -> dict[str, Array]:
        """Return the columns, with the names of the fits first, as ``model``."""
        return {"model": np.fromiter(self.labels, object), **self.columns}

    def to_pandas(self) -> Any:
        """Return a DataFrame indexed by model; needs the `pandas` extra."""
        return super().to_pandas().rename_axis("model")

    def _cells(self, short: bool) -> list[list[str]]:
        numbers = ([name, *(f"{x:.3f}" for x in column)] for name, column in self.columns.items())
        return [["model", *self.labels], *numbers]


def compare(
    results: Mapping[Any, PopulationResult] | Sequence[PopulationResult],
    by: str = "both",
    *,
    target_error: float = TARGET_ERROR,
    assume_same_data: bool = False,
    rng: Seed = None,
) -> Comparison:
    """Compare fits of the same objects under different priors or bins.

    The evidence says which model is more probable, and depends on how wide each prior is. The
    leave-one-out predictive density says which would predict a new object better.

    Parameters
    ----------
    results : mapping from name to PopulationResult, or sequence of PopulationResult
    by : {"both", "evidence", "loo"}
        "loo" also serves priors that have no evidence, such as the default.
    target_error : float
        Of each log evidence.
    assume_same_data : bool
        Set it where the rows differ, or cannot be checked, and you know that each is the density
        of the same datum with the same constant factor: as for two sets of templates.
    rng : int or numpy.random.Generator, optional
        Pass one for new estimates of the evidences. By default they follow from the fits' seeds.

    Returns
    -------
    Comparison
        A table, sorted by evidence if it has that. ``log_evidence`` and its Monte Carlo ``error``;
        ``log_bayes_factor`` against the best; ``probability`` if all were equally probable before.
        ``loo``, the sum of the objects' log predictive densities; ``loo_difference`` from the
        best; and ``loo_error``, the standard error of that difference over catalogues. Its notes
        say what the corrections changed in each fit.

    Raises
    ------
    ValueError
        With the reason, if the comparison would not be valid.

    Examples
    --------
    >>> from binference import Dirichlet, Likelihoods, infer
    >>> counts = Likelihoods(np.eye(3), weights=[30, 35, 35])
    >>> priors = {"flat": Dirichlet(1), "even": Dirichlet(50)}
    >>> table = compare({name: infer(counts, prior, rng=0) for name, prior in priors.items()})
    >>> table["model"].tolist(), table["probability"].round(2)
    (['even', 'flat'], array([0.96, 0.04]))
    """
    by = as_choice(by, "by", ("both", "evidence", "loo"))
    target_error, fits = as_positive(target_error, "target_error"), _named(results)
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if reason := difference(first.model, fit.model, assume_same_data):
            raise ValueError(f"{first_name!r} and {name!r} cannot be compared: {reason}.")
    columns = {} if by == "loo" else _evidences(fits, target_error, rng)
    columns |= {} if by == "evidence" else _predictions(fits)
    order = np.argsort(-next(iter(columns.values())), kind="stable")
    names, notes = list(fits), []
    if by != "loo" and loose_constant(first.model):
        notes.append("The evidences share an unknown factor: read their differences alone.")
    notes += [
        f"{name}: {' '.join(fit.corrections)}" for name, fit in fits.items() if fit.corrections
    ]
    return Comparison(
        f"{len(fits)} fits of {first.model.likelihoods.W:.0f} objects",
        [names[k] for k in order],
        {name: column[order] for name, column in columns.items()},
        notes,
    )


def _named(results: Any) -> dict[str, PopulationResult]:
    if not isinstance(results, Mapping | Sequence):
        raise TypeError(f"results must be a list or a dict of results, not {results!r:.60}.")
    pairs = results.items() if isinstance(results, Mapping) else enumerate(results)
    fits = {str(name): fit for name, fit in pairs}
    if len(fits) < max(2, len(results)):
        raise ValueError("results must hold at least two fits, with different names.")
    for name, fit in fits.items():
        if not isinstance(fit, PopulationResult) or fit.method == "bootstrap":
            raise TypeError(
                f"results[{name}] is a {type(fit).__name__}, not a posterior. Pass results of "
                'infer(..., method="auto").'
            )
    return fits


def _evidences(
    fits: dict[str, PopulationResult], target_error: float, rng: Seed
) -> dict[str, Array]:
    otherwise = 'by="loo" compares their predictions alone.'
    factors = [improper_factors(fit.model) for fit in fits.values()]
    if any(each != factors[0] for each in factors):
        name = max(zip(map(len, factors), fits, strict=True))[1]
        raise ValueError(
            f"The evidences cannot be compared. In {name!r}, {loose_constant(fits[name].model)}. "
            f"Or {otherwise}"
        )
    found, rng = [], None if rng is None else np.random.default_rng(rng)
    for name, fit in fits.items():
        try:
            found.append(checked_evidence(fit, target_error, rng))
        except ValueError as error:
            raise ValueError(f"{name!r} cannot be compared. {error} Or {otherwise}") from None
    values, errors = np.array(found).T
    return {
        "log_evidence": values,
        "error": errors,
        "log_bayes_factor": values - values.max(),
        "probability": softmax(values),
    }


def _predictions(fits: dict[str, PopulationResult]) -> dict[str, Array]:
    for name, fit in fits.items():
        if fit.approximate or not fit.converged:
            raise ValueError(
                f"{name!r} is {'approximate' if fit.approximate else 'not converged'}, so its "
                'draws cannot predict left-out objects. Use method="auto", or by="evidence".'
            )
    weights = next(iter(fits.values())).model.likelihoods.weights
    logs = np.array([fit.log_predictive_loo() for fit in fits.values()])
    totals, count = logs @ weights, weights.sum()
    gaps = logs - logs[np.argmax(totals)]
    spread = (gaps - (gaps @ weights)[:, None] / max(count, 1)) ** 2 @ weights
    return {
        "loo": totals,
        "loo_difference": totals - totals.max(),
        "loo_error": np.sqrt(spread * count / max(count - 1, 1)),
    }
