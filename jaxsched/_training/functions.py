"""Telling plain functions of the step apart, although a state cannot hold one.

A fingerprint sums up a function's values. It is compared with a tolerance, because the values can
differ by a digit between backends and between versions of JAX.
"""

import math
import zlib
from collections.abc import Mapping

import jax
import numpy as np

from jaxsched._core import Array, Schedule, call_schedule, holds_function, numpy_for
from jaxsched._training.clocks import BY_TOKENS

UNKNOWN: Array = np.zeros((), np.uint32)

_PROBES_PER_DOUBLING = 8
_DOUBLINGS_OF_STEPS, _DOUBLINGS_OF_TOKENS = 22, 44  # the probes reach 4e6 steps, or 2e13 tokens
_UNITS = 2**20  # a fingerprint is a logarithm, counted in this many parts of 1
_TOLERANCE = round(1e-4 * _UNITS)


def fingerprint(schedules: Mapping[str, Schedule], clock_kind: int) -> Array:
    """One number for all of these schedules that hold a plain function.

    It is `UNKNOWN` if none does, or if their values are traced or cannot be computed.
    """
    doublings = _DOUBLINGS_OF_TOKENS if clock_kind == BY_TOKENS else _DOUBLINGS_OF_STEPS
    probes = np.unique(np.geomspace(0.5, 2.0**doublings, doublings * _PROBES_PER_DOUBLING) // 1)
    total = 0.0
    for name, schedule in schedules.items():
        if not holds_function(schedule):
            continue
        try:
            # Always in float32: at large steps, a cyclic function has other values in float64.
            with jax.ensure_compile_time_eval(), jax.enable_x64(False):
                values = np.asarray(call_schedule(schedule, probes), np.float64)
        except Exception:
            # A good function can fail here: it may close over a tracer, look up a table that ends
            # with the run, or be called inside `shard_map`. It then goes uncompared.
            return UNKNOWN
        size = np.abs(np.nan_to_num(values, posinf=0, neginf=0)).sum()
        # Each name has its own weight, so that swapping two arguments' functions shows. Adding 100
        # makes every term positive, since a total of 0 would mean `UNKNOWN`.
        weight = 1 + zlib.crc32(name.encode()) / 2**32
        total += weight * (math.log(size + 1e-30) + 100)
    return np.asarray(round(total * _UNITS) % 2**32, np.uint32)


def are_different(one: Array, other: Array) -> Array:
    """Whether two fingerprints are both known, and are those of different functions."""
    xp = numpy_for((one, other))
    distance = xp.maximum(one, other) - xp.minimum(one, other)
    return (one != UNKNOWN) & (other != UNKNOWN) & (distance > _TOLERANCE)
