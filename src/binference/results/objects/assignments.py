"""The bins and values of the fitted objects: probabilities, joint draws and histograms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from binference._arrays import draw_entropy
from binference._checks import as_count
from binference._types import Array, Matrix, Seed
from binference.inputs.values import draw_values
from binference.results.objects.columns import ColumnDraws, frame
from binference.results.objects.subsets import membership, read_subsets
from binference.rows import labels, passes, thinning
from binference.rows.limits import check_size

_FEWER = "Ask for fewer draws, objects or groups."


class JointDraws(NamedTuple):
    """Draws of the `fractions`, (n_draws, K), each with the objects' `bins`, (n_draws, objects)."""

    fractions: Array
    bins: Array


class Assignments(ColumnDraws):
    """The outputs that place the fitted objects."""

    def assignment_probabilities(
        self,
        idx: Any = None,
        *,
        units: Any = None,
        depth: int | None = None,
        as_frame: bool = False,
        out: Any = None,
    ) -> Any:
        """Return each object's posterior probability of lying in each bin.

        These use the inferred population as each object's prior, and include its uncertainty.
        With backgrounds, a row sums to the probability that the object is not one of theirs.

        Parameters
        ----------
        idx : int, slice or array_like, optional
            The objects, as for `Likelihoods.subset`. All by default.
        units, depth : optional
            Reporting units to give in place of the bins, as `PopulationResult.rebin` takes them.
        as_frame : bool
            Whether to return a DataFrame labelled by id and bin; needs the `pandas` extra.
        out : array_like, optional
            Where to write the result, block by block: a memmap, or an HDF5 or Zarr array.

        Returns
        -------
        ndarray or DataFrame of shape (n_objects, K)

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods([[1, 0], [0, 1], [1, 1]], weights=[900, 100, 1]), rng=0)
        >>> result.assignment_probabilities([2]).round(1)  # the undecided object
        array([[0.9, 0.1]])
        """
        if as_frame and out is not None:
            raise ValueError(
                "A DataFrame cannot be written to out. Pass as_frame or out, not both."
            )
        groups, names = self._units(units, depth)
        table = self._probabilities(idx, groups, out)
        return frame(table, self._objects(idx), names) if as_frame else table

    def background_probabilities(self, idx: Any = None, *, as_frame: bool = False) -> Any:
        """Return each object's probability of belonging to each background.

        The arguments are those of `assignment_probabilities`.
        """
        layout = self.model.layout
        table = self._probabilities(idx, layout.groups[:, self.model.bins.K :])
        names = [part.name for part in layout.backgrounds]
        return frame(table, self._objects(idx), names) if as_frame else table

    def sample_assignments(
        self, idx: Any = None, n_draws: int = 500, rng: Seed = None
    ) -> JointDraws:
        """Draw the population and the objects' bins together.

        A row that stands for several objects gives the bin of one of them. The backgrounds are
        numbered on from K.

        Parameters
        ----------
        idx : int, slice or array_like, optional
            The objects; all by default.
        n_draws : int
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        fractions : ndarray of shape (n_draws, K)
        bins : ndarray of int of shape (n_draws, n_objects)

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> infer(Likelihoods(np.eye(2)), rng=0).sample_assignments(n_draws=2).bins.tolist()
        [[0, 1], [0, 1]]
        """
        layout, picks = self.model.layout, self._spread(as_count(n_draws, "n_draws"))
        pieces = self._draw_pieces(idx, picks, np.random.default_rng(rng))
        logs = layout.log_fractions(self._log_rates[picks], self._record(picks).get("efficiency"))
        return JointDraws(layout.to_bins(np.exp(logs)), layout.groups.indices[pieces])

    def sample_values(
        self,
        idx: Any = None,
        n_draws: int = 500,
        rng: Seed = None,
        loglike: Callable[[Array, Array], Any] | None = None,
    ) -> Array:
        """Draw the objects' true values, jointly.

        Within its bin, a value follows what the input knows: a truncated Gaussian, the object's
        own samples, or its likelihood on fine steps. A table knows nothing there, and is taken as
        flat, with a warning. An object that falls to a background gets NaN.

        Parameters
        ----------
        idx, n_draws, rng : optional
            As for `sample_assignments`, whose bins these values lie in if the seed is the same.
        loglike : callable, optional
            ``loglike(z, i)``, the log-likelihood at the values `z` of the objects at the positions
            `i`, which broadcast against each other. It sets the shape within the bins.

        Returns
        -------
        ndarray of shape (n_draws, n_objects), or (n_draws, n_objects, ndim) on a grid

        Examples
        --------
        >>> from binference import Bins, Likelihoods, infer
        >>> lk = Likelihoods.from_gaussian([0.2, 1.7], 0.01, Bins([0, 1, 2]))
        >>> infer(lk, rng=0).sample_values(rng=0).mean(axis=0).round(2)
        array([0.2, 1.7])
        """
        generator, picks = np.random.default_rng(rng), self._spread(as_count(n_draws, "n_draws"))
        pieces = self._draw_pieces(idx, picks, generator)
        return draw_values(self.model.likelihoods, self._positions(idx), pieces, loglike, generator)

    def realized_counts(
        self,
        n_draws: int = 500,
        rng: Seed = None,
        full: bool = False,
        *,
        groups: Any = None,
        weights: Any = None,
    ) -> Any:
        """Draw the histogram of the true bins of these very objects.

        The fractions describe the population that the objects came from, and so stay uncertain
        even when every object is measured exactly. These counts do not.

        Parameters
        ----------
        n_draws : int
        rng : int or numpy.random.Generator, optional
        full : bool
            Whether to add the objects that the selection missed.
        groups : array_like, Series, dict or DataFrame, optional
            Subsets, such as tomographic bins: a label for each object (a missing one means no
            group), or a boolean mask for each group, in which case they may overlap.
        weights : array_like or Series of shape (N,), optional
            What each object adds to its bin, such as a lensing weight. They leave the fit as it is.

        Returns
        -------
        ndarray of shape (n_draws, K), or a dict of them by group
            Integers, unless there are `weights`. The draws are joint across the groups.

        Examples
        --------
        >>> from binference import Likelihoods, infer
        >>> result = infer(Likelihoods(np.eye(2), weights=[7, 3]), rng=0)
        >>> result.realized_counts(2)
        array([[7, 3],
               [7, 3]])
        >>> result.realized_counts(1, groups=["near", "far"], weights=[1, 0.5])
        {'far': array([[0. , 1.5]]), 'near': array([[7., 0.]])}
        """
        data, generator = self.model.likelihoods, np.random.default_rng(rng)
        plain = groups is None and weights is None
        self._check_counts(full, plain)
        subsets = {None: np.arange(data.N)} if groups is None else read_subsets(groups, data)
        size = as_count(n_draws, "n_draws") * len(subsets) * data.shape[1]
        check_size(size, "The counts", _FEWER)
        picks, to_bins = self._spread(n_draws), self._units(None, None)[0]
        if plain and not self._folded:
            entropy = draw_entropy(generator)
            drawn = [data.rows.sum(labels.label_counts, self._columns(picks), entropy)]
        else:
            drawn = list(self._subset_counts(membership(subsets, weights, data), picks, generator))
        counts = [part @ to_bins for part in drawn]
        if weights is None:
            counts = [np.rint(part).astype(np.int64) for part in counts]
        if full:
            return counts[0] + generator.poisson(self._missed(picks))
        return counts[0] if groups is None else dict(zip(subsets, counts, strict=True))

    def _check_counts(self, full: bool, plain: bool) -> None:
        data = self.model.likelihoods
        if data.fractional:
            raise ValueError(
                "Realised counts need whole objects, but these weights are fractional. Fit without "
                "them and pass them here as weights=, or for their mean use likelihoods.weights @ "
                "assignment_probabilities()."
            )
        if full and not plain:
            raise ValueError(
                "full=True adds the missed objects, which have no group and no weight. Leave out "
                "full, or groups and weights."
            )
        if full and data.selection is not None and data.selection.scale != "probability":
            raise ValueError(
                "full=True counts the missed objects, so the selection must be a probability, "
                f"but it has scale={data.selection.scale!r}."
            )

    def _missed(self, picks: Array) -> Array:
        """Return the expected number of missed objects in each bin."""
        layout = self.model.layout
        seen = self._record(picks).get("efficiency", layout.piece_efficiency)
        pieces = layout.to_pieces(self._component_rates()[picks]) * (1 - seen)
        return np.maximum(pieces @ layout.groups[: len(layout.seen), : self.model.bins.K], 0)

    def _subset_counts(self, members: Matrix, picks: Array, rng: np.random.Generator) -> Array:
        """Return the summed weights in each column, of shape (subsets, draws, columns)."""
        data = self.model.likelihoods
        sums = np.zeros((len(picks), members.shape[1], data.shape[1]))
        if self._folded:
            for total, shares in zip(sums, self._shares(picks), strict=True):
                total += members.T @ labels.split(data.weights.astype(np.int64), shares, rng)
        else:
            arguments = self._columns(picks), draw_entropy(rng), members
            for present, part in data.rows.map(labels.subset_counts, *arguments):
                sums[:, present] += part
        return sums.swapaxes(0, 1)

    def _draw_pieces(self, idx: Any, picks: Array, rng: np.random.Generator) -> Array:
        """Draw the stored column of each object: shape (draws, objects)."""
        data = self._objects(idx)
        check_size(len(picks) * data.N, "The draws", _FEWER)
        if self._folded:
            rows = self._positions(idx)
            return np.array([thinning.search(each[rows], rng) for each in self._shares(picks)])
        return data.rows.stack(labels.draw, self._columns(picks), draw_entropy(rng)).T

    def _probabilities(self, idx: Any, groups: Matrix, out: Any = None) -> Any:
        if not self._folded:
            rows = self._objects(idx).rows
            return rows.stack(passes.responsibilities, self._columns(), groups, out=out)
        picks = self._response_picks()
        mean: Any = sum(self._shares(picks))
        table = mean[self._positions(idx)] @ groups / len(picks)
        if out is None:
            return table
        if np.shape(out) != table.shape or not np.can_cast(float, out.dtype, "same_kind"):
            raise ValueError(f"out must be an array of floats of shape {table.shape}.")
        out[:] = table
        return out
