"""A pass over Dask arrays as a graph of tasks, for whichever scheduler is current."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from binference._optional import require
from binference._threads import n_threads, one_blas_thread, threads
from binference._types import Array
from binference.rows.files import Task, is_dask
from binference.rows.store import add

_FAN_IN = 8  # sums that one task adds
_WAVE = 8  # parts whose results the driver holds at once
_MEMORY_SHARE = 0.4  # of the workers' memory; Dask starts to spill to disk at 0.6


class DaskParts:
    """As `FileParts`, with the chunks of the first Dask array as parts.

    Every task is a pure function of its part, and sums are added along a fixed tree. So the
    scheduler may run a task anywhere, or again after a worker has died, with the same result.
    """

    def __init__(self, arrays: Sequence[Any], longest: int) -> None:
        edges = np.cumsum([0, *next(filter(is_dask, arrays)).chunks[0]])
        starts = [np.arange(start, stop, longest) for start, stop in pairwise(edges)]
        self.arrays = arrays
        self.bounds: Array = np.append(np.concatenate(starts), edges[-1])
        self._placed: tuple[Any, list[Any], Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_placed": None}

    def map(self, tasks: Sequence[tuple[int, Task]]) -> Iterator[Any]:
        """Yield the result of each task on the part with its number."""
        for start in range(0, len(tasks), _WAVE):
            yield from _compute(self._nodes(tasks[start : start + _WAVE]))

    def sum(self, task: Task) -> Any:
        """Add up one task over all the parts, on the workers."""
        nodes = self._nodes([(part, task) for part in range(len(self.bounds) - 1)])
        added = require("dask", "dask").delayed(_added)
        while len(nodes) > 1:
            nodes = [added(*nodes[at : at + _FAN_IN]) for at in range(0, len(nodes), _FAN_IN)]
        return _compute(nodes)[0]

    def _nodes(self, tasks: Sequence[tuple[int, Task]]) -> list[Any]:
        delayed, chunks = require("dask", "dask").delayed, self._chunks()
        # A task holds the parameters. As a node of its own it travels once, not with each part.
        shared = {id(task): task for _, task in tasks}
        nodes = {key: delayed(partial(_run, np.geterr(), task)) for key, task in shared.items()}
        call = delayed(_call)
        return [call(nodes[id(task)], part, *chunks[part]) for part, task in tasks]

    def _chunks(self) -> list[Any]:
        """Return each part's chunks, which stay in the workers' memory if there is room."""
        client = _client()
        if self._placed is None or self._placed[0] is not client:
            arrays = [self._chunked(array) for array in self.arrays]
            if client is not None and sum(array.nbytes for array in arrays) < _room(client):
                arrays = client.persist(arrays)
            chunks = zip(*(array.to_delayed().ravel() for array in arrays), strict=True)
            self._placed = client, list(chunks), arrays  # workers free what no array refers to
        return self._placed[1]

    def _chunked(self, array: Any) -> Any:
        chunks = (tuple(np.diff(self.bounds).tolist()), *array.shape[1:])
        if is_dask(array):
            return array.rechunk(chunks)
        return require("dask.array", "dask").from_array(array, chunks, name=False)


def _client() -> Any:
    """Return the current `distributed.Client`, or None."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _room(client: Any) -> float:
    # The scheduler describes only its first few workers.
    limits = [worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()]
    return _MEMORY_SHARE * len(client.nthreads()) * min(filter(None, limits), default=np.inf)


def _compute(nodes: list[Any]) -> Any:
    return require("dask", "dask").compute(*nodes, num_workers=n_threads())


def _call(task: Task, *args: Any) -> Any:
    return task(*args)


def _run(errors: Any, task: Task, *args: Any) -> Any:
    """Run a task on one core, since the scheduler already fills them all."""
    with one_blas_thread(), threads(1), np.errstate(**errors):
        return task(*args)


def _added(*parts: Any) -> Any:
    return reduce(add, parts)
