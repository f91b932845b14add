"""Simulation-based calibration of mixtures: ``python benchmarks/mixtures_calibration.py 200``.

Each trial draws a mixture from the prior with SciPy alone, observes 20 objects, and ranks the
truth among the last states of 16 chains, which are independent. It prints the p-value of uniform
ranks in each quantity. Among the 15 of the right models, one falls below 0.01 by chance for about
one seed in seven. The last kind of trial fits the wrong model, and should fail.

Most draws of the prior lie to one side of the step in the selection, which then has no effect. Only
catalogues with measurements on both sides are fitted: a choice by the data keeps ranks uniform.
"""

import argparse
from itertools import count, islice

import numpy as np
from scipy import stats

from binference import Bins, Likelihoods
from binference.mixtures import MFM, Normal, Telescoping

KINDS = ("noise", "noise and selection", "rows and selection", "rows, selection ignored")
NAMES = ("K", "K+", "concentration", "scale", "mass below 0.5")
BINS, N, CHAINS = Bins.linear(0, 1, 10), 20, 16
PRIOR = MFM(family=Normal((0, 1)))


def chance(x):
    """Return the probability of detection."""
    return np.where(x < 0.5, 0.9, 0.3)


def trial(kind, rng):
    """Return the rank of the truth, from 0 to 16, in each of `NAMES`; or None if set aside."""
    k, alpha = PRIOR.n_components.rvs(random_state=rng), stats.f(6, 3).rvs(random_state=rng)
    logs = np.log(rng.gamma(1 + alpha / k, size=k)) - rng.exponential(k / alpha, k)
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    scale = rng.gamma(0.5, 1 / 20)
    mean, std = rng.normal(0.5, 1, k), rng.gamma(2.5, 1 / scale, k) ** -0.5
    binned = kind.startswith("rows")

    def laws(mean, std):
        ends = (-mean / std, (1 - mean) / std) if binned else (-np.inf, np.inf)
        return stats.truncnorm(*ends, mean, std)

    labels = rng.choice(k, 20 * N, p=weights)
    true = (
        laws(mean[labels], std[labels]).rvs(random_state=rng).clip(*[(None, 1e300), (0, 1)][binned])
    )
    found = np.flatnonzero(rng.random(20 * N) < (chance(true) if "selection" in kind else 1))[:N]
    options = {"prior": PRIOR, "n_chains": CHAINS, "start": (1, 5), "rng": rng}
    if "selection" in kind and "ignored" not in kind:
        options |= {"selection": chance, "selection_mode": "on_truth"}
    if binned:
        measured = rng.normal(BINS.centers[BINS.index(true[found])], 0.1)
        data = [Likelihoods(stats.norm.pdf(measured[:, None], BINS.centers, 0.1), BINS)]
    else:
        data = [measured := rng.normal(true[found], 0.1), 0.1]
    if not 3 <= (measured < 0.5).sum() <= N - 3:
        return None
    result = Telescoping(*data, **options).run(1)

    kept = result._draws
    below = laws(kept.parameters[:, 0], np.sqrt(kept.parameters[:, 1])).cdf(0.5)
    pairs = [
        (k, result.n_components),
        (len(set(labels[found])), result.n_clusters),
        (alpha, result.concentration),
        (scale, result.hyperparameters[:, 0]),
        (
            np.round(weights @ laws(mean, std).cdf(0.5), 9),
            np.bincount(kept.owner, kept.weights * below).round(9),
        ),
    ]
    return [
        (draws < truth).sum() + rng.integers((draws == truth).sum() + 1) for truth, draws in pairs
    ]


def p_values(kind, n_trials, rng):
    """Test the ranks of each of `NAMES` for uniformity."""
    ranks = np.array(list(islice(filter(None, (trial(kind, rng) for _ in count())), n_trials)))
    levels = (ranks + rng.random(ranks.shape)) / (CHAINS + 1)
    return stats.kstest(levels, "uniform", axis=0).pvalue


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("n_trials", type=int)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.kinds:
        rng = np.random.default_rng([options.seed, KINDS.index(name)])
        found = p_values(name, options.n_trials, rng)
        print(name, dict(zip(NAMES, found.round(3).tolist(), strict=True)), flush=True)
