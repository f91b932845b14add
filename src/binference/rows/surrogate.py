"""A stand-in for the log-likelihood whose cost does not depend on the number of rows."""

from __future__ import annotations

from copy import copy

import numpy as np
from scipy import sparse

from binference._types import Array, Matrix
from binference.rows import passes
from binference.rows.sampling import SAMPLE_ENTRIES, influential, systematic
from binference.rows.store import Rows
from binference.rows.term import SPARSE_PENALTY, WIDE, Design, Expansion, FixedRows

_SHORTLIST = 64  # candidates for each row that is kept
_SLIGHT = 1e-2  # as a share of the largest term in a row's likelihood
_TINY = 1e-15  # floor of rates and entries in single precision, whose products stay normal


class Surrogate:
    """A few rows, reweighted, plus the quadratic that matches all the others at a centre.

    Parameters
    ----------
    term : FixedRows
        The exact log-likelihood.
    centre : Expansion
        Its slope and curvature at an interior point.
    shifts : ndarray of shape (n, size)
        Typical offsets of the posterior from that point.
    n_rows : int or None
        About how many rows to keep. None keeps all, and the surrogate is then exact.
    rng : numpy.random.Generator
    """

    def __init__(
        self,
        term: FixedRows,
        centre: Expansion,
        shifts: Array,
        n_rows: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.exact = n_rows is None or n_rows >= len(term.rows)
        self.total = term.total
        kept = term.rows if self.exact else _choose(term, centre, shifts, n_rows or 0, rng)
        self.n_rows = len(kept)
        if self.exact and (not term.plain or term.rows.entries > 1 << 22):  # not to be copied
            self._double = self._single = term
        else:
            kept = kept if self.exact else _trimmed(kept, term.design, centre.rates, shifts)
            self._double, self._single = _condensed(kept, term.design)
        self.cost = self._double.cost + (0 if self.exact else term.size**2 / 2)
        self._match(centre)

    def recentred(self, centre: Expansion) -> Surrogate:
        """Return the surrogate with the same rows, whose quadratic matches at another centre."""
        new = copy(self)
        new._match(centre)
        return new

    def _match(self, centre: Expansion) -> None:
        self.centre = centre
        if not self.exact:
            own = self._double.expand(centre.rates)
            self._own_value = self._double.value(centre.rates[None])
            self._set_rest(centre.rates, centre.slope - own.slope, centre.curvature - own.curvature)
            self._slope = centre.slope

    def moved(self, term: FixedRows, centres: Array) -> Surrogate:
        """Return a surrogate whose value and slope are exact at a centre for each chain.

        A batch then runs through the chains in order, any number of times.
        """
        if self.exact:
            return self
        new, curvature = copy(self), self._rest[centres.dtype].curvature
        new._slope, new._own_value = term.gradient(centres), self._double.value(centres)
        new._set_rest(centres, new._slope - self._double.gradient(centres), curvature)
        return new

    def _set_rest(self, *rest: Array) -> None:
        self._rest = {
            kind: Expansion(*(part.astype(kind) for part in rest))
            for kind in (np.dtype(np.float32), np.dtype(np.float64))
        }

    def value(self, rates: Array) -> Array:
        """Return the approximate log-likelihood, up to a constant."""
        own = self._double.value(rates)
        if self.exact:
            return own
        centre, slope, curvature = self._rest[rates.dtype]
        exact_slope, level = self._slope, self._own_value
        if centre.ndim == 2:
            chain = np.arange(len(rates)) % len(centre)
            centre, slope, exact_slope, level = (
                a[chain] for a in (centre, slope, exact_slope, level)
            )
        offset = rates - centre
        # The remainder's curvature is indefinite. Far from the centre two ceilings keep the
        # surrogate proper: a constant on the quadratic, and Jensen's bound on the exact value.
        bend = np.minimum(
            -0.5 * np.einsum("ij,ij->i", offset @ curvature, offset), 50 + len(curvature)
        )
        ceiling = self.total * np.log1p(np.vecdot(offset, exact_slope) / self.total)
        return np.minimum(own - level + np.vecdot(offset, slope) + bend, ceiling)

    def gradient(self, rates: Array) -> Array:
        """Return its gradient below the ceilings, in the precision of `rates`."""
        if rates.dtype == np.float32:
            own = self._single.gradient(np.maximum(rates, _TINY))
        else:
            own = self._double.gradient(rates)
        if not self.exact:
            centre, slope, curvature = self._rest[rates.dtype]
            own += slope - (rates - centre) @ curvature
        return own

    def expand(self, rates: Array) -> Expansion:
        """Return its slope and curvature at one point."""
        own = self._double.expand(rates)
        rest = 0.0 if self.exact else self._rest[rates.dtype].curvature
        return Expansion(rates, self.gradient(rates), own.curvature + rest)


def _choose(
    term: FixedRows, centre: Expansion, shifts: Array, n: int, rng: np.random.Generator
) -> Rows:
    """Draw rows in proportion to the size of their cubic terms, ``w * leverage^1.5``."""
    rows, columns = term.rows, term.design(centre.rates)
    moves = term.design(centre.rates + shifts) - columns
    shortlist = max(2 * n, min(_SHORTLIST * n, SAMPLE_ENTRIES // rows.width))
    if len(rows) > 2 * shortlist:
        # The sum of w * leverage follows from the curvature, so one pass can make a shortlist.
        total = np.vecdot(shifts @ centre.curvature, shifts).mean()
        rows = influential(rows, columns, moves, total, shortlist, rng.random())
    elif rows.lazy:
        rows = rows.take(slice(None))
    leverage, place = rows.stack(passes.leverage, columns, moves).T
    score = rows.weights * leverage**1.5
    score += 1e-6 * score.mean() + 1e-300
    chance = _capped(score, min(n, len(rows)))
    order = np.argsort(place)  # systematic sampling then spreads over unlike rows
    keep = order[systematic(chance[order], rng.random()) > 0]
    kept = rows.take(keep)
    return Rows(kept.values, kept.weights / chance[keep])


def _capped(score: Array, n: int) -> Array:
    """Return chances that sum to `n` and follow `score`, except that none exceeds one."""
    top = -np.sort(np.partition(-score, n - 1)[:n])
    others = max(score.sum() - top.sum(), score.min()) + np.cumsum(top[::-1])[::-1]
    factors = (n - np.arange(n)) / others  # were the first 0, 1, ... rows certain
    return np.minimum(1, score * factors[np.argmax(factors * top <= 1)])


def _trimmed(rows: Rows, design: Design, rates: Array, shifts: Array) -> Rows:
    """Leave the entries that hardly count to the quadratic, if that makes the rows sparse."""
    if rows.width < WIDE:
        return rows
    most = design(rates + 3 * np.sqrt(np.mean(shifts**2, axis=0)))
    values = passes.dense(rows.values)
    matter = values * most > _SLIGHT * (values * design(rates)).max(axis=1, keepdims=True)
    if SPARSE_PENALTY * matter.mean() > 1:
        return rows
    return Rows(sparse.csr_array(values * matter), rows.weights)


def _condensed(rows: Rows, design: Design) -> tuple[FixedRows, FixedRows]:
    """Multiply the design into the rows; return the term in double and in single precision."""
    rows, size = rows.take(slice(None)) if rows.lazy else rows, design.size
    values = design.collect(rows.values)
    plain = Design.identity(size)
    if design.offset.any():  # one more column, whose rate is always one
        extra = (rows.values @ design.offset)[:, None]
        values = sparse.hstack([values, extra]) if rows.is_sparse else np.hstack([values, extra])
        last = np.arange(size + 1) == size
        plain = Design(size, np.arange(size + 1) % size, 1.0 * ~last, 1.0 * last)
    if rows.is_sparse and SPARSE_PENALTY * values.nnz > np.prod(values.shape):
        values = values.toarray()
    if len(rows) and not design.is_identity:
        values = values / passes.dense(values.max(axis=1)).reshape(-1, 1)
    values = values.tocsr() if sparse.issparse(values) else values
    single: Matrix = (values * (values > _TINY)).astype(np.float32)
    return (
        FixedRows(Rows(values, rows.weights), plain),
        FixedRows(Rows(single, rows.weights.astype(np.float32)), plain),
    )
