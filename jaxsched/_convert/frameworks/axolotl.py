"""axolotl: its own warmup rules and schedulers, and otherwise those of transformers' `Trainer`."""

import functools
import math
from collections.abc import Sequence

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
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.defaults import refuse_lost
from jaxsched._convert.frameworks.torch import one_cycle
from jaxsched._convert.frameworks.transformers import (
    TrainerArguments,
    check_other_schedulers,
    scheduler_type,
    trainer_schedule,
)
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings, settings_under
from jaxsched._convert.shapes import hand_over
from jaxsched._core import Schedule
from jaxsched._files import is_null, read_option

# The settings that only some of the schedulers read.
_OPTIONAL = (
    *("max_steps", "warmup_steps", "warmup_ratio", "lr_scheduler_kwargs", "lr_quadratic_warmup"),
    *("cosine_min_lr_ratio", "cosine_constant_lr_ratio"),
)


class _AxolotlArguments(TrainerArguments):
    """axolotl works the warmup out before it calls `Trainer`, and lengthens one of 1 step to 2."""

    @functools.cached_property
    def total(self) -> int:
        """axolotl's own count of an epoch's updates depends on how it packs the data."""
        meaning = "the number of updates in the run"
        return self.settings.required("max_steps", read.positive_count, meaning)

    @functools.cached_property
    def warmup(self) -> int:
        steps = self.settings.optional("warmup_steps", read.count)
        if steps and self.settings.is_set("warmup_ratio"):
            self.settings.refuse("warmup_ratio", "is set beside warmup_steps: keep one.", fix=None)
        if steps is not None:
            return 2 if steps == 1 else steps
        ratio = self.settings.optional("warmup_ratio", read.fraction)
        if ratio is None:
            self.settings.conversion.defaulted.add("warmup_ratio")
        method = self.settings.optional("rl", read.text)
        if method in ("grpo", "ebft"):  # these pass the ratio on to `Trainer`, which rounds up
            return 2 if ratio == 1 else math.ceil(self.total * (0.03 if ratio is None else ratio))
        if method and ratio != 0 and self.settings.is_in_config("max_steps"):
            reason = f"is not set, and {method} takes its warmup as a fraction of all the data."
            self.settings.refuse("warmup_steps", reason)
        steps = min(int(0.03 * self.total), 100) if ratio is None else int(ratio * self.total)
        return 2 if steps == 1 else steps


