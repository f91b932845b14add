"""From 5,000 noisy measurements to the population behind them."""

import binference

mock = binference.simulate.mock_1d(n=5000, rng=0)  # stands in for your catalogue

bins = binference.Bins.linear(0.0, 3.0, 30, name="redshift")
lk = binference.Likelihoods.from_gaussian(mock.measurements, mock.sigma, bins)
res = binference.infer(lk, rng=42)  # samples until it has converged

print(res.summary())
res.plot(truth=mock.truth.rho).figure.savefig("population.png")
p_i = res.assignment_probabilities()  # each object's posterior, given the population
n_real = res.realized_counts()  # draws of the histogram of these objects' true bins
