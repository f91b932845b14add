"""Control of BLAS threads, which slow down the many small products of a fit."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_lock = Lock()
_holders: list[object] = []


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
