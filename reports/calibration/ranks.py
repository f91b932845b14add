"""Simulation-based calibration of every exact engine and prior family, and of three wrong fits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import binference as bi
from binference import Bins, Likelihoods, simulate, validation

BINS = Bins.linear(0, 1, 5)
RUNS, DRAWS = {"hmc": 60, "nuts": 20, "gibbs": 30, "laplace": 60, "vb": 100}, 49
# Chains this short cannot pass R-hat, but `sbc` repeats a fit that has too few effective draws.
EFFORT = {
    "hmc": {"n_samples": 12, "check": False},
    "nuts": {"n_samples": 20, "n_chains": 8, "n_warmup": 40, "check": False},
    "gibbs": {"n_samples": 150, "n_chains": 8, "n_warmup": 150, "check": False},
    "vb": {"check": False},
}
PRIORS = {
    "Dirichlet": bi.Dirichlet(1),
    "thin-Dirichlet": bi.Dirichlet(0.2),
    "GeneralizedDirichlet": bi.GeneralizedDirichlet(1, 3),
    "DirichletTree": bi.DirichletTree([[0, 1], [2, [3, 4]]], alpha=2),
    "PolyaTree": bi.PolyaTree(),
    "HierarchicalDirichlet": bi.HierarchicalDirichlet(),
    "MixturePrior": bi.MixturePrior([bi.Dirichlet([20, 10, 5, 3, 2]), bi.Dirichlet(1)], [0.5, 0.5]),
    "GammaRates": bi.GammaRates(2, 0.1),
    "LogisticNormal": bi.LogisticNormal(),
    "LogisticRandomWalk": bi.LogisticRandomWalk(),
    "LogisticGP": bi.LogisticGP(),
}


def _as_given(mock: simulate.Mock) -> Likelihoods:
    return mock.likelihoods


def _wrong_interim(mock: simulate.Mock) -> Likelihoods:
    return Likelihoods.from_table(mock.posteriors, BINS, interim="flat")


def _wrong_mode(mock: simulate.Mock) -> Likelihoods:
    efficiency = mock.likelihoods.selection.on_pieces(BINS)[1]
    return mock.likelihoods.with_selection(efficiency, "on_truth")


@dataclass(frozen=True)
class Setup:
    """A simulator, and the engine and rows with which its catalogues are fitted."""

    label: str
    method: str
    simulator: Any
    rows: Any = _as_given
    wrong: bool = False

    @property
    def name(self) -> str:
        """A name for the command line."""
        return f"{self.label}-{self.method}"

    def fit(self, mock: simulate.Mock, rng: np.random.Generator) -> bi.PopulationResult:
        """Fit the model that made the data, with no correction for any other."""
        options = {"method": self.method, "corrections": False, **EFFORT.get(self.method, {})}
        return bi.infer(self.rows(mock), mock.prior, rng=rng, **options)


def _simulator(prior: bi.PopulationPrior, n: int | None = 100, **options: Any) -> Any:
    n = None if prior.bind(BINS).kind == "rates" else n
    return simulate.prior_predictive(prior, BINS, n, **{"sigma": (0.08, 0.16)} | options)


def _components(prior: Any) -> Any:
    return getattr(prior, "components", [prior])


def setups() -> list[Setup]:
    """Return every prior under each engine that serves it, other inputs, and the wrong fits."""
    flat = partial(_simulator, bi.Dirichlet(1))
    cut = flat(selection=lambda x: x < 0.7, selection_mode="on_measurement")
    injected = np.repeat(BINS.centers, 20), np.arange(100) % 20 < np.repeat([18, 15, 12, 9, 6], 20)
    injections = flat(selection=bi.Selection.from_injections(*injected, BINS, "on_truth"))
    tallied = simulate.mock_unfolding(1, BINS, n_simulated=500, rng=0).response
    unfolding = flat(300, mock=simulate.mock_unfolding, response=tallied)
    inputs = {"measurement-cut": cut, "injections": injections, "tallied-response": unfolding}
    found = [
        Setup(label, method, _simulator(prior))
        for label, prior in PRIORS.items()
        for method in ("hmc", "nuts", "gibbs")
        if method != "gibbs" or all(p.bind(BINS).conjugate for p in _components(prior))
    ]
    return [
        *found,
        Setup("Dirichlet", "laplace", _simulator(bi.Dirichlet(5), 1000)),
        *(Setup(label, "hmc", simulator) for label, simulator in inputs.items()),
        Setup("wrong-interim", "hmc", flat(interim=[16, 8, 4, 2, 1]), _wrong_interim, True),
        Setup("wrong-selection-mode", "hmc", cut, _wrong_mode, True),
        Setup("mean-field", "vb", flat(), wrong=True),
    ]


def measure(setup: Setup, runs: int | None = None, **options: Any) -> dict:
    """Return the outcome of one check. `options` go to `sbc`."""
    found = validation.sbc(setup.simulator, setup.fit, runs or RUNS[setup.method], DRAWS, **options)
    return {
        "runs": len(found.ranks),
        "p": found.p_value,
        "flagged": found.flagged,
        "seconds": float(np.median(found.seconds)),
        "complaints": [messages[0] for messages in found.complaints.values()],
    }


HEADER = ["Prior or input", "Engine", "Runs", "p", "Flagged", "Warned", "Seconds", "Verdict"]


def row(setup: Setup, figures: dict) -> list:
    """Return a set-up's line of the table."""
    expected = "flagged, as it should be" if setup.wrong else "pass"
    verdict = expected if bool(figures["flagged"]) == setup.wrong else "**fails**"
    outcome = [figures["runs"], f"{figures['p']:.2g}", len(figures["flagged"])]
    costs = [len(figures["complaints"]), f"{figures['seconds']:.2f}"]
    return [setup.label, setup.method, *outcome, *costs, verdict]
