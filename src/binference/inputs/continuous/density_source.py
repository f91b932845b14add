"""Functions and SciPy distributions as sources of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri_exp

from binference._types import Array
from binference.bins import Basis, Bins
from binference.bins.density import Distribution
from binference.inputs.continuous.cubature import Accuracy, Integrand, integrate
from binference.inputs.continuous.division import Divisor, divide
from binference.inputs.continuous.outside import OUTSIDE_HINT, apply_loss, loss, stretches
from binference.inputs.source import Converted, Weight
from binference.rows.build import CHUNK_ENTRIES, Chunk, assemble, exponentiate

# A function is first evaluated on at least this many boxes in 1-D, and on three times as many for
# each further axis. An object that is zero on all of them is sought on SEARCH times as many.
FIRST_BOXES, SEARCH = 128, 64
# SciPy integrates point by point for the CDF of these, and of any family that defines none.
SLOW_CDF = {"skewnorm", "genhyperbolic", "geninvgauss", "norminvgauss"}
FUNCTION_HINT = (
    "A function gives an empty row if it returns NaN or inf, or is zero wherever it was evaluated. "
    "For very narrow peaks, return logs with log=True, or raise n_sub."
)


@dataclass(frozen=True)
class _Densities:
    """What the sources of `from_density` share. With `n_sub` None it follows from the bins."""

    divisor: Divisor
    accuracy: Accuracy
    n_sub: int | None

    def _integrate(self, integrand: Integrand, basis: Basis, weight: Weight) -> tuple[Array, Array]:
        """Integrate the likelihoods, given the `integrand` of the input."""
        cells = basis.cells
        first = np.ceil((FIRST_BOXES * 3 ** (cells.ndim - 1) / cells.K) ** (1 / cells.ndim))
        accuracy = replace(self.accuracy, n_sub=int(first) if self.n_sub is None else self.n_sub)
        integrand = self._divided(integrand)
        block, log_scale, log_peak = integrate(integrand, basis, weight, accuracy)
        unseen = np.flatnonzero(log_peak == -np.inf)
        if unseen.size and self.n_sub is None:
            finer = replace(accuracy, n_sub=accuracy.n_sub * round(SEARCH ** (1 / cells.ndim)))
            found = integrate(integrand.subset(unseen), basis, weight, finer)
            block[unseen], log_scale[unseen], log_peak[unseen] = found
        return block, np.where(np.isnan(log_peak), np.nan, log_scale)

    def _divided(self, integrand: Integrand) -> Integrand:
        prior, everyone = self.divisor.prior, np.arange(integrand.n)
        if prior is None:
            return integrand

        def log_f(z: Array, objects: Array) -> Array:
            logs = integrand.log_f(z, objects)
            if not integrand.shared:
                return divide(logs, prior.log_pdf(z, objects))
            owners = everyone if self.divisor.per_object else everyone[:1]
            points = z.reshape(-1, 1, *z.shape[2:]).repeat(len(owners), axis=1)
            return divide(logs, prior.log_pdf(points, owners).reshape(*z.shape[:2], -1))

        return replace(integrand, log_f=log_f)

    def _converted(self, n: int, basis: Basis, chunk: Chunk, sparse: bool = False) -> Converted:
        rows = assemble(n, basis.n_pieces, chunk, sparse=sparse)
        converted = Converted(*rows, meta={"constructor": "from_density"}, empty_hint=FUNCTION_HINT)
        return self.divisor.finish(converted, basis)


@dataclass(frozen=True)
class FunctionSource(_Densities):
    """A function of the true value for each object, some of which may have `incomplete` data."""

    integrand: Integrand
    incomplete: Array

    @property
    def exact(self) -> Array | None:
        """The values that are measured without error, and NaN for the others."""
        return self.integrand.exact

    def subset(self, index: Array) -> FunctionSource:
        """Return the source of the objects at `index`."""
        integrand, divisor = self.integrand.subset(index), self.divisor.subset(index)
        return replace(
            self, integrand=integrand, divisor=divisor, incomplete=self.incomplete[index]
        )

    def rows(self, basis: Basis, weight: Weight) -> tuple[Array, Array]:
        """Return a dense block of all the rows, and their log scale."""
        block, log_scale = self._integrate(self.integrand, basis, weight)
        # A function may cope with a NaN argument, but may also turn it into zeros by comparing.
        return block, np.where(self.incomplete & ~block.any(axis=1), np.nan, log_scale)

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Average each likelihood, times ``weight(z)`` if given, over each piece of `basis`."""
        n = self.integrand.n
        whole = self.rows(basis, weight) if self.integrand.shared and n else None

        def chunk(rows: slice) -> tuple[Array, Array]:
            if whole is not None:
                return whole[0][rows], whole[1][rows]
            return self.subset(np.arange(rows.start, rows.stop)).rows(basis, weight)

        sparse = self.integrand.exact is not None and n * basis.n_pieces > CHUNK_ENTRIES
        return self._converted(n, basis, chunk, sparse)


