"""Schedules that the contract holds against the reference. Every class needs at least one.

The first of each class is an ordinary use, with every phase present and over within 100 steps.
"""

import jaxsched as js

WARMUP = {"peak_value": 3e-4, "warmup_steps": 10, "init_value": 1e-5}
COSINE = js.WarmupCosine(**WARMUP, total_steps=80, end_value=3e-5)
FALL = js.Ramp(init_value=1e-3, end_value=1e-4, steps=20)
CURVES = ["linear", "cosine", "one_minus_sqrt", "geometric"]

CASES = [
    js.Constant(3e-4),
    js.Constant(-2),
    *(js.Ramp(init_value=1e-5, end_value=1e-2, steps=41, curve=curve) for curve in CURVES),
    js.Ramp(init_value=-3, end_value=-1, steps=7.5),
    js.WarmupConstant(**WARMUP),
    js.WarmupLinear(**WARMUP, total_steps=80, end_value=3e-5),
    js.WarmupLinear(**WARMUP, total_steps=4),
    COSINE,
    js.WarmupCosine(peak_value=1, warmup_steps=2.5, total_steps=60.25),
    *(
        js.WarmupStableDecay(**WARMUP, total_steps=80, decay_steps=30, end_value=1e-5, curve=curve)
        for curve in CURVES
    ),
    js.WarmupStableDecay(**WARMUP, total_steps=40, decay_steps=500),
    js.ExponentialDecay(**WARMUP, decay_steps=20, decay_rate=0.5, min_value=2e-5),
    js.ExponentialDecay(**WARMUP, decay_steps=41, decay_rate=0.9, staircase=True),
    js.ExponentialDecay(peak_value=1, decay_steps=7.5, decay_rate=1.1, staircase=True),
    js.ExponentialDecay(peak_value=1, decay_steps=5, decay_rate=0, staircase=True),
    js.ThreeStage(**WARMUP, decay_steps=50, decay_rate=0.1, end_value=3e-5),
    js.Noam(d_model=512, warmup_steps=20, scale=2, offset=3, max_value=0.018),
    js.Noam(d_model=144),
    *(
        js.Annealing(peak_value=1e-3, total_steps=80, warmup_steps=10, style=style, min_value=1e-4)
        for style in ("linear", "cosine", "exponential", "constant")
    ),
    js.Annealing(peak_value=1e-3, total_steps=0),
    js.ManualStep(
        init_value=1e-4, after_steps=[10, 30, 60], values=[1e-3, 5e-4, 1e-4], warmup=True
    ),
    js.ManualStep(init_value=1, after_steps=[0, 5, 5], values=[2, 3, 4]),
    js.ManualStep(init_value=1, after_steps=range(0, 100, 2), values=range(50)),
    js.ManualStep(init_value=1, after_steps=[], values=[]),
    js.Join([js.WarmupConstant(peak_value=1e-3, warmup_steps=5), FALL], boundaries=[30]),
    js.Join([FALL, js.Constant(5), COSINE], boundaries=[12.5, 12.5]),
    js.Join([FALL], boundaries=[]),
    js.ByEpoch(FALL, steps_per_epoch=4),
    js.ByEpoch(COSINE, steps_per_epoch=2.5),
]

ORDINARY = {type(case): case for case in reversed(CASES)}
