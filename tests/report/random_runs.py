"""Random runs with a known fault, and whether `check` names it. The rates come from NumPy."""

import re

import numpy as np

import jaxsched as js
from tests.report.test_mismatch import log_of

CLASSES = {"cosine": js.WarmupCosine, "linear": js.WarmupLinear, "wsd": js.WarmupStableDecay}
FORMS = ("{!r}", "{!r}", "{:.7e}", "{:.3e}", "{:.2e}")
# The last two are not among the causes that `check` knows.
FAULTS = (
    *("none", "skips", "too often", "too seldom", "held", "restart", "scale", "one field"),
    *("ahead", "two fields", "another curve"),
)


def rates(step, shape, peak_value, warmup_steps, total_steps, end_value, decay_steps=None):
    step = np.clip(step, 0, total_steps)
    start = total_steps - decay_steps if decay_steps else warmup_steps
    done = np.clip((step - start) / (total_steps - start), 0, 1)
    left = {"cosine": (1 + np.cos(np.pi * done)) / 2, "square": (1 - done) ** 2}.get(
        shape, 1 - done
    )
    falling = end_value + (peak_value - end_value) * left
    return np.where(step < warmup_steps, peak_value * step / max(warmup_steps, 1), falling)


def random_fields(rng, shape):
    total, peak = int(10 ** rng.uniform(2.7, 5)), float(f"{10 ** rng.uniform(-5, -2):.1e}")
    fields = {
        "peak_value": peak,
        "warmup_steps": int(total * rng.choice([0, 0.01, 0.03, 0.1])),
        "total_steps": total,
        "end_value": peak * float(rng.choice([0, 0.1])),
    }
    return fields | {"decay_steps": total // 5} if shape == "wsd" else fields


def other_value(rng, fields, name):
    factor = rng.choice([0.5, 0.7, 0.9, 1.1, 1.3, 2])
    if name.endswith("steps"):
        return int(factor * (fields[name] or fields["total_steps"] / 20))
    return float(f"{factor * (fields[name] or fields['peak_value'] / 20):.3g}")


def random_run(seed, fault):
    """A schedule, a log of it with this fault, and a test of whether a message is true of it."""
    rng = np.random.default_rng(seed)
    shape = str(rng.choice(list(CLASSES)))
    fields = random_fields(rng, shape)
    total = fields["total_steps"]
    every = max(total // int(rng.choice([15, 50, 300])), 1)
    steps = np.arange(every, total * rng.choice([0.4, 1, 1]), every).astype(int)
    step, n = steps + rng.choice([-1, 0, 0, 1]), int(rng.choice([2, 3, 4, 8]))
    run, factor, words, changed = fields, 1, None, {}
    if fault == "skips":
        later = np.cumsum(rng.random(len(steps)) < every / 2000)
        step, words = step - min(rng.integers(3, 12), every) - later, "loss scaler"
    elif fault == "too often":
        step, words = n * step, f"stepped ({n}|several) times"
    elif fault == "too seldom":
        step, words = (
            step // n + rng.integers(-1, 1),
            rf"once every ({n}|several) .* updates_per_step=",
        )
    elif fault == "held":
        step, words = step // (5 * every) * (5 * every), "was held"
    elif fault == "restart":
        at = int(steps[-1] * rng.uniform(0.2, 0.6))
        step, words = step - at * (step >= at), "as at a resume"
    elif fault == "scale":
        factor, words = n, f"scaled by {n}:"
    elif fault == "ahead":
        step, words = step + total // 10, "steps ahead"
    elif fault.endswith(("field", "fields")):
        names = rng.choice(list(fields), 1 if fault == "one field" else 2, replace=False)
        changed = {str(name): other_value(rng, fields, name) for name in names}
    logged = factor * rates(step, "square" if fault == "another curve" else shape, **run | changed)

    def is_true(message):
        if words:
            return bool(re.search(words, message))
        return any(names_field(message, name, fields[name], new) for name, new in changed.items())

    return CLASSES[shape](**fields), log_of(steps, logged, rng.choice(FORMS)), is_true


def names_field(message, name, old, new):
    if found := re.search(rf"(roughly )?{name}=([\d.e-]+\d|\d)", message):
        return abs(float(found[2]) - new) <= new * (0.1 if found[1] else 0.002)
    return f"a {'larger' if new > old else 'smaller'} {name}" in message


def verdict(seed, fault):
    """One of "no finding", "no cause", "true" and "false", and the message."""
    schedule, log, is_true = random_run(seed, fault)
    found = [finding.message for finding in js.check(schedule, log=log) if finding.kind == "log"]
    if not found:
        return "no finding", ""
    if "No usual cause" in found[0] or "never changes" in found[0]:
        return "no cause", found[0]
    return "true" if is_true(found[0]) else "false", found[0]
