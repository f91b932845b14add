"""Densities over the true value, such as interim priors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from binference._checks import as_choice, as_float, frozen, refuse
from binference._labels import axis_labels, match_labels, order_axes
from binference._types import Array
from binference.bins.bins import Bins
from binference.bins.edges import as_monotone
from binference.bins.overlap import overlap
from binference.bins.per_bin import bin_order, in_grid_order, shape_hint
from binference.bins.quadrature import average, evaluate


class Density:
    """A density per unit ``z``, not necessarily normalised; shared, or one for each object.

    Make one with `coerce` or `from_points`.

    Attributes
    ----------
    n_objects : int or None
        The number of objects if each has its own density.

    Examples
    --------
    >>> from binference.bins import Bins, Density
    >>> bins = Bins([0, 1, 3])
    >>> Density.coerce(lambda z: 2 * z, bins).masses(bins).round(6)
    array([1., 8.])
    >>> Density.coerce("flat", Bins.log(1, 100, 2))
    Density(flat in log z)
    """

    @property
    def n_objects(self) -> int | None:
        """The number of objects if each has its own density, else None."""
        return None

    @staticmethod
    def coerce(
        value: Any, bins: Bins | None, representation: str | None = None, name: str = "interim"
    ) -> Density:
        """Return the density that `value` describes.

        Parameters
        ----------
        value : "flat", callable, SciPy distribution, array_like, dict or Density
            "flat" is uniform in the measure of `bins`, and so log-uniform on `Bins.log`. Values
            per bin, in any form of `Bins.per_bin`, are flat in ``u`` within each bin. For one
            density per object, pass an (N, K) array, a distribution with parameters of length N,
            or a list of N functions or distributions.
        bins : Bins or None
            Without bins, "flat" is uniform in ``z``, and a Series is read by `from_points`.
        representation : {"mass", "density"}, optional
            What values per bin are. Required if the bins differ in volume.
        name : str, optional
            The argument to cite in errors.
        """
        if representation is not None:
            as_choice(representation, f"{name}_representation", ("mass", "density"))
        if isinstance(value, Density):
            return value
        if value is None or isinstance(value, str):
            if value != "flat":
                raise ValueError(
                    f"{name} must be 'flat', a function, a distribution or an array, not {value!r}."
                )
            return _Flat(bins)
        if _is_analytic(value):
            if bins is not None:
                bins.require_ordered(f"A function or distribution as {name}")
            return Distribution.read(value, name) or _Function(getattr(value, "pdf", value), name)
        if isinstance(value, list | tuple) and value and all(map(_is_analytic, value)):
            return _from_list(value, bins, name)
        if bins is not None:
            return _from_values(value, bins, representation, name)
        if (points := axis_labels(value, 0)) is None:
            raise ValueError(
                f"{name} has values but no bins or points to put them on. Pass a function, a "
                "distribution or Density.from_points(z, values)."
            )
        return Density.from_points(points, value, name)

    @staticmethod
    def from_points(z: Any, values: Any, name: str = "values") -> Density:
        """Return the density that is linear between `values` at the points `z`, and zero beyond.

        Examples
        --------
        >>> from binference.bins import Density
        >>> Density.from_points([0, 1, 2], [0, 1, 0]).pdf([0.5, 3])
        array([0.5, 0. ])
        """
        z, values = as_monotone(z, f"The points of {name}"), _checked(as_float(values, name), name)
        if values.shape != z.shape:
            raise ValueError(f"{name} has shape {values.shape} for {z.size} points.")
        order = np.argsort(z)
        line: Any = partial(np.interp, xp=z[order], fp=values[order], left=0, right=0)
        return _Function(line, name)

    def pdf(self, z: Any, objects: Array | None = None) -> Array:
        """Return the density at `z`, of shape (n,) in 1-D and (n, ndim) on a grid.

        With one density per object, `objects` gives the object of each point. Without it every
        object is evaluated at every point, which gives shape (N, n).
        """
        z = as_float(z, "z")
        if z.ndim == 0:
            return self.pdf(z[None], objects)[..., 0]
        if self.n_objects is None or objects is not None:
            return self._pdf(z, objects)
        everyone = np.arange(self.n_objects).repeat(len(z))
        return self._pdf(np.concatenate([z] * self.n_objects), everyone).reshape(-1, len(z))

    def _pdf(self, z: Array, objects: Any) -> Array:
        raise NotImplementedError

    def log_pdf(self, z: Array, objects: Array) -> Array:
        """Return the log density of m `objects` at z of shape (nodes, m) or (nodes, m, ndim)."""
        owners = None if self.n_objects is None else np.tile(objects, len(z))
        with np.errstate(divide="ignore"):
            return np.log(self.pdf(z.reshape(-1, *z.shape[2:]), owners)).reshape(z.shape[:2])

    def masses(self, bins: Bins) -> Array:
        """Return the integral over each bin, of shape (K,), or (N, K) with one per object."""
        if bins.is_linear:
            return average(self.pdf, bins) * bins.widths
        return average(lambda z: self.pdf(z) / bins.jacobian(z), bins) * bins.widths

    def log_masses(self, bins: Bins) -> Array:
        """Return the log of `masses`; for a distribution it stays finite far into the tails."""
        with np.errstate(divide="ignore"):
            return np.log(self.masses(bins))

    def is_flat_on(self, bins: Bins) -> bool:
        """Return whether this is the "flat" density of the measure of `bins`."""
        return False

    def subset(self, index: Any) -> Density:
        """Return the densities of the objects at `index`; a shared density is its own subset."""
        return self


@dataclass(frozen=True, repr=False)
class _Flat(Density):
    bins: Bins | None

    def is_flat_on(self, bins: Bins) -> bool:
        return self.bins is not None and self.bins.measures == bins.measures

    def _pdf(self, z: Array, objects: Any) -> Array:
        return np.ones(len(z)) if self.bins is None else self.bins.jacobian(z)

    def masses(self, bins: Bins) -> Array:
        if self.bins is None:
            return bins.volumes.copy()
        return bins.widths.copy() if self.is_flat_on(bins) else super().masses(bins)

    def __repr__(self) -> str:
        measures = self.bins.measures if self.bins else ()
        axes = ", ".join("z" if m.is_linear else f"{m.name} z" for m in measures)
        return f"Density(flat in {axes})" if axes else "Density(flat)"


@dataclass(frozen=True, repr=False)
class _Function(Density):
    function: Callable[[Array], Array]
    name: str

    def _pdf(self, z: Array, objects: Any) -> Array:
        values = evaluate(self.function, z)
        if values.size and not values.min() >= 0:
            first = np.flatnonzero(~(values >= 0))[0]
            raise ValueError(
                f"{self.name} is {values[first]:.6g} at z = {z[first]}. It must return a density, "
                "not its log."
            )
        return values

    def __repr__(self) -> str:
        return f"Density({getattr(self.function, '__name__', 'function')})"


@dataclass(frozen=True, repr=False, eq=False)
class Distribution(Density):
    """A univariate SciPy family; `parameters` are all scalars or all of shape (N,)."""

    family: Any
    parameters: dict[str, Array]
    name: str

    @classmethod
    def read(cls, value: Any, name: str, allow_nan: bool = False) -> Distribution | None:
        """Return a copy of a univariate SciPy distribution, or None if `value` is not one."""
        family = getattr(value, "dist", value)
        if not all(hasattr(family, attribute) for attribute in ("pdf", "logsf", "shapes")):
            return None
        keys = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
        given = dict(zip(keys, getattr(value, "args", ()), strict=False))
        given |= getattr(value, "kwds", {})
        parameters = {key: np.array(as_float(entry, name)) for key, entry in given.items()}
        labelled = {k: ids for k in given if (ids := axis_labels(given[k], 0)) is not None}
        for key, ids in labelled.items():
            order = match_labels(ids, next(iter(labelled.values())), f"The {key} of {name}")
            parameters[key] = parameters[key][order]
        if any(entry.ndim for entry in parameters.values()):
            columns = np.broadcast_arrays(*(entry.ravel() for entry in parameters.values()))
            parameters = dict(zip(parameters, columns, strict=True))
        made = cls(family, parameters, name)
        invalid = np.isnan(made.call("support")[0])
        if allow_nan:
            invalid &= ~np.isnan(np.array([*parameters.values()])).any(axis=0)
        refuse(invalid, None, f"{name} has invalid parameters", "Check its shape and scale.")
        return made

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a `method` of the family, with the objects along the last axis."""
        return getattr(self.family, method)(*arguments, **self.parameters)

    @property
    def n_objects(self) -> int | None:
        """The number of objects if each has its own density, else None."""
        return next((len(value) for value in self.parameters.values() if value.ndim), None)

    def _at(self, index: Any) -> dict[str, Array]:
        return {
            key: value[index] if value.ndim else value for key, value in self.parameters.items()
        }

    def _pdf(self, z: Array, objects: Any) -> Array:
        return self.family.pdf(z, **self._at(objects))

    def log_pdf(self, z: Array, objects: Array) -> Array:
        """Return SciPy's own log density, which does not underflow."""
        logs = self.family.logpdf(z, **self._at(objects))
        return np.where(logs == np.inf, -np.inf, logs)  # a pole has no mass of its own

    def masses(self, bins: Bins) -> Array:
        """Return the mass in each of `bins`."""
        return np.exp(self.log_masses(bins))

    def log_masses(self, bins: Bins) -> Array:
        """Return the log of `masses`, accurate in both tails."""
        if len(bins.edges) != 1:
            raise ValueError(
                f"{self.name} is a distribution of one variable, but the bins are {bins}. Pass a "
                "multivariate distribution or a function of z[:, 0], z[:, 1], ..."
            )
        edges, i, parameters = bins.edges[0], bins.axis_index[0], self._at(np.s_[:, None])
        low, high = (i, i + 1) if edges[0] < edges[1] else (i + 1, i)
        with np.errstate(divide="ignore", invalid="ignore"):
            below = self.family.logcdf(edges, **parameters)
            above = self.family.logsf(edges, **parameters)
            # Differences of the CDF lose every digit in the upper tail; those of the SF do not.
            upper = below[..., low] > above[..., low]
            large = np.where(upper, above[..., low], below[..., high])
            small = np.where(upper, above[..., high], below[..., low])
            return np.where(small < large, large + np.log(-np.expm1(small - large)), -np.inf)

    def subset(self, index: Any) -> Distribution:
        """Return the densities of the objects at `index`."""
        return replace(self, parameters=self._at(index))

    def __repr__(self) -> str:
        each = "" if self.n_objects is None else f", one for each of {self.n_objects} objects"
        return f"Density({self.family.name}{each})"


