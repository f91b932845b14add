"""Convergence diagnostics of plain arrays of draws.

Chains have shape ``(chain, draw)`` or ``(chain, draw, ...)``. A variable that never varies has
an R-hat of 1 and as many effective draws as draws. One that holds a NaN, or has fewer than four
draws per chain, gets NaN. Infinite draws are ranked like any other.
"""

from binference.convergence.autocorrelation import autocorr_function, autocorr_time
from binference.convergence.importance import psis, psis_threshold
from binference.convergence.mixing import Assessment, assess, ess, mcse, nested_rhat, rhat

__all__ = [
    "Assessment",
    "assess",
    "autocorr_function",
    "autocorr_time",
    "ess",
    "mcse",
    "nested_rhat",
    "psis",
    "psis_threshold",
    "rhat",
]
