"""Objects in the catalogue that do not belong to the population."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np

from binference._checks import as_float, as_positive, frozen, refuse
from binference._labels import axis_labels
from binference._types import Array
from binference.bins import Bins
from binference.bins.per_bin import refuse_bins

FREE = (0.5, 0.0)  # Jeffreys' prior on a Poisson mean, as the shape and rate of a gamma
GROUP_COUNT = 10  # off-source counts that make a group of measured bins
MAX_GROUPS = 256  # each group is a parameter of the fit


def _positive_or_zero(value: Any, name: str) -> float:
    return 0.0 if np.array_equal(value, 0) else as_positive(value, f"{name}, unless it is 0,")


def _count_prior(count: Any, sd: Any) -> tuple[float | None, tuple[float, float]]:
    """Return the fixed count, or None and the gamma prior with this mean and s.d."""
    if count is None:
        if sd is not None:
            raise ValueError("sd is the uncertainty of count, which was not given. Pass both.")
        return None, FREE
    mean = as_positive(count, "count")
    spread = 0.0 if sd is None else _positive_or_zero(sd, "sd")
    return (None, ((mean / spread) ** 2, mean / spread**2)) if spread else (mean, FREE)


class Background:
    """Contaminants, outliers or fakes: a component outside the reported fractions.

    This form is for per-object data; see `from_template` and `from_off_source` for binned data.
    The expected number of background objects in the catalogue is free by default.

    Parameters
    ----------
    density : float or array_like of shape (N,)
        The probability density of each object's data if it is background, normalised over the
        data that could enter the catalogue: ``1 / range`` for uniform outliers. It is compared
        with the likelihoods as they were given, so these must be densities of the same data.
    count : float, optional
        The expected number of background objects, which is fixed unless `sd` is given.
    sd : float, optional
        The standard deviation of a gamma prior with mean `count`.
    off_count, off_scale : float, optional
        In place of `count`: the number of objects in a background-only sample, and the ratio
        of the catalogue's exposure to that sample's.
    log : bool
        Whether `density` holds logarithms.
    name : str
        What results call it. It must differ from that of other backgrounds.

    Attributes
    ----------
    fixed : float or None
        The expected count, if it is fixed.
    gamma : tuple of float
        Otherwise, the shape and rate of its prior.
    ids : ndarray or None
        The index of a labelled `density`.

    Examples
    --------
    >>> Background(1 / 3, count=20, sd=5, name="outliers").gamma
    (16.0, 0.8)
    """

    guard = False  # whether it stands for the population beyond the bins

    def __init__(
        self,
        density: Any,
        *,
        count: float | None = None,
        sd: float | None = None,
        off_count: float | None = None,
        off_scale: float | None = None,
        log: bool = False,
        name: str = "background",
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be some text, not {name!r}.")
        self.name = name
        self.fixed, self.gamma = _count_prior(count, sd)
        if off_count is not None or off_scale is not None:
            if count is not None:
                raise ValueError("count and off_count both set the expected count. Pass one.")
            shape = _positive_or_zero(off_count, "off_count") + FREE[0]
            self.gamma = (shape, 1 / as_positive(off_scale, "off_scale"))
        values = as_float(density, "density")
        if values.ndim > 1:
            raise ValueError(f"density must be a number or one per object, not {values.shape}.")
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.array(values if log else np.log(values))
        refuse(
            ~(logs < np.inf),
            values,
            "density is negative, NaN or infinite",
            "Use 0 for objects that cannot be background, and log=True for logarithms.",
        )
        self._log_likelihood = frozen(logs)
        self.ids = deepcopy(axis_labels(density, 0)) if values.ndim else None

    @staticmethod
    def from_template(
        template: Any,
        *,
        count: float | None = None,
        sd: float | None = None,
        name: str = "background",
    ) -> BinnedBackground:
        """Describe a background of known shape, for `Likelihoods.from_binned`.

        Parameters
        ----------
        template : float, array_like, dict, Series or DataArray
            Proportional to the expected background count in each measured bin.
        count, sd : float, optional
            As in `Background`, summed over all measured bins. If only some bins are used,
            both are reduced to the template's share in those.
        name : str
            What results call it. It replaces a response's own component of the same name.

        Examples
        --------
        >>> Background.from_template([3, 2, 1], count=60, name="cosmics")
        Background('cosmics', count=60)
        """
        return BinnedBackground(template, count=count, sd=sd, name=name)

    @staticmethod
    def from_off_source(counts: Any, scale: float, *, name: str = "background") -> BinnedBackground:
        """Use a measured background spectrum with its noise, for `Likelihoods.from_binned`.

        Each measured bin with ten or more off-source counts gets a background component of
        its own, constrained by that count. Sparser bins share one with their neighbours, so an
        empty bin is not taken to be free of background. Beyond 256 components, neighbouring
        ones are merged, and the noise in their relative sizes is no longer included.

        Parameters
        ----------
        counts : array_like, dict, Series or DataArray
            The counts of a background-only observation in each measured bin, unscaled.
        scale : float
            The ratio of the on-source exposure to the off-source one.
        name : str
            Components are called this, followed by their first and last measured bin.

        Examples
        --------
        >>> off = Background.from_off_source([40, 0, 7, 0, 3], scale=0.5)
        >>> off.on_measured(Bins.categories(5), np.full(5, True), np.arange(5))
        [Background('background 0', count=20, sd=3.16),
         Background('background 1-4', count=5, sd=1.58)]
        """
        return OffSourceBackground(
            counts, off_count=0, off_scale=as_positive(scale, "scale"), name=name
        )

    @property
    def log_likelihood(self) -> Array:
        """The log density of each object's data under this background, or one for all."""
        return self._log_likelihood

    @property
    def expected(self) -> float | None:
        """The fixed count or its prior mean; None if it is free."""
        shape, rate = self.gamma
        return self.fixed or (shape / rate if rate else None)

    def __repr__(self) -> str:
        shape, rate = self.gamma
        if self.fixed is not None:
            return f"Background({self.name!r}, count={self.fixed:.4g})"
        prior = f"count={shape / rate:.4g}, sd={shape**0.5 / rate:.3g}" if rate else "free"
        return f"Background({self.name!r}, {prior})"