@dataclass(frozen=True, repr=False, eq=False)
class Histogram(Density):
    """Masses of shape (K,) or (N, K), spread evenly in ``u`` within `bins`."""

    values: Array
    bins: Bins

    @property
    def n_objects(self) -> int | None:
        """The number of objects if each has its own density, else None."""
        return len(self.values) if self.values.ndim == 2 else None

    def _pdf(self, z: Array, objects: Any) -> Array:
        index = self.bins.index(z)
        mass = self.values[index] if self.n_objects is None else self.values[objects, index]
        with np.errstate(all="ignore"):  # the measure may be undefined outside the bins
            return np.where(index < 0, 0, mass / self.bins.widths[index] * self.bins.jacobian(z))

    def masses(self, bins: Bins) -> Array:
        """Return the mass in each of `bins`."""
        if bins == self.bins:
            return self.values.copy()
        if not (bins.ordered and len(bins.edges) == len(self.bins.edges)):
            raise ValueError(f"A density given on {self.bins} cannot be moved to {bins}.")
        return self.values @ overlap(bins, self.bins).T

    def subset(self, index: Any) -> Density:
        """Return the densities of the objects at `index`."""
        return self if self.n_objects is None else replace(self, values=self.values[index])

    def __repr__(self) -> str:
        each = "" if self.n_objects is None else f", one for each of {self.n_objects} objects"
        return f"Density(values on {self.bins}{each})"


