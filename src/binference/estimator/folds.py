"""A catalogue that cross-validation splits by object, and not by row."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference._types import Seed
from binference.inputs import Likelihoods

MAX_OBJECTS = 10**8  # scikit-learn's splitters keep several indices for each


class Objects:
    """The objects of a catalogue in a random order. Indexing gives `Likelihoods`."""

    def __init__(self, likelihoods: Likelihoods, rng: Seed) -> None:
        rows = np.arange(likelihoods.N).repeat(likelihoods.weights.astype(np.int64))
        self.likelihoods, self._rows = likelihoods, np.random.default_rng(rng).permutation(rows)
        self.shape = len(rows), likelihoods.shape[1]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Likelihoods:
        counts = np.bincount(np.ravel(self._rows[index]), minlength=self.likelihoods.N)
        return self.likelihoods.with_weights(counts)


def as_objects(likelihoods: Likelihoods, rng: Seed = 0) -> Objects:
    """Let scikit-learn's cross-validation share each row's multiplicity among the folds.

    Splitting the rows of binned or compressed data would hold out whole measured bins.

    Parameters
    ----------
    likelihoods : Likelihoods
        With whole weights that sum to at most 1e8. The rows are not repeated in memory.
    rng : int or numpy.random.Generator, optional
        For the order of the objects.

    Examples
    --------
    >>> objects = as_objects(Likelihoods(np.eye(2), weights=[600, 400]))
    >>> len(objects), objects[:500].weights + objects[500:].weights
    (1000, array([600., 400.]))
    """
    if not isinstance(likelihoods, Likelihoods):
        raise TypeError("likelihoods must be Likelihoods. A bare table has one object in each row.")
    if likelihoods.fractional:
        raise ValueError("Fractional weights do not count objects. Split the Likelihoods as it is.")
    if likelihoods.W > MAX_OBJECTS:
        raise ValueError(
            f"likelihoods has {likelihoods.W:.3g} objects, and the limit is {MAX_OBJECTS:.0e}. "
            "Make a fold with likelihoods.with_weights(rng.binomial(counts, share))."
        )
    return Objects(likelihoods, rng)
