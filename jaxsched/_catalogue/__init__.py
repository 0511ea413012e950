"""The schedules and combinators, one family to a file."""

from jaxsched._catalogue.arithmetic import Arithmetic, Clip
from jaxsched._catalogue.basic import Constant, LogRamp, Ramp
from jaxsched._catalogue.cycles import CosineRestarts, Cyclic, OneCycle
from jaxsched._catalogue.exponential import ExponentialDecay, ThreeStage
from jaxsched._catalogue.field_checks import FOR_GEOMETRIC, SMALLEST
from jaxsched._catalogue.joins import Cooldown, Join, Warmup
from jaxsched._catalogue.power import (
    InverseSqrt,
    Noam,
    PolynomialCycles,
    PowerLaw,
    WarmupPolynomial,
)
from jaxsched._catalogue.retiming import ByEpoch, ByExamples, Repeat, Shift
from jaxsched._catalogue.tables import ManualStep, Phase, Phases, Piecewise
from jaxsched._catalogue.warmup import (
    Annealing,
    WarmupConstant,
    WarmupCosine,
    WarmupCosinePower,
    WarmupLinear,
    WarmupStableDecay,
)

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
