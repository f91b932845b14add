"""Bad arguments to the constructors and methods of the inputs are refused with their cause."""

import numpy as np
import pytest
from scipy import stats

from binference import Background, Basis, Bins, Likelihoods, Response, Selection, Systematic
from binference.inputs.systematics import as_systematics

LINE, GRID = Bins([0, 1, 2]), Bins.grid([0, 1, 2], [0, 1, 2])
TABLE, HALF = Likelihoods([[1, 2], [2, 1]]), Selection(0.5, "on_truth")
SAMPLES = [np.linspace(0, 2, 40)]


def density(f, bins=LINE, **options):
    return Likelihoods.from_density(f, bins, "likelihood", **options)


def quantiles(values, levels, bins=LINE):
    return Likelihoods.from_quantiles(values, levels, bins, "likelihood")


REFUSED = {
    "either sigma": lambda: Likelihoods.from_gaussian([1], bins=LINE),
    "cannot serve points": lambda: Likelihoods.from_gaussian([1], 1, points=1, lazy=True),
    "bins is missing": lambda: Likelihoods.from_gaussian([1], 1),
    "points must be a number": lambda: Likelihoods.from_poisson([1], points=[[1, 2]]),
    "one entry per object": lambda: Likelihoods.from_poisson([[1, 2]], LINE),
    "measures one axis": lambda: Likelihoods.from_poisson([1], GRID),
    "max_depth=0": lambda: Likelihoods.from_poisson([5000], LINE, 1e4, max_depth=0),
    "max_depth=1": lambda: Likelihoods.from_binomial([5000], 20_000, Bins([0, 1]), max_depth=1),
    "max_depth=2": lambda: Likelihoods.from_student_t([0.3], 1e-3, 3, LINE, max_depth=2),
    "args must be a tuple": lambda: density(np.add, args=[1]),
    "f must be a function f": lambda: density(stats.norm(), args=(1,)),
    "describe one object": lambda: density([stats.norm([0, 1])]),
    "use from_table": lambda: density(np.ones((2, 2))),
    "distribution of one variable": lambda: density(stats.norm(), GRID),
    "exact must be a dict": lambda: density(np.exp, exact=[1]),
    "exact names axis 1": lambda: density(np.exp, exact={1: [0.5]}),
    "at most 5 axes": lambda: density(lambda z: z[..., 0], Bins.grid(*[[0, 1]] * 6)),
    "boxes at a time": lambda: density(np.exp, n_sub=10**7),
    "Quantiles describe one axis": lambda: quantiles([[0, 1]], [0, 1], GRID),
    "one level for each column": lambda: quantiles([[0, 1]], [0, 0.5, 1]),
    "two finite columns": lambda: quantiles([[-np.inf, 1]], [0, 0.5]),
    "either bins or components": lambda: Likelihoods.from_samples(SAMPLES, interim="flat"),
    "needs interim": lambda: Likelihoods.from_samples(SAMPLES, LINE),
    "floor must be": lambda: Likelihoods.from_samples(SAMPLES, LINE, "flat", floor=1),
    "components must map": lambda: Likelihoods.from_samples(SAMPLES, None, "flat", components=[1]),
    "cannot be converted": lambda: Likelihoods.from_samples(SAMPLES, LINE, "flat").on_basis(GRID),
    "zero in every bin": lambda: Likelihoods.from_table([[1, 1]], LINE, None, stats.uniform(5)),
    "ids must have one entry": lambda: Likelihoods([[1, 2]], ids=[1, 2]),
    "must have one dimension": lambda: TABLE[[[0, 1]]],
    "more than an array": lambda: np.asarray(TABLE),
    "rtol must be": lambda: TABLE.to_sparse(1),
    "no objects to stack": lambda: TABLE[:0].stack(),
    "must be a Background": lambda: TABLE.with_background(0.1),
    "3 densities for 2 objects": lambda: TABLE.with_background(Background([1, 1, 1])),
    "sd, unless it is 0, must be one positive": lambda: Background(1, count=1, sd=-1),
    "must be callable": lambda: Selection.from_function([1], "on_truth"),
    "must be a Response": lambda: Likelihoods.from_binned(np.eye(2), [1, 1]),
    "needs bins and measured_bins": lambda: Response.from_matrix(np.ones((1, 1, 1))),
    "bins must be categories": lambda: Response.from_labels([0], [0], LINE),
    "true has no label": lambda: Response.from_labels(np.array([0, np.nan]), [0, 0]),
    "of order 0": lambda: Response.from_matrix(np.eye(2), LINE).rebin(Basis(LINE, order=1)),
    "name must be some text": lambda: Systematic("", HALF),
    "up must be a Response": lambda: Systematic("depth", 0.5),
    "varies an input twice": lambda: Systematic("depth", [HALF, HALF]),
    "must be a Systematic": lambda: as_systematics(HALF),
    "repeated names": lambda: as_systematics([Systematic("depth", HALF)] * 2),
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_error_names_the_cause(message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        REFUSED[message]()
