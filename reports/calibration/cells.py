"""The fixed truths on which the plain call is judged."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from binference import Bins, Likelihoods, infer, simulate, validation
from binference.simulate import Mock, Truth

TARGETS = {"mean": 0.88, "tail": 0.88, "filled bins": 0.85, "limits of sparse bins": 0.88}


@dataclass(frozen=True)
class Cell:
    """A true shape, the objects, the bins, the errors in bin widths, and the runs."""

    shape: str
    n: int
    n_bins: int
    noise: float
    runs: int

    @property
    def name(self) -> str:
        """A name for the command line."""
        return f"{self.shape.replace(' ', '')}-{self.n}-{self.n_bins}"

    @property
    def bins(self) -> Bins:
        """The bins of the fit, on the unit interval or square."""
        if self.shape == "absent":
            return Bins.categories(self.n_bins)
        if self.shape == "2d":
            return Bins.grid(*[np.linspace(0, 1, round(self.n_bins**0.5) + 1)] * 2)
        return Bins.linear(0, 1, self.n_bins)

    def simulate(self, rng: np.random.Generator) -> Mock:
        """Draw one catalogue. Each object's error is within 30% of the cell's."""
        bins = self.bins
        options = {"sigma": np.array([0.7, 1.3]) * self.noise / bins.shape[0], "rng": rng}
        if self.shape == "absent":
            return self._mostly_absent(rng)
        if self.shape == "2d":
            return simulate.mock_2d(self.n, bins, **options)
        if self.shape == "past edge":
            return self._past_edge(options)
        if self.shape == "efficiency":
            options |= {"selection": lambda z: 10 ** (-2 * z), "selection_mode": "on_truth"}
            return simulate.mock_1d(self.n, bins, population="bimodal", **options)
        return simulate.mock_1d(self.n, bins, population=self.shape, **options)

    def functionals(self) -> dict:
        """Return the mean, and the mass in the last bins that hold about a tenth of the truth."""
        bins, rho = self.bins, replace(self, n=10).simulate(np.random.default_rng(0)).truth.rho
        position = bins.centers.reshape(bins.K, -1)[:, -1]
        tails = position >= np.unique(position)[1:, None]
        share = 0.02 if self.shape == "outlying" else 0.1
        tail = tails[np.argmin(np.abs(np.log(np.maximum(tails @ rho, 1e-300) / share)))]
        return {"mean": position.dot, "tail": (1.0 * tail).dot}

    def _mostly_absent(self, rng: np.random.Generator) -> Mock:
        """One class in five is present. The noise is in units of the gap to the nearest class."""
        layout, size = np.random.default_rng(self.n_bins), self.n_bins
        centers, rho = layout.normal(size=(size, 6)), np.zeros(size)
        gaps = np.linalg.norm(centers[:, None] - centers, axis=-1)
        rho[layout.choice(size, size // 5, replace=False)] = 1 / np.arange(1, size // 5 + 1)
        centers /= self.noise * np.median(np.sort(gaps)[:, 1])
        return simulate.mock_categorical(self.n, size, population=rho, separation=centers, rng=rng)

    def _past_edge(self, options: dict) -> Mock:
        """A ninth of the population lies above the bins. The truth is that within them."""
        size, wider = self.n_bins, Bins.linear(0, 2, 2 * self.n_bins)
        whole = simulate.mock_1d(
            self.n, wider, population=lambda z: np.exp(-0.5 * ((z - 0.7) / 0.25) ** 2), **options
        )
        known, inside = whole.truth, whole.truth.labels < size
        rho = known.rho[:size] / known.rho[:size].sum()
        truth = Truth(rho, known.labels[inside], known.values[inside], known.counts[:size])
        data = Likelihoods.from_gaussian(whole.measurements, whole.sigma, self.bins)
        return Mock(data, self.bins, truth, whole.measurements, whole.sigma)


CELLS = [
    Cell("flat", 100, 5, 0.2, 60),
    Cell("flat", 1000, 30, 2, 25),
    Cell("flat", 300, 300, 1, 3),
    Cell("narrow", 100, 30, 1, 30),
    Cell("narrow", 500, 100, 5, 20),
    Cell("narrow", 20_000, 300, 3, 2),
    Cell("narrow", 1_000_000, 30, 0.2, 3),
    Cell("top hat", 500, 30, 1.2, 25),
    Cell("top hat", 10_000, 30, 2.5, 20),
    Cell("top hat", 100_000, 60, 5, 20),
    Cell("spiky", 1000, 50, 0.5, 8),
    Cell("spiky", 20_000, 100, 3, 8),
    Cell("outlying", 300, 20, 0.5, 30),
    Cell("outlying", 5000, 60, 3, 20),
    Cell("falling", 200, 10, 0.2, 50),
    Cell("falling", 10_000, 40, 2, 20),
    Cell("falling", 1_000_000, 20, 1, 2),
    Cell("efficiency", 500, 15, 0.5, 40),
    Cell("efficiency", 10_000, 40, 2, 20),
    Cell("2d", 500, 64, 0.3, 20),
    Cell("2d", 10_000, 225, 1, 2),
    Cell("absent", 200, 20, 0.5, 30),
    Cell("absent", 3000, 100, 1, 6),
    Cell("past edge", 1000, 10, 0.3, 30),
    Cell("past edge", 20_000, 30, 2, 10),
]


def measure(cell: Cell, prior=None, runs: int | None = None, **options) -> dict:
    """Return the coverage of 95% intervals in one cell. `options` go to `coverage`."""
    found = validation.coverage(
        cell.simulate,
        lambda mock, rng: infer(mock.likelihoods, prior, rng=rng),
        runs or cell.runs,
        0.95,
        cell.functionals(),
        **options,
    )
    return {
        "runs": len(found.seconds),
        "shares": {
            name: [share[0], found.error[name][0]] for name, share in found.coverage.items()
        },
        "bias": {name: float(np.median(pulls)) for name, pulls in found.pulls.items()},
        "seconds": float(np.median(found.seconds)),
        "complaints": [messages[0] for messages in found.complaints.values()],
    }


def verdict(figures: dict) -> str:
    """Say whether every target is met, met within two standard errors, or missed."""
    shares = figures["shares"].items()
    gaps = {name: (TARGETS[name] - share) / error for name, (share, error) in shares}
    if short := [name for name, gap in gaps.items() if gap > 2]:
        return f"**short**: {', '.join(short)}"
    return "within error" if max(gaps.values()) > 0 else "pass"


HEADER = ["Truth", "N", "K", "Noise", "Runs", "Mean", "Tail", "Filled bins", "Limits"]
HEADER += ["Bias of mean, tail", "Warned", "Seconds", "Verdict"]


def row(cell: Cell, figures: dict) -> list:
    """Return a cell's line of the table."""
    pairs = (figures["shares"].get(name) for name in TARGETS)
    shares = [f"{100 * pair[0]:.0f} ± {100 * pair[1]:.0f}" if pair else "none" for pair in pairs]
    bias = ", ".join(f"{pull:+.1f}" for pull in figures["bias"].values())
    setting = [cell.shape, f"{cell.n:,}", cell.n_bins, cell.noise, figures["runs"]]
    costs = [len(figures["complaints"]), f"{figures['seconds']:.2f}"]
    return [*setting, *shares, bias, *costs, verdict(figures)]
