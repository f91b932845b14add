"""The share of each source in the uncertainty of a result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from binference._types import Array
from binference.model.uncertain import RESPONSE, UncertainInputs


@dataclass(frozen=True, repr=False, eq=False)
class Breakdown(Mapping[str, Array]):
    """Each bin's standard deviation by source, as a mapping. The sources add in quadrature.

    Attributes
    ----------
    covariances : dict of str to ndarray of shape (K, K)
        They sum to the posterior covariance.
    """

    covariances: dict[str, Array]

    def __getitem__(self, source: str) -> Array:
        return np.sqrt(np.maximum(np.diagonal(self.covariances[source]), 0))

    def __iter__(self) -> Iterator[str]:
        return iter(self.covariances)

    def __len__(self) -> int:
        return len(self.covariances)

    def __repr__(self) -> str:
        rows = (f"{name}: {np.array2string(sd, precision=3)}" for name, sd in self.items())
        return "\n".join(rows)


def breakdown(draws: Array, sources: dict[str, Array]) -> Breakdown:
    """Regress `draws` on each source in turn; what none explains is "statistics"."""
    rest, n = draws - draws.mean(axis=0), len(draws)
    left, basis, covariances = rest.T @ rest / (n - 1), np.full((n, 1), n**-0.5), {}
    for name, values in sources.items():
        values = values.reshape(n, -1) / (np.linalg.norm(values.reshape(n, -1), axis=0) + 1e-300)
        axes, sizes, _ = np.linalg.svd(values - basis @ (basis.T @ values), full_matrices=False)
        basis = np.hstack([basis, axes[:, sizes > 1e-7]])
        if 2 * basis.shape[1] > n:
            raise ValueError(f"{n} draws are too few to separate {name!r}. Raise target_ess.")
        rest = rest - basis @ (basis.T @ rest)
        unexplained = rest.T @ rest / (n - basis.shape[1])
        covariances[name], left = left - unexplained, unexplained
    return Breakdown({"statistics": left} | covariances)


def sources_of(
    inputs: UncertainInputs, nuisances: dict[str, Array], detected: Array, n_groups: int | None
) -> dict[str, Array]:
    """Return the draws that describe each input: those that are cut first, systematics leading."""
    names = [part.name for part in inputs.systematics] + list(inputs.chances)
    names.sort(key=lambda name: not inputs.held[inputs.places[name]].any())
    sources = {name: nuisances[name] for name in names}
    if n_groups:  # the last input that is cut takes all that still differs between the fits
        last = [name for name in names if inputs.held[inputs.places[name]].any()][-1]
        one_set = np.eye(n_groups).repeat(len(detected) // (2 * n_groups), axis=0)
        sources[last] = np.vstack([one_set, one_set])
    if inputs.folding is not None and inputs.n_cells:
        # The cells act through the change that they make to the expected counts.
        folding = inputs.folding
        bends = inputs.factors(inputs.parameters(nuisances, len(detected))).bends
        change = nuisances["folded"] - folding.at_mean(bends, detected)
        change /= detected.sum(axis=1, keepdims=True)
        sources[RESPONSE] = np.hstack([change, sources.get(RESPONSE, change[:, :0])])
    return sources
