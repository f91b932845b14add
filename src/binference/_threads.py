"""Our own threads, and control of those of BLAS, which slow down many small products."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

# Read once, as BLAS does. Starting a local Dask cluster sets it to one, in this process too.
_CAP = os.environ.get("OMP_NUM_THREADS", "")

_lock = Lock()
_holders: list[object] = []
_n_threads: ContextVar[int | None] = ContextVar("n_threads", default=None)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, until the last of any nested or concurrent users is done."""
    with _lock:
        _holders.append(None if _holders else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            if (limiter := _holders.pop()) is not None:
                limiter.restore_original_limits()  # type: ignore[attr-defined]


def cores() -> int:
    """Return the cores that this process may use, which job launchers cap by OMP_NUM_THREADS."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, int(_CAP) if _CAP.isdecimal() and int(_CAP) else count or 1)


@contextmanager
def threads(n_threads: int | None) -> Iterator[None]:
    """Set the number of threads that share a large pass. None means all `cores`."""
    token = _n_threads.set(n_threads)
    try:
        yield
    finally:
        _n_threads.reset(token)


def n_threads() -> int:
    """Return the number of threads that share a large pass."""
    return _n_threads.get() or cores()


def ordered_map(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Yield ``function(item)`` for each item in turn, computed on several threads."""
    count = n_threads() if len(items) > 1 else 1
    return _threaded(function, items, count) if count > 1 else map(function, items)


def _threaded(function: Callable[[Any], Any], items: Sequence[Any], n_threads: int) -> Any:
    """Yield the results in order. Few are under way, which bounds memory and the wait on Ctrl-C."""
    from concurrent.futures import Future, wait

    def alone(item: Any) -> Any:
        with threads(1):  # a task that waited for its own pool could wait for ever
            return function(item)

    pool = _pool(n_threads, os.getpid())
    pending: deque[Future[Any]] = deque()
    with one_blas_thread():
        try:
            for item in items:
                # The context carries the caller's `numpy.errstate`.
                pending.append(pool.submit(copy_context().run, alone, item))
                if len(pending) > 2 * n_threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])


@cache
def _pool(n_threads: int, process: int) -> Any:
    """Return a lasting pool. A forked `process` inherits no threads, so it gets its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(n_threads, "binference")
