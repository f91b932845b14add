"""Likelihoods from posterior samples."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np

from binference._checks import as_choice, as_count, first_entries, refuse
from binference._types import Array
from binference.bins import Basis, Bins, Density
from binference.bins.density import Histogram
from binference.errors import warn
from binference.inputs.interim import first_entry, read_prior
from binference.inputs.objects import default_ids
from binference.inputs.sampled.importance import SampleSource, position_bins
from binference.inputs.sampled.ragged import Ragged
from binference.inputs.source import Convertible
from binference.inputs.tables.frames import check_frame


class FromSamples(Convertible):
    """The constructor for posterior samples."""

    @classmethod
    def from_samples(
        cls,
        samples: Any,
        bins: Bins | Basis | None = None,
        interim: Any = None,
        sample_weights: Any = None,
        min_samples: int = 20,
        floor: float = 0.0,
        keep_samples: bool = True,
        *,
        components: Any = None,
        interim_representation: str | None = None,
        **options: Any,
    ) -> Self:
        """Divide the interim prior out of each object's posterior samples.

        Each sample adds ``T'(z) / interim(z)`` to its bin, and the sum is divided by the bin's
        width in ``u``. Rows are sparse if under 10% of the entries are non-zero. Few samples make
        noisy rows, which pull the population towards the interim prior; `infer` corrects for that.

        ``meta`` holds for each object its ``outside_fraction``, the share of its samples' weight
        outside the bins; ``n_eff``, the effective number of samples inside; and ``sentinel``, a
        value such as -99 found outside, or 0.

        Parameters
        ----------
        samples : array_like of shape (N, S) or (N, S, ndim), or a list, dict or Series of arrays
            One row or entry for each object; dict keys and an index become ids. Samples that are
            NaN or masked on every axis are padding. On categories they are labels.
        bins : Bins or Basis
            Give either these or `components`.
        interim : "flat", callable, distribution, Density or array_like
            The prior that the samples were drawn under; required. Anything that `Density.coerce`
            takes, shared or one per object, or its density per unit ``z`` at each sample,
            arranged as `samples`. Bins that every prior excludes are `unconstrained`; a bin
            that only some exclude gets a likelihood of zero for those objects, unless that
            visibly cuts their likelihood off, which is an error.
        sample_weights : array_like, optional
            Importance or nested-sampling weights, arranged as `samples`, at any scale.
        min_samples : int, optional
            Warn if an object has fewer effective samples inside the bins.
        floor : float, optional
            Raise every entry to at least this fraction of its row's largest.
        keep_samples : bool, optional
            Whether to keep a copy of the samples, for `on_basis` and for values within the bins.
            Without it only a table of counts, smaller than the rows, is kept. `sample_variance`
            then still works, unless there are `components`.
        components : mapping of label to density, optional
            Infer the fractions of categories, each with its own **normalised** density over the
            sampled quantity: a function, a distribution, or a Series indexed by ``z``. A
            DataFrame with a column for each serves too. The row is the mean of density / interim.
        interim_representation : {"mass", "density", "sample"}, optional
            What an array of `interim` holds, where its shape and the bins leave that open.
        **options
            `weights`, `selection` and the others that `Likelihoods` takes.

        Examples
        --------
        >>> from binference.bins import Bins
        >>> from binference.inputs.likelihoods import Likelihoods
        >>> samples = [[0.5, 0.6, 1.5, 2.5], [2.0, 9.0]]
        >>> lk = Likelihoods.from_samples(samples, Bins([0, 1, 3]), "flat", min_samples=1)
        >>> lk.values  # the second bin is twice as wide
        array([[1. , 0.5],
               [0. , 1. ]])
        >>> lk.meta["outside_fraction"]
        array([0. , 0.5])
        """
        if (bins is None) == (components is None):
            raise TypeError("from_samples needs either bins or components, and not both.")
        if interim is None:
            raise TypeError(
                "from_samples needs interim, the prior that the samples were drawn under. If "
                "that was uniform in the bins' measure, pass interim='flat'."
            )
        if not 0 <= floor < 1:
            raise ValueError(f"floor must be at least 0 and below 1, not {floor!r}.")
        min_samples = as_count(min_samples, "min_samples", 0)
        grid = None if bins is None else Basis.coerce(bins).bins
        if grid is None or grid.ordered:
            check_frame(samples, "samples")
        draws = Ragged.read(samples, "samples", () if grid is None else grid.names)
        default_ids(options, draws.labels)
        ids = options["ids"] if draws.labels is None else draws.labels

        prior = _read_interim(interim, interim_representation, draws, grid, ids)
        weights = None
        if sample_weights is not None:
            weights = Ragged.read(sample_weights, "sample_weights").aligned(draws, ids)
        source = SampleSource(draws, _count_axes(draws, grid), prior, weights, floor, keep_samples)
        if grid is None:
            source = _with_components(source, components)
        elif not grid.ordered:
            source = _with_labels(source, grid)
        target = source.categories or bins
        assert target is not None

        made: Any = cls._from_source(_owned(source) if keep_samples else source, target, **options)
        if not keep_samples:
            made.source = None
        _warn_of_poor_samples(made.meta, min_samples)
        return made


def _count_axes(samples: Ragged, bins: Bins | None) -> int:
    """Return the number of axes of a sample, which must be that of the bins."""
    shapes = {shape or (1,) for shape in samples.item_shapes}
    ndim = min(shapes, default=(1,))[0] if bins is None else bins.ndim
    if shapes - {(ndim,)}:
        raise ValueError(
            f"Each sample must be {ndim} number{'s' * (ndim > 1)}, but samples holds the shapes "
            f"{sorted(shapes)[:3]}. Order its axes as (objects, samples, axes of the bins)."
        )
    return ndim


def _read_interim(
    interim: Any, representation: str | None, samples: Ragged, bins: Bins | None, ids: Any
) -> Density | Ragged:
    """Return the prior as a density, or as its value at each sample."""
    if representation is not None:
        as_choice(representation, "interim_representation", ("mass", "density", "sample"))
    first = first_entry(interim)
    if representation == "sample" or (representation is None and np.ndim(first) > 0):
        values = Ragged.read(interim, "interim")
        shapes = {(n, *item) for n in np.unique(values.counts) for item in values.item_shapes}
        whole = {(len(values), *shape) for shape in shapes}
        binned = bins is not None and (
            shapes in ({(bins.K,)}, {bins.shape}) or whole == {bins.shape}
        )
        if representation == "sample" or not binned:
            return values.aligned(samples, ids)
        if values.item_shapes == {()} and np.array_equal(values.counts, samples.counts):
            raise ValueError(
                "interim could hold a value for each sample or for each bin. Say which with "
                "interim_representation='sample', 'mass' or 'density'."
            )
    return read_prior(interim, representation, bins, len(samples), ids)


def _with_components(source: SampleSource, components: Any) -> SampleSource:
    if not hasattr(components, "items"):
        raise TypeError("components must map each label to a density, as a dict or DataFrame does.")
    pairs = list(components.items())
    densities = tuple(
        Density.coerce(density, None, name=f"components[{label!r}]") for label, density in pairs
    )
    if any(density.n_objects is not None for density in densities):
        raise ValueError("Each of components must be one density, shared by all objects.")
    categories = Bins.categories([label for label, _ in pairs])
    return replace(source, categories=categories, components=densities)


def _with_labels(source: SampleSource, categories: Bins) -> SampleSource:
    """Turn samples that are labels into positions, which can be binned like any number."""
    samples, interim, grid = source.samples, source.interim, position_bins(categories)

    def positions(labels: Array) -> Array:
        index = categories.index(labels)
        # Only NaN differs from itself.
        return np.where(np.ma.filled(labels != labels, True), np.nan, index)

    data = np.fromiter(map(positions, samples.data), object, len(samples))
    refuse(
        np.array([np.any(row < 0) for row in data]),
        None,
        f"samples holds values that are not among {categories}, counting by object,",
        "For categories with a density over the sampled quantity, pass components= and no bins.",
    )
    if isinstance(interim, Density):
        interim = Histogram(interim.masses(categories), grid)
    samples = replace(samples, data=data, nested=True)
    return replace(source, samples=samples, interim=interim, categories=categories)


def _owned(source: SampleSource) -> SampleSource:
    """Return a source that later changes to the caller's arrays cannot reach."""
    return replace(
        source,
        samples=source.samples.copy(),
        interim=source.interim.copy() if isinstance(source.interim, Ragged) else source.interim,
        weights=None if source.weights is None else source.weights.copy(),
    )


def _warn_of_poor_samples(meta: dict[str, Any], min_samples: int) -> None:
    sentinel, n_eff = meta["sentinel"], meta["n_eff"]
    if sentinel.any():
        warn(
            "samples holds what look like codes for missing values in "
            f"{first_entries(sentinel != 0, sentinel, 'objects')}. They were counted as outside "
            "the bins; replace them with NaN to leave them out."
        )
    # An object with no samples inside is left only if a background explains it.
    few = (n_eff > 0) & (n_eff < min_samples * (1 - 1e-9))
    if few.any():
        warn(
            f"There are fewer than {min_samples} effective samples inside the bins for "
            f"{first_entries(few, n_eff, 'objects')}, which pulls the population towards the "
            "interim prior. Draw more, and check that samples has a row for each object."
        )
