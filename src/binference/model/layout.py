"""How the sampled rates relate to the stored columns and to the reported bins.

Engines work with the expected number of *detected* objects from each component that can be seen,
followed by that from each background that is not fixed. In those units the log-likelihood of
every model is ``sum_i w_i log(L_i . design(rates)) - sum(rates)``.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from binference._arrays import indicator
from binference._types import Array, Matrix
from binference.inputs import Likelihoods
from binference.priors.simplex import normalised
from binference.rows.term import Design


class Layout:
    """The components and backgrounds of a catalogue.

    Attributes
    ----------
    active : ndarray of bool of shape (basis.size,)
        The components that can be seen.
    size : int
        Their number.
    efficiency : ndarray of shape (size,)
        The selection of each, on its true scale.
    masses, detected : csr_array of shape (K, size)
        The share of each component, and of its detected objects, in each bin.
    unconstrained : ndarray of bool of shape (K,)
        The bins that cannot be seen, in whole or in part.
    seen : ndarray of bool of shape (basis.n_pieces,)
        The pieces that can be seen.
    piece_tilt, piece_efficiency : ndarray of shape (basis.n_pieces,)
        As from `Selection.on_pieces`.
    used : ndarray of bool
        The stored columns of the pieces that can be seen and of all backgrounds.
    columns : Design
        The detected rates of those columns.
    design : Design
        The vector over the stored columns, from the detected rates.
    groups : csr_array of shape (columns, K + backgrounds)
        The bin or background of each stored column.
    """

    def __init__(self, likelihoods: Likelihoods) -> None:
        basis, selection = likelihoods.basis, likelihoods.selection
        n_bins, ones = likelihoods.bins.K, np.ones(basis.n_pieces)
        tilt = efficiency = ones
        if selection is not None:  # Likelihoods has checked that occupied pieces have injections
            tilt, efficiency = selection.on_pieces(basis, occupied=ones == 0)
        seen = (efficiency > 0) & ~likelihoods.unconstrained
        if not seen.any():
            raise ValueError("No bin can be seen: the selection or interim prior is zero in all.")
        kept = np.bincount(basis.piece_component, basis.piece_weight * seen, basis.size)
        self.active = kept > 0
        self.size = int(self.active.sum())
        self.unconstrained = np.bincount(basis.piece_bin, ~seen, n_bins) > 0

        owner = np.maximum(np.cumsum(self.active) - 1, 0)[basis.piece_component]
        weight = basis.piece_weight * seen / kept[self.active][owner]
        self.efficiency = np.bincount(owner, weight * efficiency, self.size)
        # Dividing last leaves factors of exactly one, which a design need not apply.
        tilted, detected = weight * [tilt, efficiency] / self.efficiency[owner]
        where, shape = (basis.piece_bin, owner), (n_bins, self.size)
        self.masses: Matrix = sparse.csr_array((weight, where), shape)
        self.detected: Matrix = sparse.csr_array((detected, where), shape)
        self.masses.eliminate_zeros()
        self.seen, self.piece_tilt, self.piece_efficiency = seen, tilt, efficiency
        self._weights = sparse.csr_array((weight, (np.arange(len(owner)), owner)))

        self.backgrounds = likelihoods.backgrounds
        self.free = np.array([part.fixed is None for part in self.backgrounds], bool)
        self.fixed = np.array([part.fixed or 0.0 for part in self.backgrounds], float)
        self.design = Design(
            self.size + int(self.free.sum()),
            np.concatenate([owner, self.size - 1 + np.cumsum(self.free)]),
            np.concatenate([tilted, self.free]),
            np.concatenate([0 * ones, self.fixed]),
        )
        self.used = used = np.append(seen, np.ones(len(self.free), bool))
        design = self.design
        shares = np.append(detected, self.free)[used]
        self.columns = Design(design.size, design.owner[used], shares, design.offset[used])
        group = np.concatenate([basis.piece_bin, n_bins + np.arange(len(self.free))])
        self.groups = indicator(group, n_bins + len(self.free))

    @property
    def gammas(self) -> list[tuple[float, float]]:
        """The shape and rate of the prior on the count of each background that is not fixed."""
        return [part.gamma for part in self.backgrounds if part.fixed is None]

    def efficiencies(self, efficiency: Array | None) -> Array:
        """Return the components' selection, from draws of the pieces'; None gives the nominal."""
        return self.efficiency if efficiency is None else efficiency @ self._weights

    def log_components(self, log_rates: Array, efficiency: Array | None = None) -> Array:
        """Return the logs of the components' true rates, from those of all the detected rates."""
        return log_rates[..., : self.size] - np.log(self.efficiencies(efficiency))

    def log_fractions(self, log_rates: Array, efficiency: Array | None = None) -> Array:
        """Return the logs of the components' fractions, from those of all the detected rates."""
        return normalised(self.log_components(log_rates, efficiency))

    def to_pieces(self, values: Array) -> Array:
        """Divide draws of the components' true fractions or rates among all the pieces."""
        return values @ self._weights.T

    def to_bins(self, values: Array, matrix: Matrix | None = None) -> Array:
        """Sum fractions or rates of the components into the bins, by `masses` or `matrix`."""
        flat = values.reshape(-1, self.size) @ (self.masses if matrix is None else matrix).T
        return np.ascontiguousarray(flat).reshape(*values.shape[:-1], self.masses.shape[0])

    def background_counts(self, log_rates: Array, fixed: Array | None = None) -> Array:
        """Return the expected count of every background, given any draws of the fixed ones."""
        counts = np.tile(self.fixed, (*log_rates.shape[:-1], 1)) if fixed is None else fixed.copy()
        counts[..., self.free] = np.exp(log_rates[..., self.size :])
        return counts
