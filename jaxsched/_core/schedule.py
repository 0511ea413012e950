"""The base class of all schedules."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeAlias, cast

import jax
import jax.numpy as jnp

from jaxsched._core import registry
from jaxsched._core.calling import as_steps, call
from jaxsched._core.children import Child, Children
from jaxsched._core.formulas import run_plain_formula
from jaxsched._core.kinds import Kind
from jaxsched._core.numbers import Steps
from jaxsched._core.position import Number, Position, to_float
from jaxsched._core.record import Record


class Schedule(Record):
    """A pure function of the step, and an immutable pytree of its hyperparameters.

    To write one, declare its fields and its formula. Checks, `repr`, equality, pickles, configs
    and batches follow from the fields.

    >>> class HalvingRate(Schedule):
    ...     peak_value: js.Value
    ...     every: js.Count = 100
    ...
    ...     def formula(self, step):
    ...         return self.peak_value * 0.5 ** (step // self.every)
    >>> float(HalvingRate(peak_value=1)(200))
    0.25
    """

    _kind: ClassVar[Kind] = Child()

    def __init_subclass__(cls, *, internal: bool = False) -> None:
        super().__init_subclass__()
        if "formula" in vars(cls) and cls._exact_formula is not Schedule._exact_formula:
            raise TypeError(
                f"{cls.__name__}: the formula of a built-in schedule cannot be overridden."
                " Subclass jaxsched.Schedule and hold the built-in one in a field."
            )
        if cls._has_formula():
            registry.register(cls, internal=internal)

    @classmethod
    def _has_formula(cls) -> bool:
        return (cls.formula, cls._exact_formula) != (Schedule.formula, Schedule._exact_formula)

    def _check(self) -> None:
        if not self._has_formula():
            raise TypeError(f"{type(self).__name__} has no formula: define formula(self, step).")

    def formula(self, step: jax.Array) -> Any:
        """The value at `step`, elementwise.

        The step (never negative) and the numeric fields are JAX float arrays. Flags and choices
        are plain Python values, and an absent optional field is None.
        """
        return self(step)

    def _exact_formula(self, step: Position) -> Any:
        """What the catalogue defines in place of `formula`: steps and counts are `Position`s."""
        return run_plain_formula(self, step)

    def __call__(self, step: Number | Sequence[float] | Position) -> jax.Array:
        """The value at a 0-based step, or at each of an array of steps."""
        if isinstance(step, Position):
            return self._at(step)
        return call(self, as_steps(step, type(self).__name__))

    def _at(self, step: Position) -> jax.Array:
        value = to_float(self._with_operands()._exact_formula(step))
        return jnp.broadcast_to(value, jnp.shape(step.whole))

    def _stages(self) -> list[Stage]:
        """The outline for `describe`, `check` and `plot`. A stage cuts short those listed before.

        By default no curve is known, and the counts and the children say where to look closely.
        """
        outlines = [[Stage(0, None)]]
        for name, field in self._fields.items():
            kind, value = getattr(field.kind, "inner", field.kind), getattr(self, name)
            items = value if isinstance(value, tuple) else () if value is None else (value,)
            if isinstance(kind, Child):
                outlines += map(stages_of, items)
            elif isinstance(kind, Steps):
                outlines.append(in_order(Stage(count, None) for count in (0, *items)))
        return overlap(*outlines)

    __array_ufunc__ = None  # so that `np.float32(2) * schedule` reaches `__rmul__`

    def __add__(self, other: Operand) -> Schedule:
        return _combine(self, "add", other)

    def __radd__(self, other: Operand) -> Schedule:
        return _combine(other, "add", self)

    def __sub__(self, other: Operand) -> Schedule:
        return _combine(self, "subtract", other)

    def __rsub__(self, other: Operand) -> Schedule:
        return _combine(other, "subtract", self)

    def __mul__(self, other: Operand) -> Schedule:
        return _combine(self, "multiply", other)

    def __rmul__(self, other: Operand) -> Schedule:
        return _combine(other, "multiply", self)

    def __truediv__(self, other: Operand) -> Schedule:
        return _combine(self, "divide", other)

    def __rtruediv__(self, other: Operand) -> Schedule:
        return _combine(other, "divide", self)

    def __neg__(self) -> Schedule:
        return _combine(-1, "multiply", self)

    def _require_single(self) -> Self:
        if shape := self._batch_shape():
            raise ValueError(
                f"{type(self).__name__}: this is a batch of {shape[0]} schedules, not one."
                " Use it inside jax.vmap, or get its values with jaxsched.evaluate(batch, steps)."
            )
        return self


ScheduleLike: TypeAlias = Annotated[Schedule | Callable[[Any], Any], Child()]
Schedules: TypeAlias = Annotated[Sequence[Schedule | Callable[[Any], Any]], Children(Child())]
Operand: TypeAlias = Schedule | Callable[[Any], Any] | Number


def _combine(left: Operand, operation: str, right: Operand) -> Schedule:
    # By name, because the catalogue is built on this module.
    sides = (side if callable(side) else registry.find("Constant")(side) for side in (left, right))
    return registry.find("Arithmetic")(*sides, operation=operation)


HOLD = "constant"


class Stage(NamedTuple):
    """A stretch of a schedule, from `start` to the next stage. Only reports read it."""

    start: Any
    curve: str | None  # HOLD, the name of a curve, or None where only the values can tell
    jump: bool = False  # whether a jump at `start` is meant
    period: Any = 0  # of its stairs or cycles, whose jumps are meant too

    def named(self, template: str) -> Stage:
        known = self.curve not in (HOLD, None)
        return self._replace(curve=template.format(self.curve)) if known else self


def stages_of(child: Any, delay: Any = 0) -> list[Stage]:
    """The stages of a schedule or a plain function that begins at the step `delay`."""
    if not isinstance(child, Schedule):
        return [Stage(delay, None)]
    stages = in_order(cast(Schedule, child._resolved())._stages())
    return [stage._replace(start=stage.start + delay) for stage in stages]


def in_order(stages: Iterable[Stage]) -> list[Stage]:
    """The stages that are ever in force, from step 0 on."""
    kept: list[Stage] = []
    for stage in stages:
        while kept and kept[-1].start >= max(stage.start, 0):
            kept.pop()
        kept.append(stage if stage.start > 0 else stage._replace(start=0, jump=False))
    return kept


def stage_at(stages: Sequence[Stage], step: float) -> Stage:
    return stages[bisect.bisect_right(stages, step, key=lambda stage: stage.start) - 1]


def overlap(*outlines: list[Stage]) -> list[Stage]:
    """The stages of a value that depends on several schedules at the same step."""
    stages = []
    for start in sorted({stage.start for outline in outlines for stage in outline}):
        parts = [stage_at(outline, start) for outline in outlines]
        curves = [part.curve for part in parts if part.curve != HOLD]
        curve = None if None in curves else " with ".join(map(str, curves)) or HOLD
        jump = any(part.jump and part.start == start for part in parts)
        stages.append(Stage(start, curve, jump, max(part.period for part in parts)))
    return stages
