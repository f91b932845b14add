"""Markov chain samplers: one driver, and a kernel for each method."""

from binference.samplers.driver import Sampler
from binference.samplers.hmc import HMC

__all__ = ["HMC", "Sampler"]