@dataclass(frozen=True)
class DistributionSource(_Densities):
    """A univariate SciPy family, with parameters for `n` objects."""

    density: Distribution
    n: int

    def subset(self, index: Array) -> DistributionSource:
        """Return the source of the objects at `index`."""
        density, divisor = self.density.subset(index), self.divisor.subset(index)
        return replace(self, density=density, divisor=divisor, n=len(index))

    @property
    def _has_slow_cdf(self) -> bool:
        family = self.density.family
        return family.name in SLOW_CDF or type(family)._cdf.__qualname__ == "rv_continuous._cdf"

    def _integrand(self) -> Integrand:
        low, high = (np.broadcast_to(end, self.n)[:, None] for end in self.density.call("support"))
        return Integrand(self.density.log_pdf, self.n, window=(low, high))

    def _log_inside(self, low: float, high: float) -> Array:
        """Return the log of each distribution's mass in an interval."""
        interval = Bins([low, high])
        if not self._has_slow_cdf:
            return np.broadcast_to(self.density.log_masses(interval)[..., 0], self.n)
        block, log_scale, _ = integrate(self._integrand(), Basis(interval), None, Accuracy(n_sub=8))
        with np.errstate(divide="ignore"):
            return np.log(block[:, 0] * interval.volumes) + log_scale

    def distance(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return how many sigma each object is outside a range, and its `loss`."""
        sigmas = -ndtri_exp(np.minimum(self._log_inside(low[0], high[0]), 0.0))
        missing = np.isnan(self.density.call("support")[0])
        centres = np.where(missing, np.nan, self.density.parameters.get("loc", 0.0))
        return sigmas, loss(sigmas, np.broadcast_to(centres, self.n))

    def outside(self, bins: Bins) -> Array:
        """Return each distribution's mass outside the bins."""
        inside = sum(np.exp(self._log_inside(*ends)) for ends in stretches(bins))
        return np.clip(1 - inside, 0.0, 1.0)

    def rows(self, basis: Basis, weight: Weight) -> tuple[Array, Array]:
        """Return a dense block of all the rows, and their log scale."""
        by_cdf = weight is None and not self._has_slow_cdf
        log_prior = self.divisor.log_cell_masses(basis) if by_cdf else None
        if log_prior is None:
            rows = self._integrate(self._integrand(), basis, weight)
        else:
            log_masses = np.broadcast_to(
                self.density.log_masses(basis.cells), (self.n, basis.cells.K)
            )
            rows = exponentiate(divide(log_masses, log_prior))
        return apply_loss(*rows, self.distance(*basis.bins.extent)[1])

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Average each likelihood, times ``weight(z)`` if given, over each piece of `basis`."""

        def chunk(rows: slice) -> tuple[Array, Array]:
            return self.subset(np.arange(rows.start, rows.stop)).rows(basis, weight)

        converted = self._converted(self.n, basis, chunk)
        outside = {"outside_fraction": self.outside(basis.bins)}
        return replace(converted, per_object=outside, empty_hint=OUTSIDE_HINT)


@dataclass(frozen=True)
class ListSource(_Densities):
    """A separate source for each object."""

    entries: tuple[FunctionSource | DistributionSource, ...]

    def subset(self, index: Array) -> ListSource:
        """Return the source of the objects at `index`."""
        entries = tuple(self.entries[i] for i in index)
        return replace(self, entries=entries, divisor=self.divisor.subset(index))

    def distance(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return how many sigma each object is outside a range, and its `loss`."""
        sigmas, lost = np.zeros((2, len(self.entries)))
        for i, entry in enumerate(self.entries):
            if isinstance(entry, DistributionSource):
                sigmas[i : i + 1], lost[i : i + 1] = entry.distance(low, high)
        return sigmas, lost

    def convert(self, basis: Basis, weight: Weight = None) -> Converted:
        """Average each likelihood, times ``weight(z)`` if given, over each piece of `basis`."""

        def chunk(rows: slice) -> tuple[Array, Array]:
            found = [entry.rows(basis, weight) for entry in self.entries[rows]]
            return np.vstack([row[0] for row in found]), np.hstack([row[1] for row in found])

        converted = self._converted(len(self.entries), basis, chunk)
        known = [
            e.outside(basis.bins)[0] for e in self.entries if isinstance(e, DistributionSource)
        ]
        if len(known) < len(self.entries):
            return converted
        outside = {"outside_fraction": np.array(known)}
        return replace(converted, per_object=outside, empty_hint=OUTSIDE_HINT)
