"""The chance that an object is detected, as a function of its true value."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from binference._checks import as_choice, as_float, frozen, refuse
from binference._types import Array
from binference.bins import Basis, Bins
from binference.bins.per_bin import refuse_bins
from binference.bins.quadrature import evaluate
from binference.inputs.binned.tallies import effective_counts, event_flags, event_weights

MODES = ("on_truth", "on_measurement")
SCALES = ("probability", "exposure", "relative")  # a product has the later of two scales
ROUNDING = 1e-6  # by how much a single-precision probability may exceed one


def _check_range(values: Array, scale: str) -> None:
    """Refuse values that `scale` does not allow; NaN may still turn out to be masked."""
    refuse(
        (values < 0) | np.isinf(values),
        values,
        "selection is negative or infinite",
        "Use 0 where nothing can be detected.",
    )
    refuse(
        (values > 1 + ROUNDING) & (scale == "probability"),
        values,
        "selection is a probability, but exceeds 1",
        "Divide percentages by 100, or use Selection(..., scale='exposure') or scale='relative'.",
    )


def _refuse_finer(shape: tuple[int, ...], bins: Bins) -> None:
    """Name the basis that would take a map of this `shape`, if it splits every bin alike."""
    parts = shape[0] // bins.shape[0] if shape and bins.ordered else 0
    if parts > 1 and shape == tuple(parts * size for size in bins.shape):
        raise ValueError(
            f"selection has shape {shape}, which is {parts} times finer than the bins' "
            f"{bins.shape}. To use it as it is, fit on Basis(bins, resolution={parts})."
        )


@dataclass(frozen=True, eq=False)
class Factor:
    """The part of a selection that acts in one mode.

    Attributes
    ----------
    values : object
        A function of the true value, or whatever `Bins.per_bin` reads.
    scale : str
        As in `Selection`.
    basis : Basis, optional
        Given if `values` is the efficiency of a response, on the pieces of this basis.
    bins : Bins, optional
        Given if `values` was tallied from injections in these bins.
    injected, found : ndarray, optional
        The effective numbers of injections in each of `bins`.
    """

    values: Any
    scale: str
    basis: Basis | None = None
    bins: Bins | None = None
    injected: Array | None = None
    found: Array | None = None

    def __call__(self, z: Array) -> Array:
        """Evaluate a factor that is a function, and check what it returns."""
        values = evaluate(self.values, z, "The selection function")
        refuse(np.isnan(values), None, "selection is NaN", "Return 0 where nothing is detected.")
        _check_range(values, self.scale)
        return values

    def on_pieces(self, basis: Basis, occupied: Array | None) -> Array:
        """Average the factor over each piece of `basis`."""
        if callable(self.values):
            return basis.average(self)
        if self.basis is not None:
            if self.basis.order != basis.order or self.basis.cells != basis.cells:
                raise ValueError(
                    "This selection is the efficiency of a response on other bins. "
                    "Build the response on the bins or basis that you want to fit."
                )
            return np.array(self.values)
        bins, index = self.grid(basis)
        values = bins.per_bin(self.values, "selection")
        refuse_bins(np.isnan(values), bins, "selection is NaN", "Use 0 where nothing is detected.")
        if self.injected is not None:
            needed = np.bincount(index, occupied, bins.K) > 0
            refuse_bins(
                needed & (self.injected == 0),
                bins,
                "selection is unknown, for lack of injections,",
                "Inject there, use wider bins, or remove those bins with Bins(..., mask=...).",
            )
        return values[index]

    def grid(self, basis: Basis) -> tuple[Bins, Array]:
        """Return the bins or cells that `values` refers to, and each piece's place in them."""
        cells = basis.cells
        if self.bins is None:
            per_cell = np.shape(self.values) in ((cells.K,), cells.shape)
            if not per_cell:
                _refuse_finer(np.shape(self.values), basis.bins)
        elif self.bins in (basis.bins, cells):
            per_cell = self.bins == cells
        else:
            raise ValueError(
                f"selection was tallied in {self.bins!r}, but the fit uses {basis.bins!r}. "
                "Pass the same bins to Selection.from_injections."
            )
        return (cells, basis.piece_cell) if per_cell else (basis.bins, basis.piece_bin)


