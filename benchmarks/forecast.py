"""Forecasts against real runs, and their speed: `python -m benchmarks.forecast FOLDER`.

`benchmarks/curves.py` says what the folder holds.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks import forecast_cooldowns, forecast_speed
from benchmarks.curves import finals, fit, half_width, mean_error, read_runs, share_held

FAMILIES = ["slimpajama-33M", "slimpajama-93M", "slimpajama-209M", "openwebtext2-60M"]


def published_split(folder, model):
    runs = read_runs(folder, model)
    law = fit([runs.pop(name) for name in ("cosine_24000", "constant_24000", "wsdcon_9")])
    errors = [np.abs(law.predict(r.schedule, r.steps) - r.losses).mean() for r in runs.values()]
    return float(np.mean(errors)), finals(law, runs.values())


def family(folder, model):
    runs = sorted(read_runs(folder, model).values(), key=lambda run: run.length)
    cosine, wsd, constant = (
        next(run for run in runs if run.name.startswith(shape))
        for shape in ("cosine", "wsd", "constant")
    )
    law = fit([cosine, wsd, constant.until(cosine.length)])
    return finals(law, [r for r in runs if r.length > cosine.length and r.is_finished_decay])


def choosing(folder, peak=0.001):
    runs = read_runs(folder, "slimpajama-124M")
    law = fit([runs[f"wsd-{share}-linear_{peak}_15000"] for share in (0.1, 0.4, 0.9)])
    long = [run for run in runs.values() if run.length == 50_000 and run.is_finished_decay]
    return finals(law, [run for run in long if 0.0005 <= float(run.name.split("_")[1]) <= 0.002])


def choice_scores(rows):
    real, predicted = rows[:2]
    return mean_error(rows), spearmanr(real, predicted)[0], real[predicted.argmin()] - real.min()


def accuracy(folder):
    """Rows of the test, its figure, and the least and the most that its target allows."""
    splits = {model: published_split(folder, model) for model in ("llama2-25M", "llama2-400M")}
    for (model, (error, _)), most in zip(splits.items(), (0.0029, 0.0032), strict=True):
        yield f"Published split, {model}: error", error, None, most

    families = [family(folder, model) for model in FAMILIES]
    for model, rows in zip(FAMILIES, families, strict=True):
        yield f"Family {model}: error", mean_error(rows), None, None
    yield "Families: median error", np.median(list(map(mean_error, families))), None, 0.0034

    error, correlation, regret = choice_scores(chosen := choosing(folder))
    yield "Choosing: error", error, None, 0.016
    yield "Choosing: rank correlation", correlation, 0.8, None
    yield "Choosing: its pick, above the best", regret, None, 0.0028
    runs, best = read_runs(folder, "slimpajama-124M"), chosen[0].min()
    for rival in ("wsd-0.9-linear_0.002_50000", "cosine-to-tenth_0.001_50000"):
        yield f"Choosing: {rival}, above the best", runs[rival].losses[-1] - best, None, None

    rows = np.hstack([*(rows for _, rows in splits.values()), *families, chosen])
    yield f"Interval: share held, of {rows.shape[1]} final losses", share_held(rows), 0.8, None
    yield "Interval: median half-width", half_width(rows), None, None
    yield (
        "Interval: median half-width over mean error",
        half_width(rows) / mean_error(rows),
        None,
        3,
    )


def other_peaks(folder):
    """Choosing again from a peak at either end of the candidates', which is harder."""
    for peak in (0.0005, 0.002):
        with warnings.catch_warnings(action="ignore"):  # of peaks far from the fitted one
            rows = choosing(folder, peak)
        scores = (*choice_scores(rows), share_held(rows))
        for name, score in zip(("error", "correlation", "pick", "held"), scores, strict=True):
            yield f"Choosing from the peak {peak}: {name}", score, None, None


def other_triples(folder, count=20):
    """Choosing again from random runs of 15,000 or 25,000 steps, and of any of the peaks."""
    runs = [r for r in read_runs(folder, "slimpajama-124M").values() if r.is_finished_decay]
    runs = [run for run in runs if 0.0005 <= float(run.name.split("_")[1]) <= 0.002]
    long = [run for run in runs if run.length == 50_000]
    random, found, gaps, is_right = np.random.default_rng(0), [], [], []
    for index in range(count):
        short = [run for run in runs if run.length == (15_000, 25_000)[index % 2]]
        with warnings.catch_warnings(action="ignore"):  # of far peaks and poor fits
            law = fit([short[i] for i in random.choice(len(short), 3, replace=False)])
            rows = finals(law, long)
        error, _, regret = choice_scores(rows)
        found.append((error, regret, share_held(rows)))
        pairs = np.triu_indices(len(long), 1)
        real, predicted = (np.subtract.outer(row, row)[pairs] for row in rows[:2])
        gaps, is_right = (
            np.append(gaps, np.abs(predicted)),
            np.append(is_right, real * predicted > 0),
        )
    for name, scores, worst in zip(
        ("error", "pick", "held"), np.transpose(found), (max, max, min), strict=True
    ):
        yield f"Choosing from {count} random triples: mean {name}", scores.mean(), None, None
        yield f"The same: worst {name}", worst(scores), None, None
    for name, chosen in (("under 0.005", gaps < 0.005), ("over 0.01", gaps > 0.01)):
        yield (
            f"The same: pairs {name} apart, in the right order",
            is_right[chosen].mean(),
            None,
            None,
        )


def show(rows):
    for test, figure, least, most in rows:
        target = f"at least {least:g}" if least else f"at most {most:g}" if most else ""
        met = (least or -np.inf) <= figure <= (most or np.inf)
        print(f"| {test} | {figure:.3g} | {target}{'' if met else ': MISSED'} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["accuracy", "speed"])
    arguments = parser.parse_args()
    print("| Test | Figure | Target |\n| --- | --- | --- |")
    if arguments.only != "speed":
        show(accuracy(arguments.folder))
        show(forecast_cooldowns.gemstones(arguments.folder))
        show(forecast_cooldowns.running(arguments.folder))
        show(other_peaks(arguments.folder))
        show(other_triples(arguments.folder))
    if arguments.only != "accuracy":
        runs = read_runs(arguments.folder, "slimpajama-124M")
        law = fit([runs[f"wsd-{share}-linear_0.001_15000"] for share in (0.1, 0.4, 0.9)])
        show(forecast_speed.rows(law))


if __name__ == "__main__":
    main()
