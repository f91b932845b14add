"""With only the core dependencies, the library works, and each missing extra is named."""

from importlib.util import find_spec

import binference
from binference import interop

assert find_spec("matplotlib") is None, "run this where binference has no extra"
data = binference.simulate.mock_1d(n=300, bins=binference.Bins.linear(0, 3, 6), rng=0).likelihoods
result = binference.infer(data, rng=0, progress=True)
result.save("fit.npz")
assert str(binference.load("fit.npz").summary()) == str(result.summary())
assert binference.PopulationEstimator(rng=0).fit(data).predict_proba(data).shape == (300, 6)

NEEDS = {
    "plot": result.plot,
    "pandas": result.summary().to_pandas,
    "xarray": result.to_datatree,
    "parallel": lambda: binference.validation.coverage(print, print, n_jobs=2),
    "sklearn": binference.PopulationEstimator().__sklearn_tags__,
    "qp": lambda: interop.to_qp(result),
    "sacc": lambda: interop.to_sacc(result),
    "cosmosis": lambda: interop.to_cosmosis(result),
    "rail": lambda: interop.BinferenceSummarizer,
    "hist": lambda: interop.to_hist(result),
    "quapy": lambda: interop.BinferenceQuantifier,
    "emcee": lambda: interop.to_emcee(result.model),
    "jax": lambda: interop.jax_log_density(result.model),
}
for extra, use in NEEDS.items():
    message = "it ran"
    try:
        use()
    except ImportError as error:
        message = str(error)
    assert f"binference[{extra}]" in message, f"{extra}: {message}"
