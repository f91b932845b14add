"""The limits, table and figures of draws over some bins, be they the fit's own or merged ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from binference import plotting
from binference._checks import frozen
from binference._labels import first_labels
from binference._types import Array, Matrix
from binference.bins import Bins
from binference.plotting.style import label_text
from binference.results.limits import tilted
from binference.results.statistics import Statistics, check_level, quantity_of
from binference.results.summary import Summary, bin_labels

_SHOWN = 5  # bins in a corner or trace plot by default
_MAX_PANELS = 16


def plotted(bins: Bins, which: str | None) -> str:
    """Return the quantity to draw: by default the density, or the fractions of categories."""
    return quantity_of(which or ("density" if bins.ordered else "fractions"))


class Report(Statistics, ABC):
    """What is reported of draws."""

    unconstrained: Array
    _stack: Callable[[str], Array]

    def upper_limit(self, level: float = 0.95, which: str = "fractions") -> Array:
        """Return each bin's upper limit, of shape (K,); NaN where it cannot be seen in full.

        A thin prior, which suits the population as a whole, makes the quantiles of an empty bin
        far too low. So each limit is the quantile that the bin would have if its concentration
        alone were raised to one: three objects at 95%, for an empty bin that is measured exactly.
        A bin that trades off strongly against others takes more draws for this, or a new fit, once.
        Until then, tables and plots leave its limit out.

        Under priors other than `Dirichlet` and `GammaRates`, it is the larger of the bin's
        quantile and its limit under a flat prior with the other bins as they are.

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods(np.eye(20)[:1], weights=[1000]), rng=0)
        >>> result.upper_limit(which="rates")[-1].round()
        np.float64(3.0)
        """
        check_level(level)
        return self._limit_on(level, which, refit=True)

    def prior_information_ratio(self) -> Array:
        """Return the variance of each bin's log odds in the posterior, over that in the prior.

        It is near zero where the data decide, and near one where the prior does.
        """
        return self._information_ratio(self._masses)

    @cached_property
    def data_support(self) -> Array:
        """One less `prior_information_ratio`, between zero and one.

        Read a bin with little support as a limit. That includes a bin that is well measured and
        empty, since only the prior says how empty.

        Examples
        --------
        >>> from binference import Dirichlet, Likelihoods, infer
        >>> blind = Likelihoods([[1, 0, 0], [0, 1, 1]], weights=[500, 500])
        >>> infer(blind, Dirichlet(1), rng=0).data_support > 0.9
        array([ True, False, False])
        """
        return frozen(np.clip(1 - self.prior_information_ratio(), 0, 1))

    def summary(self, level: float = 0.68, which: str = "fractions") -> Summary:
        """Return a table of each bin's mean, spread, central interval, support and diagnostics.

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> table = infer(Likelihoods(np.eye(3)[:2], weights=[30, 70]), rng=0).summary()
        >>> table["status"].tolist()
        ['', '', 'limit']
        """
        check_level(level)
        (mean, std), top = self._moments(which), (1 + level) / 2
        lower, median, upper = self._quantiles([1 - top, 0.5, top], which)
        numbers = {"mean": mean, "std": std, "lower": lower, "median": median, "upper": upper}
        if not np.isnan(self.data_support).all():
            numbers["support"] = self.data_support
        numbers |= self._mixing()
        columns = {name: np.where(self.unconstrained, np.nan, v) for name, v in numbers.items()}
        marks = {"unknown": self.unconstrained, "partial": self._partial, "limit": self._limits}
        columns["status"] = np.select(list(marks.values()), list(marks), "")
        meanings = {
            "limit": f"the bin may be empty; upper is its {100 * top:.4g}% upper limit.",
            "partial": "some of its bins cannot be seen, and are not counted.",
        }
        notes = [f"{mark}: {text}" for mark, text in meanings.items() if marks[mark].any()]
        if np.isnan(upper[self._limits]).any():
            notes.append("A missing limit takes a new fit: call upper_limit() once to fill it in.")
        title = self._title(f"{quantity_of(which)} with {100 * level:g}% intervals")
        return Summary(title, bin_labels(self.bins), columns, notes + self._notes())

    def plot(
        self,
        which: str | None = None,
        *,
        ax: Any = None,
        stack: bool = False,
        truth: Any = None,
        smooth: bool = False,
    ) -> Any:
        """Draw the population with its 68% and 95% intervals; needs the `plot` extra.

        Bins that may be empty are drawn as upper limits, and bins that cannot be seen are hatched.
        A 2-D grid gives an image of the median and one of the relative uncertainty.

        Parameters
        ----------
        which : str, optional
            By default the density on ordered bins, and the fractions of categories.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, a new figure. On a 2-D grid one shows the median alone, and
            a pair both images.
        stack : bool
            Whether to add the stacked likelihoods, for comparison.
        truth : array_like of shape (K,) or mapping, optional
            The true fractions (for "rates", the true rates), to add.
        smooth : bool
            Whether to join the centres of 1-D bins by curves, in place of steps.

        Returns
        -------
        matplotlib.axes.Axes
            On a 2-D grid, those of the median.
        """
        quantity = plotted(self.bins, which)
        quantiles = self._quantiles(plotting.LEVELS, quantity)
        bands = plotting.Bands(quantiles, self._limits, self.unconstrained, quantity, self._partial)
        stacked = self._stack(quantity) if stack else None
        return plotting.population(self.bins, bands, ax, stacked, truth, smooth)

    def plot_corner(self, idx: Any = None, which: str = "fractions", *, ax: Any = None) -> Any:
        """Draw the joint posterior of some bins or functionals, pair by pair.

        The contours hold 68% and 95%. Needs the `plot` extra.

        Parameters
        ----------
        idx : sequence or mapping, optional
            Labels of categories or numbers of ordered bins; or a mapping from names to those or to
            functions as `functional` takes them. By default, the five largest bins.
        which : str
        ax : array of matplotlib.axes.Axes of shape (n, n), optional

        Returns
        -------
        ndarray of matplotlib.axes.Axes of shape (n, n)
        """
        return plotting.corner(self._chosen(idx, which), ax)

    def plot_trace(self, idx: Any = None, which: str = "fractions", *, ax: Any = None) -> Any:
        """Draw the chains of some bins or functionals, chosen as for `plot_corner`.

        By default it also shows the first totals, backgrounds (both as logs) and hyperparameters.

        Returns
        -------
        ndarray of matplotlib.axes.Axes of shape (n,)
        """
        chains = [(name, self._by_chain(draws)) for name, draws in self._chosen(idx, which)]
        return plotting.trace(chains + list(self._traces().items())[: 3 * (idx is None)], ax)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @cached_property
    def _limits(self) -> Array:
        """The bins that probably hold no object, or whose posterior piles up at zero."""
        mean, spread = self._moments("fractions")
        empty = (self._occupancy < 0.5) & (mean <= 3 * spread)
        return (empty | (mean < 0.95 * spread)) & ~self.unconstrained & ~self._partial

    @property
    def _partial(self) -> Array:
        return np.zeros(self.bins.K, bool)

    def _quantiles(self, levels: Any, which: str) -> Array:
        """Return quantiles, of which the last is the upper limit in bins that may be empty."""
        quantiles = self.quantile(levels, which)
        if self._limits.any():
            quantiles[-1, self._limits] = self._limit_on(levels[-1], which, False)[self._limits]
        return quantiles

    def _limit_on(self, level: float, which: str, refit: bool) -> Array:
        if (quantity := quantity_of(which)) == "density":
            return self._limit_on(level, "fractions", refit) / self.bins.volumes
        upper = self._upper_limit(level, quantity, refit)
        return np.where(self.unconstrained | self._partial, np.nan, upper)

    @cached_property
    def _tilt_ess(self) -> Array:
        """The relative ESS of the draws once a bin's concentration is raised to one."""
        ess, alpha = np.ones(self.bins.K), self._concentrations
        if alpha is not None:
            thin = alpha < 1
            weights = tilted(self._tilted_draws[:, thin], 1 - alpha[thin])
            ess[thin] = weights.mean(axis=0) ** 2 / ((weights**2).mean(axis=0) + 1e-300)
        return ess

    def _reweighted_limit(self, level: float, quantity: str, least_ess: float) -> Array:
        """Return quantiles under concentrations of one, wherever reweighting keeps enough draws."""
        upper, alpha = self.quantile(level, quantity), self._concentrations
        if alpha is not None and (mild := (alpha < 1) & (self._tilt_ess >= least_ess)).any():
            weights = tilted(self._tilted_draws[:, mild], 1 - alpha[mild])
            draws = self.draws(quantity)[:, mild]
            upper[mild] = np.quantile(draws, level, 0, weights=weights, method="inverted_cdf")
        return upper

    def _chosen(self, idx: Any, which: str) -> list[tuple[str, Array]]:
        """Return the name and the draws of each bin or functional in `idx`."""
        bins, draws = self.bins, self.draws(which)
        keys, names = bins.labels or range(bins.K), bin_labels(bins)
        if idx is None:
            size = np.where(self.unconstrained, -1, self.mean)
            idx = [keys[k] for k in np.sort(np.argsort(-size)[:_SHOWN]) if size[k] >= 0]
        several = np.iterable(idx) and not isinstance(idx, str)
        items = list(idx.values() if isinstance(idx, Mapping) else idx if several else [idx])
        if not 0 < len(items) <= _MAX_PANELS:
            raise ValueError(f"idx must have 1 to {_MAX_PANELS} entries, not {len(items)}.")
        if unknown := [item for item in items if not callable(item) and item not in keys]:
            raise ValueError(
                f"idx has the unknown bins {first_labels(unknown)}. Choose among "
                f"{first_labels(list(keys))}."
            )
        chosen = []
        for item in items:
            if callable(item):
                values = self.functional(item, which).reshape(len(draws))
                chosen.append((getattr(item, "__name__", "function"), values))
            else:
                chosen.append((label_text(names[keys.index(item)]), draws[:, keys.index(item)]))
        if isinstance(idx, Mapping):
            return [(str(name), values) for name, (_, values) in zip(idx, chosen, strict=True)]
        return chosen

    def _traces(self) -> dict[str, Array]:
        return {}

    @property
    @abstractmethod
    def _masses(self) -> Matrix:
        """The share of each of the model's components in each bin."""

    @property
    @abstractmethod
    def _occupancy(self) -> Array:
        """The expected number of the catalogue's objects in each bin."""

    @property
    @abstractmethod
    def _concentrations(self) -> Array | None:
        """The prior's ``alpha`` in each bin, if it has one."""

    @property
    @abstractmethod
    def _tilted_draws(self) -> Array:
        """The fractions or rates of which the prior is a power."""

    @abstractmethod
    def _upper_limit(self, level: float, quantity: str, refit: bool) -> Array:
        """Return the limits; without `refit`, NaN for those that take a new fit."""

    @abstractmethod
    def _information_ratio(self, masses: Matrix) -> Array:
        """Return `prior_information_ratio` for bins that have these shares of the components."""

    @abstractmethod
    def _mixing(self, chains: Array | None = None) -> dict[str, Array]:
        """Return the table's columns on the bins' chains, or on other `chains` from this fit."""

    @abstractmethod
    def _title(self, contents: str) -> str: ...

    @abstractmethod
    def _notes(self) -> list[str]: ...
