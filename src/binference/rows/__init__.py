"""The N x K matrix of likelihoods, the few passes over it, and its surrogate."""