@dataclass(frozen=True, repr=False, eq=False)
class _Choice(Density):
    """For each object, one of several shared densities."""

    options: tuple[Density, ...]
    chosen: Array

    @property
    def n_objects(self) -> int:
        return len(self.chosen)

    def _pdf(self, z: Array, objects: Any) -> Array:
        chosen = self.chosen[objects]
        order = np.argsort(chosen, kind="stable")
        used, starts = np.unique(chosen[order], return_index=True)
        values = np.empty(len(z))
        for option, points in zip(used, np.split(order, starts[1:]), strict=False):
            values[points] = self.options[option].pdf(z[points])
        return values

    def masses(self, bins: Bins) -> Array:
        return np.exp(self.log_masses(bins))

    def log_masses(self, bins: Bins) -> Array:
        used, position = np.unique(self.chosen, return_inverse=True)
        table = np.array([self.options[option].log_masses(bins) for option in used])
        return table.reshape(-1, bins.K)[position]

    def subset(self, index: Any) -> Density:
        return replace(self, chosen=self.chosen[index])

    def __repr__(self) -> str:
        return f"Density(one for each of {self.n_objects} objects)"


def _is_analytic(value: Any) -> bool:
    # A column of a table may well be called "pdf", so the attribute has to be callable.
    return callable(value) or callable(getattr(value, "pdf", None))


