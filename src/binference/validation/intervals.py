"""How often credible intervals hold the truth."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from binference._checks import as_float, refuse
from binference._types import Array, Seed
from binference.plotting.style import BLUE, GREY, VERMILION, axes, plain
from binference.simulate.detection import efficiencies
from binference.validation.runs import (
    Fit,
    Functionals,
    Simulator,
    Trial,
    as_functionals,
    complaints_of,
    evaluate,
    repeat,
)

FILLED, SPARSE = "filled bins", "limits of sparse bins"
_FEW = 3.0  # a bin that expects fewer detections is judged by its upper limit
_ROUNDING = 1e-12  # a quantity that cannot vary is covered, whatever the order of its sum


@dataclass(frozen=True, eq=False, repr=False)
class CoverageResult:
    """The share of runs in which intervals held the truth; `coverage` returns one.

    Attributes
    ----------
    levels : ndarray of shape (L,)
    coverage, error : dict of str to ndarray of shape (L,)
        The share at each level, and its standard error: for each functional, for the "filled bins",
        which expect three or more detections, and for the "limits of sparse bins", the others.
    bin_coverage : ndarray of shape (L, K)
        That of each bin's central interval; NaN for a bin that cannot be seen.
    pulls : dict of str to ndarray of shape (n_simulations,)
        Each functional's posterior mean less its truth, in posterior standard deviations.
    seconds : ndarray of shape (n_simulations,)
        The time of each fit.
    complaints : dict of int to list of str
        The warnings and failed checks, by run.
    """

    levels: Array
    coverage: dict[str, Array]
    error: dict[str, Array]
    bin_coverage: Array
    pulls: dict[str, Array]
    seconds: Array
    complaints: dict[int, list[str]]

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the coverage against the nominal level, and return the axes."""
        ax, order, n = axes(ax, (5.0, 4.6)), np.argsort(self.levels), len(self.coverage)
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=1)
        ax.set_prop_cycle(color=[BLUE, VERMILION, GREY, "black"] * 2, marker=[*"os^DvP<X"])
        shifted = self.levels[order] + 0.008 * (np.arange(n)[:, None] - (n - 1) / 2)
        lines = [
            ax.errorbar(levels, shares[order], self.error[name][order], lw=1, ms=4)
            for levels, (name, shares) in zip(shifted, self.coverage.items(), strict=True)
        ]
        ax.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="nominal level", ylabel="share that held")
        ax.legend(lines, map(plain, self.coverage), frameon=False)
        return ax

    def __repr__(self) -> str:
        title = f"Coverage in {len(self.seconds)} runs"
        width = max(map(len, [title, *self.coverage]))
        lines = [title.ljust(width) + "".join(f"{100 * level:15g}%" for level in self.levels)]
        for name, shares in self.coverage.items():
            pairs = zip(shares, self.error[name], strict=True)
            cells = (f"{share:.1%} +- {error:.1%}".rjust(16) for share, error in pairs)
            lines.append(name.ljust(width) + "".join(cells))
        return "\n".join(lines)


