"""An interior point near the posterior mean, with the likelihood's slope and curvature there."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from binference._types import Array
from binference.model import squares
from binference.model.blocks import Block
from binference.priors.base import BARRIER, slices
from binference.rows.term import Expansion, FixedRows

_MAX_STEPS, _CHEAP_STEPS = 60, 6


def find_centre(term: FixedRows, blocks: Sequence[Block]) -> tuple[Expansion, Array]:
    """Climb to the mode in log rates, by damped Newton steps that start from a subsample.

    The term remembers the answer, so that the corrections and the sampler share one climb.

    Returns
    -------
    centre : Expansion
    precision : ndarray
        The posterior precision of the log rates there.
    """
    if term.found is None or term.found[0] is not blocks:
        term.found = blocks, _climb(term.expand, blocks, _start(term, blocks), _MAX_STEPS)[1:]
    return term.found[1]


def _climb(
    expand: Callable[[Array], Expansion], blocks: Sequence[Block], rates: Array, max_steps: int
) -> tuple[Array, Expansion, Array]:
    """Return the point to go on from, and the last expansion with its precision."""
    previous = None
    for _ in range(max_steps):
        centre = expand(rates)
        pull, prior = _pull(blocks, rates)
        data = squares.scaled(centre.curvature, rates)
        precision = data + squares.like(prior, data)
        ascent = rates * (centre.slope - 1) + pull
        if previous is not None:
            origin, promised = previous
            turned = ascent @ (origin / rates - 1)
            if turned > 0.8 * promised:  # the last step overshot: go back along it
                share = max(0.1, promised / (promised + turned))
                rates, previous = origin + share * (rates - origin), (origin, share * promised)
                continue
        # A rate that is on its way down gets the curvature that stops it at its destination.
        damping = np.maximum(-ascent, 0)
        if data.ndim == 1:  # without the cross terms, only the curvature of EM is safe
            damping += rates * centre.slope - data
        root = squares.inverse_root(precision + squares.like(damping, data))
        step = squares.times(squares.times(ascent, root.T), root)
        arrived = ascent @ step < 1
        step *= 0.9 / max(0.9, -step.min())
        rates, previous = rates * (1 + step), (rates, ascent @ step)
        if arrived:
            break
    return rates, centre, precision


def _start(term: FixedRows, blocks: Sequence[Block]) -> Array:
    enough = max(5000, 100 * term.size)
    if len(term.rows) <= 3 * enough:
        return rough_centre(term, blocks)
    few = term.thinned(max(enough, len(term.rows) // 12))

    def expand(rates: Array) -> Expansion:
        return few.expand(rates)._replace(slope=term.gradient(rates))

    # A curvature costs several slopes, unless reading the rows is the cost. The subsample's is good
    # enough to steer by.
    rates = find_centre(few, blocks)[0].rates
    return rates if term.rows.lazy else _climb(expand, blocks, rates, _CHEAP_STEPS)[0]


def rough_centre(term: FixedRows, blocks: Sequence[Block]) -> Array:
    """Return the rates after five steps of EM from a flat start."""
    rates = np.full(term.size, term.total / term.size + BARRIER)
    for _ in range(5):
        pull = _pull(blocks, rates)[0]
        rates = (rates * term.gradient(rates) + np.maximum(pull, 0) + 1e-3 * rates) / (
            1 + np.maximum(-pull, 0) / rates
        )
    return rates


def _pull(blocks: Sequence[Block], rates: Array) -> tuple[Array, Array]:
    owned = zip(blocks, slices([block.size for block in blocks]), strict=True)
    gradients, precisions = zip(*(block.pull(rates[at]) for block, at in owned), strict=True)
    return np.concatenate(gradients), squares.joined(precisions)