class Selection:
    """How likely an object is to be in the catalogue, given its true value.

    Parameters
    ----------
    values : float, array_like, dict, Series or DataArray
        One value per bin (flat or grid-shaped), or per cell of a finer `Basis`. Labelled values
        are matched by label. A bin with value 0 cannot be seen, and is reported as unknown.
    mode : {"on_truth", "on_measurement"}
        What decides detection: the true value (a completeness map), or the measured data (a cut
        on a noisy flux). Either way, the likelihoods must not be corrected for the selection.
    scale : {"probability", "relative", "exposure"}
        Whether `values` are probabilities, are known only up to a factor (enough for fractions
        but not for rates), or are expected detections per unit rate, which may exceed one.

    Attributes
    ----------
    factors : dict of str to Factor
        The part that acts in each mode.
    tallied : bool
        Whether it was estimated from a finite sample.

    Examples
    --------
    >>> from binference.bins import Bins
    >>> Selection({"b": 0.2, "a": 0.9}, "on_measurement").on_pieces(Bins.categories(["a", "b"]))
    (array([1., 1.]), array([0.9, 0.2]))
    """

    def __init__(self, values: Any, mode: str, scale: str = "probability") -> None:
        as_choice(mode, "mode", MODES)
        as_choice(scale, "scale", SCALES)
        if not callable(values):
            numbers = list(values.values()) if isinstance(values, Mapping) else values
            _check_range(as_float(numbers, "selection"), scale)
            values = deepcopy(values)
        self.factors = {mode: Factor(values, scale)}
        self.tallied = False

    @classmethod
    def _from_factors(cls, factors: dict[str, Factor], tallied: bool) -> Selection:
        selection = cls.__new__(cls)
        selection.factors, selection.tallied = factors, tallied
        return selection

    @classmethod
    def from_function(
        cls, function: Callable[[Array], Any], mode: str, scale: str = "probability"
    ) -> Selection:
        """Use a vectorised function of the true value, which may vary within bins.

        Parameters
        ----------
        function : callable
            Maps true values of shape (n,), or (n, ndim) on a grid, to shape (n,).
        mode, scale : str
            As in `Selection`.

        Examples
        --------
        >>> from binference.bins import Bins
        >>> Selection.from_function(lambda z: 1 - z, "on_truth").on_pieces(Bins([0, 0.5, 1]))
        (array([0.75, 0.25]), array([0.75, 0.25]))
        """
        if not callable(function):
            raise TypeError("function must be callable. For values, use Selection(values, mode).")
        return cls(function, mode, scale)

    @classmethod
    def from_injections(
        cls, true: Any, found: Any, bins: Bins | Basis, mode: str, weights: Any = None
    ) -> Selection:
        """Estimate detection probabilities from simulated objects.

        If ``F`` of ``I`` (effective) injections in a bin were found, a fit gives its efficiency
        the prior Beta(1/2 + F, 1/2 + I - F). With ``fix_inputs=True`` it uses ``F / I``, or
        ``0.5 / (I + 1)`` where none was found: that bin is hard to see rather than invisible.

        Parameters
        ----------
        true : array_like of shape (n,) or (n, ndim)
            True values or labels of all injections, found or not.
        found : array_like of bool of shape (n,)
            Which of them were detected.
        bins : Bins or Basis
            Those of the fit. Injections outside them are not used.
        mode : str
            As in `Selection`.
        weights : array_like of shape (n,), optional
            Needed unless the injections are flat within each bin: ``1 / p(z)`` for injections
            drawn from ``p`` on linear bins, and ``1 / (z * p(z))`` on logarithmic ones.

        Examples
        --------
        >>> from binference.bins import Bins
        >>> bins = Bins([0, 1, 2])
        >>> selection = Selection.from_injections([0.2, 0.7, 1.5], [1, 0, 0], bins, "on_truth")
        >>> selection.on_pieces(bins)[1]
        array([0.5 , 0.25])
        """
        as_choice(mode, "mode", MODES)
        cells = Basis.coerce(bins).cells
        if cells.ordered:
            refuse(np.isnan(as_float(true, "true")), None, "true is NaN", "Remove those entries.")
        cell = cells.index(true)
        found = event_flags(found, true, cell.size)
        weights = event_weights(weights, true, cell.size)
        refuse(weights < 0, weights, "weights is negative", "Injections need weights of 0 or more.")
        inside = cell >= 0
        cell, found, weights = cell[inside], found[inside], weights[inside]
        total, injected = effective_counts(cell, weights, cells.K)
        fraction = np.bincount(cell, weights * found, cells.K) / np.where(total > 0, total, 1)
        # With nothing found, take the mean of the Jeffreys posterior, Beta(1/2, 1/2 + I).
        estimate = np.where(fraction > 0, fraction, 0.5 / (injected + 1)) * (injected > 0)
        factor = Factor(
            frozen(estimate),
            "probability",
            bins=cells,
            injected=frozen(injected),
            found=frozen(injected * fraction),
        )
        return cls._from_factors({mode: factor}, tallied=True)

    @classmethod
    def combined(cls, on_truth: Any, on_measurement: Any) -> Selection:
        """Apply a selection on the true value, and then one on the measurement.

        Parameters
        ----------
        on_truth, on_measurement : Selection, or probabilities as `Selection` takes them
            The second is conditional on passing the first. The overall efficiency of a bin is
            the average of their product, not the product of their averages.

        Examples
        --------
        >>> from binference.bins import Bins
        >>> Selection.combined([1.0, 0.5], [0.8, 0.4]).on_pieces(Bins.categories(2))
        (array([1. , 0.5]), array([0.8, 0.2]))
        """
        parts = [
            part if isinstance(part, Selection) else cls(part, mode)
            for part, mode in zip((on_truth, on_measurement), MODES, strict=True)
        ]
        if (modes := tuple(part.mode for part in parts)) != MODES:
            raise ValueError(f"combined takes selections with the modes {MODES}, not {modes}.")
        factors = parts[0].factors | parts[1].factors
        return cls._from_factors(factors, any(part.tallied for part in parts))

    @classmethod
    def coerce(cls, selection: Any, selection_mode: str | None = None) -> Selection | None:
        """Read the `selection` and `selection_mode` arguments of a constructor or a fit."""
        if selection is None:
            if selection_mode is not None:
                raise ValueError("selection_mode was given without a selection. Pass both.")
            return None
        if isinstance(selection, Selection):
            if selection_mode not in (None, selection.mode):
                raise ValueError(
                    f"selection_mode is {selection_mode!r}, but the Selection has the mode "
                    f"{selection.mode!r}. Leave selection_mode out."
                )
            return selection
        if selection_mode is None:
            raise ValueError(
                "selection needs a selection_mode, since the two give different answers: "
                "'on_truth' if detection depends on the true value (a completeness map), or "
                "'on_measurement' if it depends on the measured data (a cut on a noisy flux)."
            )
        return cls(selection, as_choice(selection_mode, "selection_mode", MODES))

    @property
    def mode(self) -> str:
        """``"on_truth"``, ``"on_measurement"`` or ``"combined"``."""
        return next(iter(self.factors)) if len(self.factors) == 1 else "combined"

    @property
    def scale(self) -> str:
        """``"probability"``, ``"exposure"`` or ``"relative"``."""
        return max((factor.scale for factor in self.factors.values()), key=SCALES.index)

    @property
    def truth_function(self) -> Callable[[Array], Array] | None:
        """The part that acts on the true value, if it is a function."""
        factor = self.factors.get("on_truth")
        return factor if factor and callable(factor.values) else None

    @property
    def replaceable(self) -> bool:
        """False if it holds the efficiency of a response, which belongs with the rows."""
        return all(factor.basis is None for factor in self.factors.values())

    def replaced_by(self, new: Selection | None) -> Selection | None:
        """Return `new`, joined to the efficiency of a response if this selection holds one."""
        if self.replaceable:
            return new
        own = self.factors["on_measurement"]
        if new is None:
            return self._from_factors({"on_measurement": own}, self.tallied)
        if new.factors.get("on_measurement", own) is not own:
            raise ValueError(
                "selection acts on the measurement, but the response already says what is "
                "measured. Leave measured bins out with from_binned(..., use=...), or put the "
                "loss in the response. A selection 'on_truth' can be added."
            )
        factors = new.factors | {"on_measurement": own}
        return self._from_factors(factors, self.tallied or new.tallied)

    def on_pieces(self, basis: Bins | Basis, occupied: Array | None = None) -> tuple[Array, Array]:
        """Average the selection over each bin, or each piece of a basis.

        Parameters
        ----------
        basis : Bins or Basis
            Where to average.
        occupied : ndarray of bool, optional
            The pieces where objects may lie; all by default. Those must have injections, if the
            selection comes from injections. Others without any get an efficiency of zero.

        Returns
        -------
        tilt : ndarray
            The factor on each column of the likelihoods.
        efficiency : ndarray
            The expected number of detections per object.
        """
        basis = Basis.coerce(basis)
        means = {mode: factor.on_pieces(basis, occupied) for mode, factor in self.factors.items()}
        tilt = means.get("on_truth", np.ones(basis.n_pieces))
        if sum(callable(factor.values) for factor in self.factors.values()) == 2:
            first, second = self.factors.values()
            efficiency = basis.average(lambda z: first(z) * second(z))
        else:
            efficiency = tilt * means.get("on_measurement", 1.0)
        return tilt, np.minimum(efficiency, 1.0) if self.scale == "probability" else efficiency

    def __repr__(self) -> str:
        tallied = ", tallied" if self.tallied else ""
        return f"Selection(mode={self.mode!r}, scale={self.scale!r}{tallied})"
