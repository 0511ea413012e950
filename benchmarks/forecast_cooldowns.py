"""Forecasts from a constant run and its cooldowns, each beside the best simple rule.

A test gives five rows with a column for each forecast: the four of `finals`, and the rule's.
"""

import numpy as np

from benchmarks.curves import finals, fit, half_width, mean_error, read_runs, share_held

# The defaults were chosen on the first group of each pair, and then confirmed on the second.
CHOSEN_ON = [f"gemstone-{x}" for x in ("256x23", "512x12", "768x45", "1280x36", "1792x7")]
CONFIRMED_ON = [f"gemstone-{x}" for x in ("384x13", "512x16", "768x3", "1536x50", "1792x18")]
LARGER_MODELS = {
    "gemstone-256x23": (CHOSEN_ON[2:], CONFIRMED_ON[3:]),
    "slimpajama-33M": (["slimpajama-93M"], ["slimpajama-209M"]),
    "llama2-25M": ([], ["llama2-400M"]),
}


def constant_and_cooldowns(folder, model):
    runs = sorted(read_runs(folder, model).values(), key=lambda run: run.length)
    constants = [run for run in runs if run.name.startswith("constant")]
    cooldowns = [run for run in runs if run.name.startswith("wsd") and "wsdcon" not in run.name]
    return constants[-1], cooldowns


def power_law(steps, losses, at):
    """The least-squares fit of `a + b * step**-c`, at the step `at`."""
    fits = []
    for power in np.linspace(0.05, 2, 196):
        inputs = (steps / at) ** -power
        line = np.polyfit(inputs, losses, 1)
        fits.append((np.sum((np.polyval(line, inputs) - losses) ** 2), line.sum()))
    return min(fits)[1]


def plateau_at(run, step):
    """A constant run's loss at a later step, by a power law through its last three quarters."""
    recent = run.steps >= run.steps[-1] / 4
    return power_law(run.steps[recent], run.losses[recent], step)


def one_early_cooldown(folder, model):
    """The rule: the later cooldown gains what the first did."""
    constant, cooldowns = constant_and_cooldowns(folder, model)
    seen, first = constant.until(14_310), cooldowns[0]
    later = next(run for run in cooldowns if run.length == 15_740)
    gain = np.interp(np.log(first.length), np.log(seen.steps), seen.losses) - first.losses[-1]
    rule = plateau_at(seen, later.length) - gain
    return np.vstack([finals(fit([seen, first]), [later]), [rule]])


def early_cooldowns(folder, model):
    """From the runs up to step 7,870: the run at half the rate, and the later cooldowns.

    The rules: half the rate changes nothing, and a power law through the three final losses.
    """
    constant, cooldowns = constant_and_cooldowns(folder, model)
    seen, early = constant.until(7870), [run for run in cooldowns if run.length <= 7870]
    law, later = fit([seen, *early]), cooldowns[len(early) :]
    half = next(run for run in read_runs(folder, model).values() if "_0.5_" in run.name)
    at_half = np.vstack([finals(law, [half]), [plateau_at(seen, half.length)]])
    if len(early) < 3:
        return at_half, np.empty((5, 0))
    lengths, losses = np.array([(run.length, run.losses[-1]) for run in early]).T
    rule = [power_law(lengths, losses, run.length) for run in later]
    return at_half, np.vstack([finals(law, later), rule])


def in_progress(folder, law, model, fraction):
    """The rule: a power law through the run so far, less 2.5% for the cooldown."""
    constant, cooldowns = constant_and_cooldowns(folder, model)
    columns = []
    for run in cooldowns[2::3] if model.startswith("gemstone") else cooldowns:
        seen = constant.until(fraction * (run.schedule.total_steps - run.schedule.decay_steps))
        rule = 0.975 * plateau_at(seen, run.steps[-1])
        columns.append(np.vstack([finals(law.adapt(seen.curve), [run]), [rule]]))
    return np.hstack(columns)


def errors(name, rows, most=None):
    yield f"{name}: error of {rows.shape[1]}", mean_error(rows), None, most
    yield "The same by the simple rule", mean_error(rows[[0, 4]]), None, None


def pooled(name, chosen, confirmed, most=None):
    rows = np.hstack([*chosen, *confirmed])
    yield from errors(name, rows, most)
    yield f"{name}: error where the defaults were chosen", mean_error(np.hstack(chosen)), None, None
    yield f"{name}: error on the other models", mean_error(np.hstack(confirmed)), None, None
    yield f"{name}: share held", share_held(rows), 0.8, None
    yield f"{name}: median half-width", half_width(rows), None, None


def gemstones(folder):
    groups = CHOSEN_ON, CONFIRMED_ON
    early = [[one_early_cooldown(folder, model) for model in group] for group in groups]
    yield from pooled("One early cooldown", *early, most=0.02)
    both = [[early_cooldowns(folder, model) for model in group] for group in groups]
    for index, name in enumerate(("Half the rate", "A fixed recipe, for longer")):
        yield from pooled(name, *([pair[index] for pair in group] for group in both))


def running(folder):
    laws = {}
    for small in LARGER_MODELS:
        constant, cooldowns = constant_and_cooldowns(folder, small)
        laws[small] = fit([constant, *cooldowns])
    for name, fraction in (("In progress, now", 1), ("In progress, from a third", 1 / 3)):
        chosen, confirmed = [], []
        for small, groups in LARGER_MODELS.items():
            found = [[in_progress(folder, laws[small], x, fraction) for x in g] for g in groups]
            chosen, confirmed = chosen + found[0], confirmed + found[1]
            rows = np.hstack([*found[0], *found[1]])
            yield from errors(f"{name}, {small}", rows, most=round(mean_error(rows[[0, 4]]), 4))
        yield from pooled(name, chosen, confirmed, most=0.015)
        rows = np.hstack([*chosen, *confirmed])
        yield f"{name}: half-width over mean error", half_width(rows) / mean_error(rows), None, 3
