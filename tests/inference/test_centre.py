import numpy as np
import pytest
from scipy.special import ndtr

from binference import Dirichlet, Likelihoods, PopulationModel
from binference.inference import MAP
from binference.optimize.centre import find_centre
from binference.rows.term import FixedRows


@pytest.mark.parametrize("lazy", [False, True])
def test_a_large_catalogue_is_centred_on_its_mode(lazy, rng, monkeypatch):
    seen = rng.normal(8 * rng.beta(2, 5, 40_000), 0.5)
    rows = np.diff(ndtr((np.arange(9) - seen[:, None]) / 0.5), axis=1)
    model = PopulationModel(Likelihoods(rows, lazy=lazy), Dirichlet(1))
    mode = MAP(model, space="unconstrained").run().rho * len(rows)
    expand, sizes = FixedRows.expand, []
    monkeypatch.setattr(
        FixedRows, "expand", lambda self, r: sizes.append(len(self.rows)) or expand(self, r)
    )
    centre, precision = find_centre(model.term, model.blocks)
    offset = np.log(centre.rates / mode)
    assert offset @ precision @ offset < 4
    np.testing.assert_allclose(centre.curvature, expand(model.term, centre.rates).curvature)
    assert lazy or sizes.count(len(rows)) <= 2
