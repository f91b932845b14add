"""The one call from a catalogue to a posterior, and the engines that are not samplers."""

from binference.inference.auto import Auto
from binference.inference.bootstrap import Bootstrap
from binference.inference.call import infer
from binference.inference.comparison import compare
from binference.inference.evidence import log_evidence as log_evidence
from binference.inference.laplace import Laplace
from binference.inference.point import EM, MAP
from binference.inference.variational import VB

__all__ = ["EM", "MAP", "VB", "Auto", "Bootstrap", "Laplace", "compare", "infer"]