def coverage(
    simulate: Simulator,
    fit: Fit | None = None,
    n_simulations: int = 100,
    levels: Any = (0.5, 0.68, 0.95),
    functionals: Functionals | None = None,
    *,
    rng: Seed = None,
    n_jobs: int = 1,
    progress: bool = False,
) -> CoverageResult:
    """Count how often central credible intervals hold the true population.

    With a fixed truth this tests the prior as well as the computation, which `sbc` cannot. No
    central interval holds a true zero, so bins that expect under three detections are judged by
    `PopulationResult.upper_limit`.

    Parameters
    ----------
    simulate : callable
        ``simulate(rng)`` returns a `Mock`: see `binference.simulate`.
    fit : callable, optional
        ``fit(mock, rng)`` returns a result with draws. By default `infer` with no option; for a
        mock from `prior_predictive`, with its prior and without corrections.
    n_simulations : int
    levels : float or array_like
        The nominal probabilities of the intervals.
    functionals : dict of str to callable, optional
        Functions from fractions of shape (K,) to a number. By default the mean along each axis
        of ordered bins.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same catalogues, whatever `fit` and `n_jobs` are.
    n_jobs : int
        The number of processes, or -1 for all cores. More than one needs the `parallel` extra.
    progress : bool
        Whether to report progress on standard error.

    Returns
    -------
    CoverageResult

    Examples
    --------
    >>> from binference.simulate import mock_categorical
    >>> found = coverage(lambda rng: mock_categorical(200, 2, rng=rng), n_simulations=2, rng=0)
    >>> found.coverage["filled bins"].shape, found.bin_coverage.shape
    ((3,), (3, 2))
    """
    levels = as_float(levels, "levels").flatten()
    if not levels.size:
        raise ValueError("levels is empty. Pass at least one, such as 0.95.")
    outside = ~((levels > 0) & (levels < 1))
    refuse(outside, levels, "levels is not between 0 and 1", "Write 0.95 for 95%.")
    given = None if functionals is None else as_functionals(functionals)
    if given and {FILLED, SPARSE} & set(given):
        raise ValueError(f"functionals may not be named {FILLED!r} or {SPARSE!r}. Rename them.")
    measure = partial(_measure, levels, given)
    runs = repeat(simulate, fit, measure, n_simulations, rng, n_jobs, progress)
    records: list[_Record] = [run.record for run in runs]
    shares, errors = {}, {}
    for name in records[0].held:
        held = [record.held[name] for record in records]
        if any(run.size for run in held):
            shares[name], errors[name] = _share(held)
    bins = np.ma.masked_invalid([record.bins for record in records]).mean(axis=0).filled(np.nan)
    pulls = {name: np.array([one.pulls[name] for one in records]) for name in records[0].pulls}
    seconds = np.array([run.seconds for run in runs])
    return CoverageResult(levels, shares, errors, bins, pulls, seconds, complaints_of(runs))


class _Record(NamedTuple):
    held: dict[str, Array]  # of shape (levels, members of the group)
    bins: Array
    pulls: dict[str, float]


def _measure(levels: Array, functionals: Functionals | None, trial: Trial) -> _Record:
    truth, draws = trial.truth, trial.visible(trial.result.samples)
    functionals = _means(trial.mock.bins) if functionals is None else functionals
    values = evaluate(functionals, np.vstack([truth, draws]))
    inside, bins = _inside(values[0], values[1:], levels), _inside(truth, draws, levels)
    held = {name: inside[:, [column]] for column, name in enumerate(functionals)}
    filled = _expected_detections(trial) >= _FEW
    sparse = ~filled & trial.seen
    limits = [trial.result.upper_limit(level) if sparse.any() else truth for level in levels]
    held |= {FILLED: bins[:, filled], SPARSE: (truth <= np.array(limits) + _ROUNDING)[:, sparse]}
    with np.errstate(divide="ignore", invalid="ignore"):
        pulls = (values[1:].mean(axis=0) - values[0]) / values[1:].std(axis=0)
    named = dict(zip(functionals, pulls, strict=True))
    return _Record(held, np.where(trial.seen, bins, np.nan), named)


def _means(bins: Any) -> Functionals:
    if not bins.ordered:
        return {}
    names = ["mean"] if bins.ndim == 1 else [f"mean of axis {axis}" for axis in range(bins.ndim)]
    centers = bins.centers.reshape(bins.K, -1).T
    return {name: along.dot for name, along in zip(names, centers, strict=True)}


def _inside(truth: Array, draws: Array, levels: Array) -> Array:
    lower, upper = np.quantile(draws, [(1 - levels) / 2, (1 + levels) / 2], axis=0)
    slack = _ROUNDING * np.abs(truth)
    return (lower <= truth + slack) & (truth - slack <= upper)


def _expected_detections(trial: Trial) -> Array:
    detected = trial.truth * efficiencies(trial.mock.likelihoods)
    return np.sum(trial.mock.truth.counts) * detected / max(detected.sum(), np.finfo(float).tiny)


def _share(held: list[Array]) -> tuple[Array, Array]:
    """Return the share held and its error. Runs are independent, but the bins of one are not."""
    hits, sizes = np.array([run.sum(axis=1) for run in held]), np.array([r.shape[1] for r in held])
    n, total = len(held), sizes.sum()
    share = hits.sum(axis=0) / total
    scatter = ((hits - sizes[:, None] * share) ** 2).sum(axis=0) * n / (n - 1) / total**2
    # One more hit and one more miss keep the error from vanishing when every interval holds.
    padded = (hits.sum(axis=0) + 1) / (total + 2)
    return share, np.sqrt(np.maximum(scatter, padded * (1 - padded) / (total + 2)))
