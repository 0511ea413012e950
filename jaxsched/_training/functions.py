"""Telling plain functions of the step apart, although a state cannot hold one.

A fingerprint sums up a function's values. It is compared with a tolerance, because the values can
differ by a digit between backends and between versions of JAX.
"""

import math
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxsched._core import Array, Schedule, call_schedule, holds_function, numpy_for
from jaxsched._training.clocks import BY_TOKENS

UNKNOWN: Array = np.zeros((), np.uint32)

_DOUBLINGS_OF_STEPS, _DOUBLINGS_OF_TOKENS = 22, 44  # the probes reach 4e6 steps, or 2e13 tokens
_UNITS = 2**20  # a fingerprint is a logarithm, stored as a whole number of 1 / _UNITS
_TOLERANCE = round(1e-4 * _UNITS)


class Fingerprint(NamedTuple):
    """Two averages of a function's values. Checkpoints hold both, so neither formula may change."""

    coarse: Array = UNKNOWN  # the sum at steps that are 9% apart
    fine: Array = UNKNOWN  # the geometric mean at steps that are 0.14% apart


def fingerprint(schedules: Mapping[str, Schedule], clock_kind: int) -> Fingerprint:
    """One fingerprint for those of the schedules that hold a plain function."""
    return fingerprint_of_all({k: v for k, v in schedules.items() if holds_function(v)}, clock_kind)


def fingerprint_of_all(schedules: Mapping[str, Schedule], clock_kind: int) -> Fingerprint:
    """It is unknown if there are no schedules, or their values are traced or cannot be computed."""
    if not schedules:
        return Fingerprint()
    doublings = _DOUBLINGS_OF_TOKENS if clock_kind == BY_TOKENS else _DOUBLINGS_OF_STEPS
    few, many = (
        np.unique(np.geomspace(0.5, 2.0**doublings, doublings * per_doubling) // 1)
        for per_doubling in (8, 512)
    )
    totals = np.zeros(2)
    for name, schedule in schedules.items():
        try:
            # Always in float32: at large steps, a cyclic function has other values in float64.
            with jax.ensure_compile_time_eval(), jax.enable_x64(False):
                values = np.asarray(call_schedule(schedule, np.append(few, many)), np.float64)
        except Exception:
            # A good function can fail here: it may close over a tracer, look up a table that ends
            # with the run, or be called inside `shard_map`. It then goes uncompared.
            return Fingerprint()
        at_few, at_many = np.split(np.abs(np.nan_to_num(values, posinf=0, neginf=0)), [len(few)])
        # In a geometric mean, a change to a late and low rate counts as much as one to the peak.
        # The floor keeps it from also magnifying the rounding errors of values near 0.
        floor = 0.01 * at_many.max() + 1e-30
        logarithms = np.array([math.log(at_few.sum() + 1e-30), np.log(at_many + floor).mean()])
        # Each name has its own weight, so that swapping two arguments' functions shows. Adding 100
        # makes every term positive, since a total of 0 would mean `UNKNOWN`.
        totals += (1 + zlib.crc32(name.encode()) / 2**32) * (logarithms + 100)
    return Fingerprint(*(np.asarray(round(total * _UNITS) % 2**32, np.uint32) for total in totals))


def are_different(one: Fingerprint, other: Fingerprint) -> Array:
    """Whether the fingerprints are of different functions. An unknown one differs from none."""
    xp = numpy_for((one, other))

    def differ(first: Array, second: Array) -> Array:
        distance = xp.maximum(first, second) - xp.minimum(first, second)
        return (first != UNKNOWN) & (second != UNKNOWN) & (distance > _TOLERANCE)

    return differ(one.coarse, other.coarse) | differ(one.fine, other.fine)
