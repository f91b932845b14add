"""Markov chain samplers: one driver, and a kernel for each method."""

from binference.samplers.cut import Cut
from binference.samplers.gibbs import Gibbs
from binference.samplers.hmc import HMC
from binference.samplers.nuts import NUTS
from binference.samplers.sampler import Sampler

__all__ = ["HMC", "NUTS", "Cut", "Gibbs", "Sampler"]
