"""Seeded random arguments for each of optax's constructors, its fallbacks included."""

import random

STEPS = range(160)


class Draw(random.Random):
    def value(self):
        return self.choice([1, 1, 1, 1, -1, -1, 0]) * 10 ** self.uniform(-3, 0)

    def length(self):
        return self.choice([self.randint(1, 100), self.randint(1, 100), self.uniform(1, 100)])

    def any_length(self):
        return self.choice([self.length(), self.length(), self.length(), 0, -3])

    def power(self):
        return self.choice([1, 2, self.uniform(0.5, 3)])

    def scales(self):
        steps = self.sample(range(-20, 130, 10), self.choice([0, 3, 3]))
        return {step: self.choice([0, 1, 1, 1, 1]) * self.uniform(0.1, 2) for step in steps}


def constant_schedule(draw):
    return {"value": draw.value()}


def linear_schedule(draw):
    return {
        "init_value": draw.value(),
        "end_value": draw.value(),
        "transition_steps": draw.any_length(),
        "transition_begin": draw.any_length(),
    }


def polynomial_schedule(draw):
    return linear_schedule(draw) | {"power": draw.power()}


def exponential_decay(draw):
    return {
        "init_value": draw.value(),
        "transition_steps": draw.choice([-3, 0, 7.5, 16, draw.randint(8, 40)]),
        "decay_rate": draw.choice([0, 1, 0.5, draw.uniform(0.5, 1), draw.uniform(1, 1.5)]),
        "transition_begin": draw.choice([-3, 0, 0, draw.randint(1, 50)]),
        "staircase": draw.random() < 0.5,
        "end_value": draw.choice([None, draw.value(), draw.value()]),
    }


def cosine_decay_schedule(draw):
    return {
        "init_value": draw.value(),
        "decay_steps": draw.length(),
        "alpha": 2 * draw.value(),
        "exponent": draw.power(),
    }


def piecewise_constant_schedule(draw):
    return {"init_value": draw.value(), "boundaries_and_scales": draw.scales()}


def piecewise_interpolate_schedule(draw):
    curve = draw.choice(["linear", "cosine"])
    return piecewise_constant_schedule(draw) | {"interpolate_type": curve}


def cosine_onecycle_schedule(draw):
    return {
        "transition_steps": 20 + draw.length(),
        "peak_value": draw.value(),
        "pct_start": draw.choice([0, 0.3, draw.uniform(0, 0.5)]),
        "div_factor": draw.uniform(0.5, 30),
        "final_div_factor": 10 ** draw.uniform(-1, 4),
    }


def linear_onecycle_schedule(draw):
    return cosine_onecycle_schedule(draw) | {"pct_final": draw.uniform(0.6, 0.9)}


def warmup_constant_schedule(draw):
    return {"init_value": draw.value(), "peak_value": draw.value(), "warmup_steps": draw.length()}


def warmup_cosine_decay_schedule(draw):
    warmup_steps = draw.any_length()
    return warmup_constant_schedule(draw) | {
        "warmup_steps": warmup_steps,
        "decay_steps": max(warmup_steps, 0) + draw.length(),
        "end_value": draw.value(),
        "exponent": draw.power(),
    }


def warmup_exponential_decay_schedule(draw):
    warmup_steps = draw.choice([-3, 0, draw.randint(1, 50), draw.randint(1, 50)])
    return exponential_decay(draw) | {"peak_value": draw.value(), "warmup_steps": warmup_steps}


def sgdr_schedule(draw):
    cycles = [warmup_cosine_decay_schedule(draw) for _ in range(2)]
    return {"cosine_kwargs": cycles}


def join_schedules(draw):
    boundaries = sorted(draw.any_length() for _ in range(draw.choice([2, 3])))
    return {"schedules": [_rising, _falling, _rising], "boundaries": boundaries}


def _rising(step):
    return 0.01 * step


def _falling(step):
    return 0.5 - 0.002 * step


def drawn(name, count):
    draw = Draw(name)
    return [globals()[name](draw) for _ in range(count)]
