"""The record of a run: every draw, or for very many bins a few of them and running sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from binference._types import Array

_BATCHES = 8  # of each chain, up to twice as many


class Trace(NamedTuple):
    """Every `stride`-th of `length` draws. It is replaced whole, so an interrupt cannot tear it.

    With a `room`, at most that many draws are kept. Each entry of `sums` then adds up the first,
    second and fourth powers of some watched quantities over `span` draws: shape (3, chains, n).
    """

    draws: list[Any]
    length: int = 0
    room: int | None = None
    stride: int = 1
    span: int = 1
    sums: tuple[Array, ...] = ()

    @property
    def kept(self) -> list[Any]:
        """The draws that are kept."""
        return self.draws[: -(-self.length // self.stride)]

    def added(self, draw: Any, watched: Array | None) -> Trace:
        """Return the trace with one more draw, and the quantities to sum if there is a `room`."""
        draws, length, room, stride, span, sums = self
        if length % stride == 0:
            draws[length // stride :] = [draw]
        if room is not None and watched is not None:
            squared = watched * watched
            powers = np.stack([watched, squared, squared * squared])
            sums = (*sums[:-1], sums[-1] + powers) if length % span else (*sums, powers)
            if len(draws) > room:
                draws, stride = draws[::2], 2 * stride
            if length + 1 == 2 * _BATCHES * span:
                sums, span = tuple(map(np.add, sums[::2], sums[1::2])), 2 * span
        return Trace(draws, length + 1, room, stride, span, sums)

    def moments(self) -> Array:
        """Return the mean of each power over all draws: shape (3, n)."""
        return sum(part.mean(axis=1) for part in self.sums) / self.length  # type: ignore[return-value]

    def mixing(self) -> tuple[Array, Array]:
        """Return the split R-hat of each watched quantity, and its ESS from the batch means."""
        half = self.length // self.span // 2
        if half < 2:
            return np.full((2, self.sums[0].shape[-1]), np.nan)  # type: ignore[return-value]
        whole = self.sums[: 2 * half]
        means = np.stack([part[0] for part in whole]) / self.span
        square = sum(part[1].mean(axis=0) for part in whole) / (2 * half * self.span)
        variance, n = square - means.mean(axis=(0, 1)) ** 2, half * self.span
        halves = np.concatenate([means[:half].mean(axis=0), means[half:].mean(axis=0)])
        within = (variance - halves.var(axis=0)) * n / (n - 1)
        total, varies = 2 * n * means.shape[1], variance > 1e-13 * square
        with np.errstate(divide="ignore", invalid="ignore"):
            rhat = np.sqrt((n - 1) / n + halves.var(axis=0, ddof=1) / within)
            ess = variance / means.var(axis=(0, 1), ddof=1) * total / self.span
        return np.where(varies, rhat, 1.0), np.where(varies, np.minimum(ess, total), total)