def _from_list(values: Any, bins: Bins | None, name: str) -> Density:
    identities = np.fromiter(map(id, values), np.uint64)
    _, first, chosen = np.unique(identities, return_index=True, return_inverse=True)
    options = tuple(Density.coerce(values[i], bins, name=f"{name}[{i}]") for i in first)
    if any(option.n_objects is not None for option in options):
        raise ValueError(f"Each entry of {name} must be a single density, with scalar parameters.")
    return _Choice(options, chosen)


def _from_values(value: Any, bins: Bins, representation: str | None, name: str) -> Density:
    value = order_axes(value, bins.names)
    shape = () if isinstance(value, Mapping) else as_float(value, name).shape
    named = set(getattr(value, "dims", ())) == set(bins.names) != set()
    if len(shape) == len(bins.edges) == 1 and shape[0] > bins.shape[0] + 1:
        raise ValueError(
            f"{name} must have one value for each of the {bins.K} bins, but has shape {shape}. "
            "For a sample, such as a training set, pass np.histogram(values, edges)[0]; for a "
            "density on a finer grid, Density.from_points(z, values)."
        )
    if len(shape) < 2 or shape == bins.shape or named:
        values = bins.per_bin(value, name)
    elif shape[1:] == (bins.K,) or (not bins.ordered and axis_labels(value, 1) is not None):
        values = as_float(value, name).take(bin_order(bins, axis_labels(value, 1), name), axis=1)
    elif shape[1:] == bins.shape:
        values = bins.flatten(in_grid_order(bins, value, name))
    else:
        hint = shape_hint(bins, shape) or shape_hint(bins, shape[1:])
        raise ValueError(
            f"{name} must have a value for each of the {bins.K} bins, or a row of them for each "
            f"object, but has shape {shape}.{hint}"
        )
    if not _checked(values, name).any() and values.size:
        raise ValueError(f"{name} is zero in every bin.")
    if representation is None and not bins.equal_volumes:
        raise ValueError(
            f"{name} is given per bin and the bins differ in volume, so say what its values are: "
            f"{name}_representation='mass' (integrals over the bins) or 'density' (per unit z)."
        )
    if representation == "density":
        values *= bins.volumes
    return Histogram(frozen(values), bins)


def _checked(values: Array, name: str) -> Array:
    bad = ~(np.isfinite(values) & (values >= 0))
    refuse(bad, values, f"{name} is negative or not finite", "Pass a density, not its log.")
    return values
