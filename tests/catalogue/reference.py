"""Each class's formula for one step, in float64 and in the plainest words. No code is shared.

A formula is named after its class, and takes the step and the fields of the class's config.
"""

import numpy as np

FORMULAS = {}


def formula(function):
    FORMULAS[function.__name__.replace("_", "")] = function
    return function


def values(config, steps):
    return np.array([value(config, step) for step in np.asarray(steps).tolist()], np.float64)


def value(config, step):
    fields = {key: field for key, field in config.items() if key != "type"}
    return FORMULAS[config["type"].lower()](max(step, 0), **fields)


def along(curve, a, b, done, length):
    if done >= length:
        return b
    p, rest = done / length, (length - done) / length
    if curve == "geometric":
        return a * (b / a) ** p
    # sin(pi (1 - p) / 2)**2 is (1 + cos(pi p)) / 2, without cancellation at the end of long runs.
    shapes = {"linear": rest, "cosine": np.sin(np.pi * rest / 2) ** 2}
    return b + (a - b) * (shapes | {"one_minus_sqrt": 1 - np.sqrt(p)})[curve]


def warmed(after):
    def with_warmup(s, warmup_steps, init_value, peak_value, **fields):
        if s < warmup_steps:
            return init_value + (peak_value - init_value) * s / warmup_steps
        return after(s, warmup_steps, peak_value, **fields)

    with_warmup.__name__ = after.__name__
    return formula(with_warmup)


@formula
def constant(s, value):
    return value


@formula
def ramp(s, init_value, end_value, steps, curve):
    return along(curve, init_value, end_value, s, steps)


@warmed
def warmup_constant(s, w, peak):
    return peak


@warmed
def warmup_linear(s, w, peak, total_steps, end_value):
    return along("linear", peak, end_value, s - w, total_steps - w)


@warmed
def warmup_cosine(s, w, peak, total_steps, end_value):
    return along("cosine", peak, end_value, s - w, total_steps - w)


@warmed
def warmup_stable_decay(s, w, peak, total_steps, decay_steps, end_value, curve):
    start = max(w, total_steps - decay_steps)
    return peak if s < start else along(curve, peak, end_value, s - start, total_steps - start)


@warmed
def exponential_decay(s, w, peak, decay_steps, decay_rate, staircase, min_value):
    p = (s - w) // decay_steps if staircase else (s - w) / decay_steps
    return max(min_value, peak * decay_rate**p)


@warmed
def three_stage(s, w, peak, decay_steps, decay_rate, end_value):
    return peak * decay_rate ** ((s - w) / decay_steps) if s < w + decay_steps else end_value


@formula
def noam(s, d_model, warmup_steps, scale, offset, max_value):
    n = s + offset
    if n == 0:
        return 0
    shape = min(n**-0.5, n * warmup_steps**-1.5) if warmup_steps else n**-0.5
    return min(scale * d_model**-0.5 * shape, np.inf if max_value is None else max_value)


@formula
def annealing(s, peak_value, total_steps, warmup_steps, style, min_value):
    if warmup_steps > 0 and s <= warmup_steps:
        return peak_value * s / warmup_steps
    if s > total_steps:
        return min_value
    p = (s - warmup_steps) / (total_steps - warmup_steps) if total_steps else 1
    shapes = {"linear": 1 - p, "cosine": (1 + np.cos(np.pi * p)) / 2}
    shapes |= {"exponential": np.exp(-0.693 * p), "constant": 1}
    return max(min_value, peak_value * shapes[style])


@formula
def manual_step(s, init_value, after_steps, values, warmup):
    passed = [v for after, v in zip(after_steps, values, strict=True) if s > after]
    if passed:
        return passed[-1]
    return along("linear", init_value, values[0], s, after_steps[0]) if warmup else init_value


@formula
def join(s, schedules, boundaries):
    index = sum(s >= boundary for boundary in boundaries)
    return value(schedules[index], s - [0, *boundaries][index])


@formula
def by_epoch(s, schedule, steps_per_epoch):
    return value(schedule, s // steps_per_epoch)
