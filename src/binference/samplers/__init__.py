"""Markov chain samplers: one driver, and a kernel for each method."""

from binference.samplers.cut import Cut
from binference.samplers.driver import Sampler
from binference.samplers.gibbs import Gibbs
from binference.samplers.hmc import HMC
from binference.samplers.nuts import NUTS

__all__ = ["HMC", "NUTS", "Cut", "Gibbs", "Sampler"]
