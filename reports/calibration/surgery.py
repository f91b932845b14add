"""The plain call on Efron and Narasimhan's intestinal surgery data."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from binference import Likelihoods, infer

HEADER = ["Published", "Posterior mean", "95% interval", "Verdict"]


def measure(folder: Path, rng: int) -> dict:
    """Return the mass at 0.2 and below, as published and as inferred on the same points."""
    patients, published = (
        np.genfromtxt(folder / name, delimiter=",", names=True)
        for name in ("surg.csv", "published_g.csv")
    )
    points = np.arange(1, 100) / 100
    data = Likelihoods.from_binomial(patients["s"], patients["n"], points=points)
    mass = infer(data, rng=rng).samples @ (points <= 0.2)
    return {
        "published": published["G"][published["theta"] == 0.2].item(),
        "mean": mass.mean(),
        "interval": np.quantile(mass, [0.025, 0.975]).tolist(),
    }


def row(figures: dict) -> list:
    """Return the one line of the table."""
    (low, high), published = figures["interval"], figures["published"]
    verdict = "pass" if low <= published <= high else "**fails**"
    return [f"{published:.3f}", f"{figures['mean']:.3f}", f"{low:.3f} to {high:.3f}", verdict]
