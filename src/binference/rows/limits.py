"""The refusal of arrays that cannot fit in memory."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache

MAX_ENTRIES = 2_000_000_000  # 16 GB, and within reach of 32-bit indices
_FOR_ROWS = (
    "Use fewer bins, or a sparse table if most entries are zero, or leave the input on disk: pass "
    "a memmap or an HDF5, Zarr or Dask array."
)


def check_size(entries: int, what: str = "The likelihoods", way_out: str = _FOR_ROWS) -> None:
    """Refuse to store more numbers than `MAX_ENTRIES`, or than this machine has room for."""
    limit = int(min(MAX_ENTRIES, memory() / 8))
    if entries > limit:
        raise ValueError(
            f"{what} would hold {entries:,} numbers ({8e-9 * entries:.3g} GB), and the limit is "
            f"{limit:,} ({8e-9 * limit:.3g} GB). {way_out}"
        )


@cache
def memory() -> float:
    """Return the bytes of memory of this machine or container, or infinity if it does not say."""
    sizes = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ValueError, OSError), open("/sys/fs/cgroup/memory.max") as file:
        sizes.append(int(file.read()))
    return min(size for size in sizes if size > 0)
