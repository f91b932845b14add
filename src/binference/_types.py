"""Type aliases shared by every layer."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a dense array or a scipy.sparse.csr_array
Seed: TypeAlias = "int | np.random.SeedSequence | np.random.Generator | None"
