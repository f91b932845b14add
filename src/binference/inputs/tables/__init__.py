"""Tables of likelihoods or posteriors, as users hold them."""
