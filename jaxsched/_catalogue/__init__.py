"""The schedules and combinators, one family to a file."""

from jaxsched._catalogue.annealing import Annealing
from jaxsched._catalogue.arithmetic import Arithmetic, Clip
from jaxsched._catalogue.basic import Constant, LogRamp, Ramp
from jaxsched._catalogue.cosine_power import WarmupCosinePower
from jaxsched._catalogue.cycles import Cyclic, OneCycle
from jaxsched._catalogue.exponential import ExponentialDecay, ThreeStage
from jaxsched._catalogue.joins import Cooldown, Join, Warmup
from jaxsched._catalogue.phases import Phase, Phases
from jaxsched._catalogue.power import (
    InverseSqrt,
    Noam,
    PolynomialCycles,
    PowerLaw,
    WarmupPolynomial,
)
from jaxsched._catalogue.restarts import CosineRestarts
from jaxsched._catalogue.retiming import ByEpoch, ByExamples, Repeat, Shift
from jaxsched._catalogue.rules import FOR_GEOMETRIC, SMALLEST
from jaxsched._catalogue.tables import ManualStep, Piecewise
from jaxsched._catalogue.warmup import WarmupConstant, WarmupCosine, WarmupLinear, WarmupStableDecay

__all__ = [
    "FOR_GEOMETRIC",
    "SMALLEST",
    "Annealing",
    "Arithmetic",
    "ByEpoch",
    "ByExamples",
    "Clip",
    "Constant",
    "Cooldown",
    "CosineRestarts",
    "Cyclic",
    "ExponentialDecay",
    "InverseSqrt",
    "Join",
    "LogRamp",
    "ManualStep",
    "Noam",
    "OneCycle",
    "Phase",
    "Phases",
    "Piecewise",
    "PolynomialCycles",
    "PowerLaw",
    "Ramp",
    "Repeat",
    "Shift",
    "ThreeStage",
    "Warmup",
    "WarmupConstant",
    "WarmupCosine",
    "WarmupCosinePower",
    "WarmupLinear",
    "WarmupPolynomial",
    "WarmupStableDecay",
]
