"""What an update does to the state: settle it against the configuration, and move the clock."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, Schedule, call_schedule, holds_function
from jaxsched._training import clocks
from jaxsched._training.counters import Counters, Fault
from jaxsched._training.layout import arguments_of, layout_of, slot_in
from jaxsched._training.outlines import blank, from_text
from jaxsched._training.reading import blank_slot, read_in_place
from jaxsched._training.run import Run
from jaxsched._training.slots import NO, RATE, Cooling, Slot, digest_of, is_rate
from jaxsched._training.state import ScheduledState
from jaxsched._training.table import Table
from jaxsched._training.writing import in_place_of, new_state


def advance(
    state: ScheduledState,
    outlines: str,
    fresh: Mapping[str, Slot],
    unheld: Mapping[str, Schedule],
    clock: clocks.Clock,
) -> tuple[dict[str, Array], ScheduledState]:
    """The values for this update by argument, and the state after it."""
    saved = _as_saved(fresh, outlines)
    counters, table = read_in_place(state, saved, dict.fromkeys(unheld, np.zeros(())))
    counters, slots = _reconciled(counters, table, saved, fresh)
    run = _after_update(clocks.with_clock(counters, clock), slots, clocks.clock_code(clock), unheld)
    values = {name: slot.value for name, slot in run.slots.items()} | dict(run.unheld)
    new = new_state(run, table if layout_of(slots) == layout_of(saved) else None)
    return values, in_place_of(state, new, keep_form=True)


def _as_saved(fresh: Mapping[str, Slot], outlines: str) -> dict[str, Slot]:
    """Slots of the structure that the state is said to have."""
    slots = {}
    for name, sides in from_text(outlines).items():
        if name in fresh and sides == fresh[name].outlines:
            slots[name] = fresh[name]
        elif name in fresh and sides.configured == fresh[name].outlines.configured:
            slots[name] = fresh[name]._replace(replacement=blank(sides.replacement))
        elif sides.configured:
            slots[name] = blank_slot(name, sides)
    return slots


def _reconciled(
    counters: Counters, table: Table, saved: Mapping[str, Slot], fresh: Mapping[str, Slot]
) -> tuple[Counters, dict[str, Slot]]:
    """A replacement and a cooldown end when the configuration of their argument changes."""
    same_arguments = counters.arguments == arguments_of(saved)
    same_layout = counters.layout == layout_of(saved)
    unreadable = ~same_arguments & (counters.others_changed == 1)
    slots, ended, cooling, not_cooling = dict(fresh), NO, NO, NO
    for name in sorted(fresh.keys() & saved.keys()):
        slot = slot_in(table, name, saved[name]._replace(configured=None))  # type: ignore[arg-type]
        kept = slot.digest == digest_of(fresh[name].configured)
        readable = same_arguments | (name == RATE)
        unreadable |= kept & slot.replaced & ~same_layout
        ended = ended | ~kept & slot.is_changed & readable
        if slot.cooling:
            cooling = cooling | slot.cooling.active & kept
            not_cooling = not_cooling | slot.cooling.active & ~kept & readable
        if saved[name].outlines.configured == fresh[name].outlines.configured:
            slots[name] = slot._replace(
                configured=fresh[name].configured,
                replaced=slot.replaced & kept,
                cooling=slot.cooling and slot.cooling._replace(active=slot.cooling.active & kept),
            )
    # A change that ended before it ever applied, or a cooldown that goes on for one rate of two.
    ignored = (counters.steered == 1) & ended | cooling & not_cooling
    counters = counters._replace(ignored=counters.ignored | ignored.astype(np.uint32))
    return counters.with_fault(unreadable, Fault.UNREADABLE), slots


def _after_update(
    counters: Counters, slots: Mapping[str, Slot], clock: int, unheld: Mapping[str, Schedule]
) -> Run:
    position, tokens = clocks.position(clock, counters, slots[RATE]), counters.tokens
    now = {name: slot.at(position, tokens) for name, slot in slots.items()}
    cooling = now[RATE].cooling or Cooling()

    def value_of(name: str) -> jax.Array:
        if not is_rate(name):
            return call_schedule(unheld[name], position)
        _, held, _ = cooling.timing(position, tokens)
        return call_schedule(unheld[name], held) * cooling.share_at(position, tokens)

    # NaN for a damaged state. XLA would repeat a select, and all before it, in each kernel.
    divisor = jnp.where(counters.fault == 0, 1.0, jnp.nan)
    advanced = {}
    for name, slot in slots.items():
        noted = now[name] if holds_function(slot.configured) else slot
        advanced[name] = noted._replace(value=now[name].value / divisor)
    counters = counters.after_update(clocks.in_warmup(counters, slots[RATE]))
    return Run(counters, advanced, {name: value_of(name) / divisor for name in unheld})
