"""`Record`: an immutable pytree whose behaviour follows from its declared fields."""

import dataclasses
import inspect
from typing import ClassVar, Self, dataclass_transform

import jax
import numpy as np

from jaxsched._core import registry
from jaxsched._core.arrays import is_traced
from jaxsched._core.building import accept, require_fields, with_leaves
from jaxsched._core.fields.declaring import REQUIRED, Field, declared_fields, signature_of
from jaxsched._core.fields.kinds import Leaves
from jaxsched._core.fields.shareable import without_derived
from jaxsched._core.replacing import replace
from jaxsched._core.structure import RecordBase, batch_shape, from_leaves, value_of


@dataclass_transform(
    kw_only_default=True,
    frozen_default=True,
    eq_default=False,
    field_specifiers=(dataclasses.field,),
)
class Record(RecordBase):
    """The part of a schedule that is data: its constructor, pytree, equality and pickle."""

    _signature: ClassVar[inspect.Signature] = inspect.Signature()

    def __init_subclass__(cls) -> None:
        for hook in {"__init__", "__post_init__"} & vars(cls).keys():
            raise TypeError(
                f"{cls.__name__}: {hook} would never run, because the constructor comes from the"
                " fields. To check them, define __check_init__. To derive one from another, write"
                " a function that builds the class."
            )
        cls._fields = declared_fields(cls)
        cls._signature = signature_of(cls._fields)
        for name, field in cls._fields.items():
            setattr(cls, name, field)

        # Each class gets its own `__init__`, so that `help` and editors show its fields.
        def __init__(self: Record, /, *args: object, **kwargs: object) -> None:
            Record.__init__(self, *args, **kwargs)

        this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        parameters = [this, *cls._signature.parameters.values()]
        __init__.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[method-assign]

        keys = [jax.tree_util.GetAttrKey(name) for name in cls._fields]
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda record: (list(zip(keys, record._leaves.values(), strict=True)), None),
            lambda _, leaves: from_leaves(cls, dict(zip(cls._fields, leaves, strict=True))),
            lambda record: (record._leaves.values(), None),
        )

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        owner = type(self).__name__
        require_fields(type(self), kwargs)
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            required = [name for name, field in self._fields.items() if field.default is REQUIRED]
            call = f"{owner}({', '.join(f'{name}=...' for name in required)})"
            raise TypeError(f"{owner}: {error}. Call it as {call}.") from None
        bound.apply_defaults()
        given = {name: accept(self._fields[name], x, owner) for name, x in bound.arguments.items()}
        leaves = {name: self._fields[name].kind.encode(value) for name, value in given.items()}
        vars(self).update(vars(with_leaves(from_leaves(type(self), leaves), leaves, given)))

    _read = value_of

    def replace(self, **fields: object) -> Self:
        """A checked copy with some fields changed. Percentages follow the new total or peak.

        Args:
            fields: new values, by name. A field of an inner schedule goes by its own name, or
                where that occurs twice by its path, as in `schedules__1__peak_value`. On a batch,
                a value holds for every item, and a list gives one for each.

        >>> (2 * js.WarmupLinear(peak_value=1, total_steps=10)).replace(total_steps=20)
        (2 * WarmupLinear(peak_value=1, total_steps=20))
        """
        return replace(self, fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: use .replace({name}=...).")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable.")

    def __eq__(self, other: object) -> bool:
        """Equal leaves, at the working precision. Traced leaves equal only themselves."""
        if not isinstance(other, Record):
            return NotImplemented
        (mine, layout), (theirs, other_layout) = (
            jax.tree.flatten(without_derived(record)) for record in (self, other)
        )
        return layout == other_layout and all(map(_same_leaf, mine, theirs))  # type: ignore[operator]

    def __hash__(self) -> int:
        # Always float32, so that turning x64 on changes no hash. Adding 0 turns -0.0 into 0.0.
        leaves = filter(_is_concrete, jax.tree.leaves(without_derived(self)))
        return hash((type(self), *((np.asarray(x, np.float32) + 0).tobytes() for x in leaves)))

    def __repr__(self) -> str:
        shown = (_as_argument(self, field) for field in self._fields.values())
        return f"{type(self).__name__}({', '.join(filter(None, shown))})"

    def __reduce__(self) -> tuple[object, ...]:
        # Store the class's name and its public fields, so that modules and leaves can change.
        restore = registry.restore_batch if batch_shape(self) else registry.restore
        fields = {name: getattr(self, name) for name in self._fields}
        return restore, (registry.stored_name(type(self)), fields)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


def _as_argument(record: Record, field: Field) -> str:
    """A field as it stands in the call, or nothing where it has its default."""
    try:
        value = getattr(record, field.name)
    except (TypeError, ValueError, KeyError, AttributeError, IndexError):
        value = record._leaves[field.name]  # placeholders, as from jax.eval_shape
    if isinstance(value, str | int | float | tuple | None) and value == field.default:
        return ""
    text = repr(list(value) if type(value) is tuple else value)
    if isinstance(value, np.ndarray):
        text = " ".join(text.split())
    return text if field.positional else f"{field.name}={text}"


def _is_concrete(leaf: Leaves) -> bool:
    numeric = isinstance(leaf, int | float | np.generic | np.ndarray | jax.Array)
    return numeric and not is_traced(leaf) and jax.dtypes.result_type(leaf) != jax.dtypes.float0


def _same_leaf(one: Leaves, other: Leaves) -> bool:
    if not (_is_concrete(one) and _is_concrete(other)):
        return one is other
    one, other = (np.asarray(leaf, jax.dtypes.result_type(leaf)) for leaf in (one, other))
    return np.array_equal(one, other)
