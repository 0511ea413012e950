"""Draw the pictures of the documentation: `python docs/examples/gallery.py [FOLDER]`."""

import math
import sys
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax
from matplotlib.ticker import EngFormatter
from PIL import Image

import jaxsched as js

STEPS = 1000
WARMUP = {"peak_value": 1, "warmup_steps": 100}
COSINE = js.WarmupCosine(**WARMUP, total_steps=STEPS)
FALL = js.Ramp(init_value=1, end_value=0.1, steps=250)

FAMILIES = {
    "fixed-length": [
        js.WarmupLinear(**WARMUP, total_steps=STEPS),
        js.WarmupCosine(**WARMUP, total_steps=STEPS, end_value=0.1),
        js.WarmupCosinePower(**WARMUP, total_steps=STEPS, power=2),
        js.WarmupStableDecay(**WARMUP, total_steps=STEPS, decay_steps=200),
        js.WarmupPolynomial(**WARMUP, total_steps=STEPS, power=2),
        js.Annealing(**WARMUP, total_steps=STEPS, style="cosine", min_value=0.1),
        js.OneCycle(peak_value=1, total_steps=STEPS, warmup_steps=300, init_value=0.04),
        js.ThreeStage(**WARMUP, decay_steps=700, decay_rate=0.1, end_value=0.1),
        js.Ramp(init_value=1, end_value=0, steps=STEPS, curve="one_minus_sqrt"),
        js.LogRamp(init_value=0, end_value=1, steps=800),
    ],
    "open-ended": [
        js.Constant(1),
        js.WarmupConstant(**WARMUP),
        js.InverseSqrt(**WARMUP),
        js.Noam(d_model=512, warmup_steps=100),
        js.PowerLaw(**WARMUP, timescale=100, power=1),
        js.ExponentialDecay(**WARMUP, decay_steps=200, decay_rate=0.5, staircase=True),
    ],
    "cycles": [
        js.CosineRestarts(peak_value=1, period_steps=143, period_growth=2, peak_decay=0.8),
        js.Cyclic(init_value=0.1, peak_value=1, up_steps=100, down_steps=150, peak_decay=0.7),
        js.PolynomialCycles(peak_value=1, period_steps=250, power=1),
    ],
    "tables": [
        js.Piecewise(init_value=1, boundaries=[500, 750], values=[0.3, 0.1]),
        js.ManualStep(init_value=0, after_steps=[100, 600], values=[1, 0.3], warmup=True),
        js.Phases(
            [
                js.Phase(steps=100, end_value=1),
                js.Phase(steps=500),
                js.Phase(steps=400, end_value=0),
            ]
        ),
    ],
    "combinators": [
        js.Join([js.WarmupConstant(**WARMUP), FALL], boundaries=[750]),
        js.Warmup(FALL.replace(steps=700), steps=300, curve="cosine"),
        js.Cooldown(js.InverseSqrt(**WARMUP), start_step=800, steps=200),
        js.Repeat(FALL, period_steps=250),
        js.Shift(FALL, steps=-750),
        js.Clip(COSINE, min_value=0.2, max_value=0.8),
        js.ByEpoch(FALL.replace(steps=10), steps_per_epoch=100),
        js.ByExamples(FALL.replace(steps=2500), batch_sizes=[1, 4], boundaries=[500]),
        js.Repeat(FALL, period_steps=250) * FALL.replace(steps=STEPS),
    ],
}


def draw_family(schedules):
    rows = math.ceil(len(schedules) / 3)
    figure, axes = plt.subplots(rows, 3, figsize=(10.5, 2.6 * rows), layout="constrained")
    for spare in axes.flat[len(schedules) :]:
        spare.remove()
    for ax, schedule in zip(axes.flat, schedules, strict=False):
        js.plot(schedule, total_steps=STEPS, ax=ax)
        ax.set_title(type(schedule).__name__, loc="left", fontweight="bold")
        ax.set_xlabel(textwrap.fill(repr(schedule), 54), fontsize=7.5, loc="left", color="0.3")
        ax.set(ylabel="", ylim=(0, None))
    return figure


def draw_overview():
    peak, total = {"peak_value": 3e-4, "warmup_steps": 4000}, 100_000
    cosine = js.WarmupCosine(**peak, total_steps=total, end_value=3e-5)
    shapes = [
        cosine,
        js.WarmupStableDecay(**peak, total_steps=total, decay_steps=20_000, curve="one_minus_sqrt"),
        js.InverseSqrt(**peak),
        js.CosineRestarts(**peak, period_steps=32_000, peak_decay=0.6),
    ]
    batch = js.grid(cosine, peak_value=[1e-4, 2e-4, 3e-4], warmup_steps=[4000, 20_000])
    figure, axes = plt.subplots(1, 2, figsize=(11.5, 4.2), sharey=True, layout="constrained")
    for ax, drawn, title in zip(axes, (shapes, batch), ("schedules", "grid"), strict=True):
        js.plot(drawn, total_steps=total, ax=ax)
        ax.set_title(f"js.plot({title})", loc="left", family="monospace")
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.legend(
            loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, fontsize=7.5, frameon=False
        )
        ax.label_outer()
    return figure


def train(schedule):
    """SGD on a noisy quadratic bowl."""
    curvature, optimizer = jnp.geomspace(0.01, 1, 50), optax.sgd(schedule)

    def update(carry, key):
        weights, state = carry
        gradient = curvature * weights + 0.05 * jax.random.normal(key, weights.shape)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(weights, updates), state), curvature @ weights**2 / 2

    weights, keys = jnp.ones(50), jax.random.split(jax.random.key(0), STEPS)
    return jax.lax.scan(update, (weights, optimizer.init(weights)), keys)[1]


def draw_results():
    shapes = js.stack([COSINE, js.WarmupConstant(**WARMUP)])
    batch = js.grid(shapes, peak_value=[0.01, 0.03, 0.1, 0.3, 1])
    losses = jax.vmap(train)(batch)
    axes = js.plot(batch, results={"final loss": losses[:, -1], "loss": losses}, log=True)
    return axes[0].figure


def save(figure, path):
    figure.savefig(path, dpi=110)
    plt.close(figure)
    with Image.open(path) as picture:  # a palette makes the file a third of the size
        small = picture.convert("RGB").quantize(
            128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE
        )
    small.save(path, optimize=True)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    plt.switch_backend("agg")
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "font.size": 9})
    plt.rcParams.update({"axes.grid": True, "grid.alpha": 0.25, "lines.linewidth": 1.8})
    save(draw_overview(), folder / "overview.png")
    save(draw_results(), folder / "results.png")
    for name, schedules in FAMILIES.items():
        save(draw_family(schedules), folder / f"{name}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "images")
