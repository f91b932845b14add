"""A finer basis, where the catalogue is large enough to show that the bins are not flat."""

from __future__ import annotations

import numpy as np

from binference._types import Array
from binference.bins import Bins
from binference.inference.corrections.probe import Probe, on_measurement, pilot, watched
from binference.inputs import Likelihoods
from binference.inputs.amendments import Recipe
from binference.model import squares
from binference.rows.term import DENSE_LIMIT

_SHIFT = 0.5  # in s.d.; a 95% interval that is off by this much still covers 92%
_WIDE = 1.0
_SQUEEZED = 0.7  # smoothness alone takes off about a sixth
_CLEAR = 4.0  # a difference in log-likelihood, less the number of components in use
_PILOT = 50_000
_FINEST = 4
_MOST_CELLS = 200  # more parts of bins than this take minutes to sample
_MOST_ENTRIES = 4e8


def finer_basis(probe: Probe, n_rows: int) -> Recipe:
    """Return the recipe of the plainest basis that the next finer one would not move.

    The probe may hold only some of the catalogue's `n_rows` rows.
    """
    data = probe.data
    if data.source is None or not (data.bins.ordered and data.basis.trivial):
        return {}
    if probe.root.ndim == 1 or not _expected_shift(probe, n_rows / data.N) > _SHIFT:
        return {}
    few = pilot(data, _PILOT)
    start, least = probe if few is data else probe.of(few), _SHIFT * np.sqrt(few.N / n_rows)
    best = _shaped(start, least)
    while finer := _finer(start, best.data.basis.order, 2 * best.data.basis.resolution):
        # The centre's barrier grows with the number of components, so the maxima must move too.
        moved = best.shift(finer.likeliest - best.likeliest)
        if np.minimum(moved, best.shift_to(finer)).max() < least or _lead(finer, best) < _CLEAR:
            break
        best = finer
    if best.data.rows.entries * data.N / few.N > max(_MOST_ENTRIES, 2 * data.rows.entries):
        raise ValueError(
            "The population is not flat within the bins, and the rows on a finer basis would be "
            f"very large. Convert them on {best.data.basis!r}, if need be with lazy=True. "
            "corrections=False takes the bins as flat."
        )
    chosen = best.data.basis
    return {} if chosen.trivial else {"order": chosen.order, "resolution": chosen.resolution}


def _shaped(flat: Probe, least: float) -> Probe:
    """Choose between flat and linear pieces.

    Linear ones add almost no parameters and mix as fast, but cannot follow a jump. If the two fit
    alike and yet disagree widely, the bins are halved, which allows for either.
    """
    linear = _finer(flat, 1, 1)
    if not linear or (shift := flat.shift_to(linear).max()) < least:
        return flat
    lead, wide = _lead(linear, flat), shift > _WIDE
    squeezed = _is_squeezed(linear, flat)
    if not (squeezed or (wide and lead < _CLEAR)) or not (split := _finer(flat, 0, 2)):
        return linear if not squeezed and lead > (0 if wide else -_CLEAR) else flat
    # On very coarse bins, even a smooth population may need shorter linear pieces.
    short = _finer(flat, 1, 2) or linear
    if lead < -_CLEAR and _lead(short, flat) < -_CLEAR:
        return flat
    # Flat halves can lean the same way in every bin, which multiplies the error of the mean.
    return short if _lead(short, split) > -_CLEAR and not _is_squeezed(short, split) else split


def _is_squeezed(linear: Probe, flat: Probe) -> bool:
    """Say whether linear pieces pin a well-filled bin below its counting noise.

    They cannot give a bin more than its two neighbours together, which a narrow peak needs.
    """
    rho = flat.fractions
    noise = np.minimum(np.sqrt(rho * (1 - rho) / flat.model.term.total), flat.spread[: len(rho)])
    return bool(np.any((linear.spread[: len(rho)] < _SQUEEZED * noise) & (rho > rho.max() / 4)))


def _finer(probe: Probe, order: int, resolution: int) -> Probe | None:
    if resolution > 1 and not _can_split(probe.data, resolution):
        return None
    try:
        finer = probe.amended({"order": order, "resolution": resolution})
    except ValueError:
        return None  # the prior or another input exists on the bins alone
    return finer if finer.model.term.size <= DENSE_LIMIT else None


def _can_split(data: Likelihoods, parts: int) -> bool:
    """Say whether each bin may be divided into so many parts along each axis."""
    bins, factor = data.bins, on_measurement(data)
    if parts > _FINEST or bins.K * parts**bins.ndim > _MOST_CELLS:
        return False
    if factor is not None and factor.injected is not None:
        return False  # the parts beside each edge would chase the injections' noise from bin to bin
    # Tabulated input holds no detail below its own grid.
    return bool(bins.volumes.max() >= 0.99 * parts * getattr(data.source, "spacing", 0))


def _lead(one: Probe, other: Probe) -> float:
    """Return by how much `one` is the better model, by Akaike's criterion."""
    return one.peak - other.peak - max(0, int((one.best > 0.1).sum() - (other.best > 0.1).sum()))


def _expected_shift(probe: Probe, growth: float) -> float:
    """Estimate the largest bias in s.d. from the fit alone, less what chance could give.

    Flat bins have a step where the truth is continuous, and noise carries objects down it. The fit
    makes up for that by moving ``c`` times each step back: ``c`` is 0.4 sigma / width for small
    errors, about half the share of ambiguous objects, and never passes 1 / 12. The catalogue has
    `growth` times the probe's rows.
    """
    rates, bins = probe.centre.rates, probe.data.bins
    certain = (squares.diagonal(probe.centre.curvature) * rates**2).sum()
    ambiguous = max(0.0, 1 - certain / (rates @ probe.centre.slope))
    changes = min(ambiguous / 2, 1 / 12) * _steps(bins, np.vstack([probe.fractions, probe.offsets]))
    chance = np.linalg.norm(watched(bins, changes[1:]), axis=0) / probe.spread
    excess = probe.shift(changes[0]) - (2 if growth == 1 else 3.5) * chance
    return float(excess.max() * np.sqrt(growth))


def _steps(bins: Bins, fractions: Array) -> Array:
    """Return each bin's excess over its neighbours, in the mass of the smaller of each pair."""
    faces = bins.neighbors().tocoo()
    faces.data = np.minimum(*bins.widths[np.array(faces.coords)])
    density = fractions / bins.widths
    return density * faces.sum(axis=0) - density @ faces