def from_axolotl(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    # axolotl's files list many keys without a value, and axolotl treats those as absent.
    without_nulls = [
        Section({name: given for name, given in top.items() if not is_null(given)})
        for top in settings_under(sections, conversion).sections
    ]
    settings = Settings(without_nulls, conversion)
    settings.ignore(*_OPTIONAL)
    check_other_schedulers(settings, optimizer_key="optimizer")
    settings.refuse_if_set(
        "relora_steps",
        "is an old name. Pass relora_steps=None, and its value as jagged_restart_steps. Do the"
        " same for jagged_restart_warmup_steps and jagged_restart_anneal_steps.",
    )
    args = _AxolotlArguments(settings, settings.required("learning_rate", read.number))
    name = settings.get("lr_scheduler", _scheduler_name, "cosine")
    schedule = (
        _OWN_SCHEDULERS[name](args) if name in _OWN_SCHEDULERS else trainer_schedule(name, args)
    )
    if settings.is_set("jagged_restart_steps") and not settings.is_set("rl"):
        if name in ("rex", "one_cycle"):
            settings.refuse("jagged_restart_steps", f"is not reproduced with {name}.", fix=None)
        if not name.startswith("constant") and args.warmup == args.total:
            settings.refuse("warmup_steps", "takes the whole run, which restarts step past.")
        # With restarts, axolotl evaluates the whole schedule at `step + 1`.
        schedule = Shift(schedule * _restarts(settings), steps=1)
    refuse_lost(settings, sections)
    return schedule


def _scheduler_name(given: object) -> str:
    name = read_option(read.text(given), _OWN_SCHEDULERS)
    return name if name in _OWN_SCHEDULERS else scheduler_type(given)


def _cosine(args: TrainerArguments) -> Schedule:
    settings, lr = args.settings, args.lr
    if settings.get("lr_quadratic_warmup", read.flag, False) and not settings.is_set("rl"):
        rise = Ramp(init_value=0, end_value=1, steps=args.warmup)
        cosine = WarmupCosine(peak_value=lr, warmup_steps=args.warmup, total_steps=args.total)
        return hand_over(lr * rise * rise, cosine, at=args.warmup, origin=0)
    if not (floor := settings.get("cosine_min_lr_ratio", read.fraction, 0)):
        return trainer_schedule("cosine", args)
    if floor == 1:
        return WarmupConstant(peak_value=lr, warmup_steps=args.warmup)
    # The decay ends at this fraction of the run, and the floor holds from there on.
    fraction = settings.get("cosine_constant_lr_ratio", read.fraction, 0)
    total = int(args.total * fraction) if fraction else args.total
    if fraction and total <= args.warmup:
        settings.refuse("cosine_constant_lr_ratio", "ends the decay within the warmup.")
    return WarmupCosine(
        peak_value=lr, warmup_steps=args.warmup, total_steps=total, end_value=floor * lr
    )


def _rex(args: TrainerArguments) -> Schedule:
    """The reflected exponential (REX) decay. axolotl evaluates it at `step + 1`."""
    if args.warmup >= args.total:
        args.settings.refuse("warmup_steps", "leaves rex no step to decay in.")
    floor = args.lr * args.settings.get("cosine_min_lr_ratio", read.fraction, 0)
    remaining = Ramp(init_value=1, end_value=0, steps=args.total - args.warmup)
    decay = floor + (args.lr - floor) * remaining / (0.1 + 0.9 * remaining)
    return Shift(Warmup(decay, steps=args.warmup), steps=1)


def _one_cycle(args: TrainerArguments) -> Schedule:
    """PyTorch's `OneCycleLR`. `lr_scheduler_kwargs` add to its arguments, or replace them."""
    if args.settings.is_set("lr_div_factor"):
        args.settings.warn("lr_div_factor", "has no effect: use lr_scheduler_kwargs.div_factor.")
    arguments = {
        "max_lr": args.lr,
        "total_steps": args.total,
        "pct_start": args.warmup / args.total,
    }
    given = Section(args.settings.optional("lr_scheduler_kwargs", read.mapping) or {})
    section = Section(arguments | dict(given.items()), ("lr_scheduler_kwargs",))
    kwargs = Settings([section], args.settings.conversion)
    schedule = one_cycle(kwargs)
    kwargs.refuse_unread(strict=[section])
    return schedule


def _restarts(settings: Settings) -> Schedule:
    """ReLoRA's factor on the rate: it falls before each restart, and warms up again after it."""
    period = settings.required("jagged_restart_steps", read.positive_count)
    rise = settings.get("jagged_restart_warmup_steps", _count_or_flag, 0) or 10
    fall = settings.get("jagged_restart_anneal_steps", _count_or_flag, 0) or 1
    if rise + fall > period:
        settings.refuse("jagged_restart_steps", "is shorter than a restart's warmup and annealing.")
    low = settings.get("cosine_min_lr_ratio", read.fraction, 0) or 0.001
    first = WarmupStableDecay(
        peak_value=1, total_steps=period, decay_steps=fall, end_value=low, curve="linear"
    )
    later = Repeat(first.replace(warmup_steps=rise, init_value=low), period_steps=period)
    return Join([first, later], boundaries=[period])


def _count_or_flag(given: object) -> int:
    """axolotl validates its config with pydantic, which takes false as 0 and true as 1."""
    return int(given) if isinstance(given, bool) else read.count(given)


_OWN_SCHEDULERS = {"cosine": _cosine, "rex": _rex, "one_cycle": _one_cycle}
