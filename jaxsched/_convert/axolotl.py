"""axolotl: its own warmup rules and schedulers, and otherwise those of transformers' `Trainer`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from jaxsched._catalogue import (
    Join,
    Ramp,
    Repeat,
    Shift,
    Warmup,
    WarmupConstant,
    WarmupCosine,
    WarmupStableDecay,
)
from jaxsched._convert import readers as read
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import hand_over
from jaxsched._convert.torch_schedulers import WITH_OWN_RATES
from jaxsched._convert.trainers import is_written, refuse_lost, settings_under
from jaxsched._convert.transformers import (
    Run,
    check_other_schedulers,
    scheduler_type,
    trainer_schedule,
)
from jaxsched._core import Schedule
from jaxsched._files import is_null, read_option

_OPTIONAL = (
    *("max_steps", "warmup_steps", "warmup_ratio", "lr_scheduler_kwargs", "lr_quadratic_warmup"),
    *("cosine_min_lr_ratio", "cosine_constant_lr_ratio"),
)


class _Run(Run):
    @functools.cached_property
    def warmup(self) -> int:
        steps = self.settings.optional("warmup_steps", read.count)
        if steps and self.settings.is_set("warmup_ratio"):
            self.settings.refuse("warmup_ratio", "is set beside warmup_steps: keep one.", fix=None)
        if steps is not None:
            return 2 if steps == 1 else steps
        ratio = self.settings.optional("warmup_ratio", read.fraction)
        method = self.settings.optional("rl", read.text)
        if method in ("grpo", "ebft"):  # these leave the ratio to `Trainer`, which rounds up
            return 2 if ratio == 1 else math.ceil(self.total * (0.03 if ratio is None else ratio))
        if method and ratio != 0 and is_written(self.settings, "max_steps"):
            reason = f"is not set, and {method} takes its warmup as a share of the whole data set."
            self.settings.refuse("warmup_steps", reason)
        steps = min(int(0.03 * self.total), 100) if ratio is None else int(ratio * self.total)
        return 2 if steps == 1 else steps


def from_axolotl(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    # Its files list many keys without a value, which axolotl takes as unset.
    filled = [
        Section({name: given for name, given in top.items() if not is_null(given)})
        for top in settings_under(sections, overrides).sections
    ]
    settings = Settings(filled, overrides)
    settings.ignore(*_OPTIONAL)
    check_other_schedulers(settings, optimizer_key="optimizer")
    settings.refuse_if_set(
        "relora_steps",
        "is an old name. Pass relora_steps=None, and its value as jagged_restart_steps. Do the"
        " same for jagged_restart_warmup_steps and jagged_restart_anneal_steps.",
    )
    run = _Run(settings, settings.required("learning_rate", read.number))
    name = settings.get("lr_scheduler", _scheduler, "cosine")
    schedule = _OWN[name](run) if name in _OWN else trainer_schedule(name, run)
    if settings.is_set("jagged_restart_steps") and not settings.is_set("rl"):
        if name in ("rex", "one_cycle"):
            settings.refuse("jagged_restart_steps", f"is not reproduced with {name}.", fix=None)
        if not name.startswith("constant") and run.warmup == run.total:
            settings.refuse("warmup_steps", "takes the whole run, which restarts step past.")
        schedule = Shift(schedule * _restarts(settings), steps=1)
    refuse_lost(settings, sections)
    return schedule


def _scheduler(given: Any) -> str:
    name = read_option(read.text(given), _OWN)
    return name if name in _OWN else scheduler_type(given)


def _cosine(run: Run) -> Schedule:
    settings, lr = run.settings, run.lr
    if settings.get("lr_quadratic_warmup", read.flag, False) and not settings.is_set("rl"):
        rise = Ramp(init_value=0, end_value=1, steps=run.warmup)
        cosine = WarmupCosine(peak_value=lr, warmup_steps=run.warmup, total_steps=run.total)
        return hand_over(lr * rise * rise, cosine, at=run.warmup, origin=0)
    if not (floor := settings.get("cosine_min_lr_ratio", read.fraction, 0)):
        return trainer_schedule("cosine", run)
    if floor == 1:
        return WarmupConstant(peak_value=lr, warmup_steps=run.warmup)
    share = settings.get("cosine_constant_lr_ratio", read.fraction, 0)
    total = int(run.total * share) if share else run.total
    if share and total <= run.warmup:
        settings.refuse("cosine_constant_lr_ratio", "ends the decay within the warmup.")
    return WarmupCosine(
        peak_value=lr, warmup_steps=run.warmup, total_steps=total, end_value=floor * lr
    )


def _rex(run: Run) -> Schedule:
    """The reflected exponential, an update ahead."""
    if run.warmup >= run.total:
        run.settings.refuse("warmup_steps", "leaves rex no step to decay in.")
    floor = run.lr * run.settings.get("cosine_min_lr_ratio", read.fraction, 0)
    left = Ramp(init_value=1, end_value=0, steps=run.total - run.warmup)
    decay = floor + (run.lr - floor) * left / (0.1 + 0.9 * left)
    return Shift(Warmup(decay, steps=run.warmup), steps=1)


def _one_cycle(run: Run) -> Schedule:
    if run.settings.is_set("lr_div_factor"):
        run.settings.warn("lr_div_factor", "has no effect: use lr_scheduler_kwargs.div_factor.")
    arguments = {"max_lr": run.lr, "total_steps": run.total, "pct_start": run.warmup / run.total}
    given = Section(run.settings.optional("lr_scheduler_kwargs", read.mapping) or {})
    section = Section(arguments | dict(given.items()), ("lr_scheduler_kwargs",))
    kwargs = Settings([section], run.settings.overrides)
    schedule = WITH_OWN_RATES["OneCycleLR"](kwargs)
    kwargs.refuse_unread(arguments=[section])
    return schedule


def _restarts(settings: Settings) -> Schedule:
    """ReLoRA's factor, which dips at each restart. It puts the whole schedule an update ahead."""
    period = settings.required("jagged_restart_steps", read.positive_count)
    rise = settings.get("jagged_restart_warmup_steps", read.count, 0) or 10
    fall = settings.get("jagged_restart_anneal_steps", read.count, 0) or 1
    if rise + fall > period:
        settings.refuse("jagged_restart_steps", "is shorter than a restart's warmup and annealing.")
    low = settings.get("cosine_min_lr_ratio", read.fraction, 0) or 0.001
    first = WarmupStableDecay(
        peak_value=1, total_steps=period, decay_steps=fall, end_value=low, curve="linear"
    )
    later = Repeat(first.replace(warmup_steps=rise, init_value=low), period_steps=period)
    return Join([first, later], boundaries=[period])


_OWN = {"cosine": _cosine, "rex": _rex, "one_cycle": _one_cycle}
