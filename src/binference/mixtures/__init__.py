"""Mixtures with an unknown number of components, by the telescoping sampler."""

from binference.mixtures.call import infer_mixture
from binference.mixtures.family import Family, Groups
from binference.mixtures.normal import Normal
from binference.mixtures.partitions import Partition
from binference.mixtures.poisson import Poisson
from binference.mixtures.prior import MFM
from binference.mixtures.result import MixtureResult
from binference.mixtures.sampler import Telescoping

__all__ = [
    "MFM",
    "Family",
    "Groups",
    "MixtureResult",
    "Normal",
    "Partition",
    "Poisson",
    "Telescoping",
    "infer_mixture",
]
