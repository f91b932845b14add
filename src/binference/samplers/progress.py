"""Progress reports: a tqdm bar where it is installed, otherwise a line every few seconds."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from time import monotonic

_SECONDS_BETWEEN_LINES = 5.0


def count(start: int, stop: int, label: str, show: bool) -> Iterable[int]:
    """Return ``range(start, stop)``, reporting on standard error if `show`."""
    if not show:
        return range(start, stop)
    if find_spec("tqdm") is None:
        return _with_lines(start, stop, label)
    from tqdm import tqdm

    return tqdm(range(start, stop), desc=label, initial=start, total=stop)


def _with_lines(start: int, stop: int, label: str) -> Iterator[int]:
    last = monotonic()
    for index in range(start, stop):
        yield index
        if index + 1 == stop or monotonic() - last > _SECONDS_BETWEEN_LINES:
            print(f"{label}: {index + 1} of {stop}", file=sys.stderr, flush=True)
            last = monotonic()
