"""`Share`: a warmup of "5%" of the run, or a floor of "10%" of the peak."""

import dataclasses
import decimal
import re
from typing import Any

import jax
import numpy as np

from jaxsched._core.arrays import Number, as_decimal, is_real, is_traced
from jaxsched._core.errors import brief
from jaxsched._core.fields.kinds import FieldValue

_PERCENTAGE = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s?%\s*", re.IGNORECASE)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, repr=False)
class Share:
    """A percentage of `total_steps` or `peak_value`, given as a fraction.

    `"5%"` is short for `Share(0.05)`. You need this class only if the fraction is traced or is an
    array. A field that is a percentage follows when `total_steps` or `peak_value` changes.

    A count is rounded to the nearest step, and a half is rounded up. Gradients ignore the rounding.

    Args:
        fraction: a number, 0 or more, which may be traced.

    >>> schedule = js.WarmupCosine(peak_value=1, warmup_steps=js.Share(0.05), total_steps=1000)
    >>> schedule.warmup_steps, schedule.warmup_steps.fraction
    ('5%', 0.05)
    """

    fraction: Number

    def __post_init__(self) -> None:
        if not is_real(self.fraction):
            raise TypeError(
                f"Share: fraction={brief(self.fraction)} is not a number: write Share(0.05), or"
                " just '5%'."
            )
        if not (is_traced(self.fraction) or np.ndim(self.fraction)):
            object.__setattr__(self, "fraction", as_decimal(self.fraction).item())

    def __str__(self) -> str:
        if not isinstance(self.fraction, float):
            return f"100 * {self.fraction}%"
        return f"{decimal.Decimal(repr(self.fraction + 0.0)).scaleb(2).normalize():f}%"

    def __repr__(self) -> str:
        known = isinstance(self.fraction, float)
        return repr(str(self)) if known else f"Share({self.fraction!r})"

    def __reduce__(self) -> tuple[type["Share"], tuple[Number]]:
        return Share, (self.fraction,)  # pickles name this module and class

    def tree_flatten(self) -> tuple[tuple[Number], None]:
        return (self.fraction,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Number]) -> "Share":
        share = object.__new__(cls)
        vars(share)["fraction"] = leaves[0]
        return share


def read_share(given: FieldValue) -> FieldValue:
    """A percentage as a `Share`. Anything else is left as it is."""
    match = isinstance(given, str) and _PERCENTAGE.fullmatch(given)
    return Share(float(decimal.Decimal(match[1]).scaleb(-2))) if match else given


def shares_as_text(value: object) -> Any:
    """A field's value with each `Share` as text, such as "5%", for files and tables."""
    if isinstance(value, tuple):
        return tuple(map(shares_as_text, value))
    return str(value) if isinstance(value, Share) else value