class Guard(Background):
    """The population in one cell beyond the bins. Its column comes from the objects' source."""

    guard = True

    def __init__(self, name: str) -> None:
        super().__init__(1.0, name=name)


class BinnedBackground(Background):
    """A background given per measured bin, which `Likelihoods.from_binned` turns into rows."""

    def __init__(self, template: Any, **prior: Any) -> None:
        super().__init__(1.0, **prior)
        self._template = deepcopy(template)

    @property
    def log_likelihood(self) -> Array:
        """Not defined until the measured bins in use are known."""
        raise ValueError(
            f"background {self.name!r} is given per measured bin. Pass it to "
            "Likelihoods.from_binned(..., background=...), or use Background(density) for objects."
        )

    def _per_bin(self, bins: Bins) -> Array:
        name = f"background {self.name!r}"
        values = bins.per_bin(self._template, name)
        bad = ~np.isfinite(values) | (values < 0)
        refuse_bins(bad, bins, f"{name} is negative or not finite", "Use 0 where there is none.")
        return values

    def on_measured(self, bins: Bins, use: Array, rows: Array) -> list[Background]:
        """Return per-row backgrounds for the measured bins `rows`, normalised over `use`."""
        template = self._per_bin(bins)
        if not template.any():
            raise ValueError(f"background {self.name!r} is zero in every bin. Leave it out.")
        in_use = template[use].sum()
        if in_use == 0:
            return []
        share = in_use / template.sum()
        background = Background(template[rows] / in_use, name=self.name)
        background.fixed = None if self.fixed is None else self.fixed * share
        background.gamma = (self.gamma[0], self.gamma[1] / share)
        return [background]


class OffSourceBackground(BinnedBackground):
    """A background whose shape and size are both measured by off-source counts."""

    def on_measured(self, bins: Bins, use: Array, rows: Array) -> list[Background]:
        """Return one constrained per-row background for each group of the bins in `use`."""
        counts = self._per_bin(bins)
        refuse_bins(
            np.abs(counts - np.rint(counts)) > 1e-6,
            bins,
            f"background {self.name!r} has fractional off-source counts",
            "Pass them unscaled, or use Background.from_template for a model.",
        )
        used = np.flatnonzero(use)
        backgrounds = []
        for group in np.split(used, group_starts(counts[used])):
            # The added count makes the shape nearly flat where counts are sparse.
            shape = np.zeros(bins.K)
            shape[group] = counts[group] + 1
            span = f"{group[0]}-{group[-1]}" if group.size > 1 else f"{group[0]}"
            background = Background(shape[rows] / shape.sum(), name=f"{self.name} {span}")
            # Adding Jeffreys' half to every group would bias their sum upwards.
            background.gamma = (max(float(counts[group].sum()), FREE[0]), self.gamma[1])
            backgrounds.append(background)
        return backgrounds


def group_starts(counts: Array) -> list[int]:
    """Return where each group but the first starts, in a run of off-source counts."""
    starts, held = [], 0.0
    for position, count in enumerate(counts.tolist()):
        if position and max(held, count) >= GROUP_COUNT:
            starts.append(position)
            held = 0.0
        held += count
    step = len(starts) // MAX_GROUPS + 1
    return starts[step - 1 :: step]
