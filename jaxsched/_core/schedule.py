"""The base class of all schedules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Self, TypeAlias

import jax
import jax.numpy as jnp

from jaxsched._core import registry
from jaxsched._core.calling import as_steps, call
from jaxsched._core.children import Child, Children
from jaxsched._core.formulas import run_plain_formula
from jaxsched._core.kinds import Kind
from jaxsched._core.position import Number, Position, to_float
from jaxsched._core.record import Record
from jaxsched._core.stages import Stage, stages_from_fields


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
        if "__call__" in vars(cls):
            raise TypeError(f"{cls.__name__}: define formula(self, step), and not __call__.")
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

    def __call__(self, step: jax.typing.ArrayLike | Sequence[float] | Position) -> jax.Array:
        """The value at a 0-based step, or at each of an array of steps."""
        if isinstance(step, Position):
            return self._at(step)
        return call(self, as_steps(step, type(self).__name__))

    def _at(self, step: Position) -> jax.Array:
        value = to_float(self._with_operands()._exact_formula(step))
        return jnp.broadcast_to(value, jnp.shape(step.whole))

    def _stages(self) -> list[Stage]:
        """The outline for the reports. A stage cuts short those listed before it."""
        return stages_from_fields(self)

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
