"""Quantification under label shift, beside QuaPy's EMQ with bootstrap intervals."""

from __future__ import annotations

from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.special import softmax

from binference import interop

from .scores import OURS, case, score

RUNS, RESAMPLES = 20, 100
CENTRES = 2.0 * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
# The numbers of labels and of objects, and the factor on the classifier's logits.
MOCKS = {
    "A calibrated classifier: 2,000 labels and 300 objects": (2000, 300, 1),
    "An overconfident classifier: 2,000 labels and 300 objects": (2000, 300, 3),
    "A calibrated classifier: 500 labels and 2,000 objects": (500, 2000, 1),
}


def _given(n_classes: int):
    """Return a trained classifier whose features are its probabilities."""
    from sklearn.dummy import DummyClassifier

    classifier = DummyClassifier().fit(np.eye(n_classes), np.arange(n_classes))
    classifier.predict_proba = np.asarray
    return classifier


def _ours(held_out, labels, new, *, rng):
    quantifier = interop.BinferenceQuantifier(_given(new.shape[1]), False, None, rng=rng)
    point, region = quantifier.fit(held_out, labels).predict_conf(new)
    return point, region.I_low, region.I_high


def _emq(held_out, labels, new, *, calibrate, rng):
    from joblib import parallel_config
    from quapy.method.aggregative import EMQ
    from quapy.method.confidence import AggregativeBootstrap

    given = _given(new.shape[1])
    emq = EMQ.EMQ_BCTS(given, False, (held_out, labels)) if calibrate else EMQ(given, False)
    bootstrap = AggregativeBootstrap(emq, n_test_samples=RESAMPLES, random_state=rng)
    with parallel_config(backend="sequential"):
        region = bootstrap.fit(held_out, labels).predict_conf(new)[1]
    return emq.predict(new), region.I_low, region.I_high


def _probabilities(labels, sharpness, generator):
    features = generator.normal(CENTRES[labels])
    return softmax(-sharpness * ((features[:, None] - CENTRES) ** 2).sum(axis=2) / 2, axis=1)


def _mock(n_labels, n_objects, sharpness, generator):
    truth = generator.dirichlet(np.ones(len(CENTRES)))
    labels, hidden = (
        np.arange(n_labels) % len(truth),
        generator.choice(len(truth), n_objects, p=truth),
    )
    held_out, new = (_probabilities(y, sharpness, generator) for y in (labels, hidden))
    return truth, held_out, labels, new


def _digits(data: Path):
    held_out, new = (
        np.loadtxt(data / "quant_digits" / name, delimiter=",", skiprows=1)
        for name in ("validation.csv", "test.csv")
    )
    truth = np.bincount(new[:, 0].astype(int), minlength=10) / len(new)
    return truth, held_out[:, 1:], held_out[:, 0].astype(int), new[:, 1:]


def measure(data: Path, rng: int, runs: int | None) -> dict:
    """Return each method's scores in each run of each case."""
    generator = np.random.default_rng(rng)
    methods = {
        OURS: partial(_ours, rng=rng),
        "EMQ": partial(_emq, calibrate=False, rng=rng),
        "EMQ, recalibrated": partial(_emq, calibrate=True, rng=rng),
    }
    for method in methods.values():  # so that no import is timed
        score(method, *_mock(400, 100, 1, generator))
    samples = {
        title: [_mock(*sizes, generator) for _ in range(runs or RUNS)]
        for title, sizes in MOCKS.items()
    }
    samples["Handwritten digits: 898 labels and 422 objects"] = [_digits(data)]
    cases = {
        title: {name: [score(method, *one) for one in sets] for name, method in methods.items()}
        for title, sets in samples.items()
    }
    return {"cases": cases, "runs": runs or RUNS, "version": version("quapy")}


def section(figures: dict) -> str:
    """Return the section's Markdown."""
    cases = "\n\n".join(case(title, scores, ".4f") for title, scores in figures["cases"].items())
    release, runs = figures["version"], figures["runs"]
    return f"""## Quantification

`BinferenceQuantifier` runs with its defaults: it fits the recalibrated probabilities, and includes
the noise of the labels. QuaPy {release}'s EMQ runs as it is, and with bias-corrected temperature
scaling. Its intervals are from `AggregativeBootstrap` with {RESAMPLES} resamples of the objects,
where QuaPy's default is 500. They leave out the noise of the labels, since in QuaPy 0.2.3
resampling those (`n_train_samples`) raises an error. All get the same probabilities, so no time
includes a classifier.

The first three cases are {runs} mocks each of four overlapping Gaussian classes, with equal shares
among the labels, and true prevalences that are uniform on the simplex. The calibrated classifier
is the exact one, as plain EMQ assumes; the overconfident one has three times its logits. The
last case is one sample of the UCI digits (E. Alpaydin) from which one class is absent, and its
truth is the sample's own shares. Coverage is class by class, and ± is the standard error over the
mocks. The lines under a table compare means, whatever their errors.

{cases}
"""
