"""An immutable pytree of declared fields. Checks, `repr`, equality and pickles follow from them."""

import dataclasses
import inspect
import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from jaxsched._core import registry
from jaxsched._core.errors import Refusal, suggest
from jaxsched._core.fields import REQUIRED, Field, declared_fields, signature_of
from jaxsched._core.kinds import is_traced
from jaxsched._core.position import Position


@dataclass_transform(
    kw_only_default=True,
    frozen_default=True,
    eq_default=False,
    field_specifiers=(dataclasses.field,),
)
class Record:
    """The part of a schedule that is data."""

    _fields: ClassVar[dict[str, Field]] = {}
    _signature: ClassVar[inspect.Signature] = inspect.Signature()
    if typing.TYPE_CHECKING:
        _leaves: ClassVar[dict[str, Any]]  # per instance; ClassVar keeps it out of the constructor

    def __init_subclass__(cls) -> None:
        for hook in {"__init__", "__post_init__"} & vars(cls).keys():
            raise TypeError(
                f"{cls.__name__}: {hook} would never run, because the constructor comes from the"
                " fields. To derive one field from another, write a function that builds the class."
            )
        cls._fields = declared_fields(cls)
        cls._signature = signature_of(cls._fields)
        for name, field in cls._fields.items():
            setattr(cls, name, field)

        def __init__(self: Record, /, *args: Any, **kwargs: Any) -> None:
            Record.__init__(self, *args, **kwargs)

        this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        parameters = [this, *cls._signature.parameters.values()]
        __init__.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[method-assign]

        keys = [jax.tree_util.GetAttrKey(name) for name in cls._fields]
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda record: (list(zip(keys, record._leaves.values(), strict=True)), None),
            lambda _, leaves: cls._from_leaves(dict(zip(cls._fields, leaves, strict=True))),
            lambda record: (record._leaves.values(), None),
        )

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._require_fields(kwargs)
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            required = [name for name, field in self._fields.items() if field.default is REQUIRED]
            call = f"{type(self).__name__}({', '.join(f'{name}=...' for name in required)})"
            raise TypeError(f"{type(self).__name__}: {error}. Call it as {call}.") from None
        bound.apply_defaults()
        vars(self)["_leaves"] = dict.fromkeys(self._fields)
        self._assign(bound.arguments, batch_shape=())

    @classmethod
    def _from_leaves(cls, leaves: dict[str, Any]) -> Self:
        """Skips the checks: JAX unflattens gradients and placeholders too."""
        record = object.__new__(cls)
        vars(record)["_leaves"] = leaves
        return record

    @classmethod
    def _require_fields(cls, names: Mapping[str, Any]) -> None:
        for name in names:
            if name not in cls._fields:
                raise TypeError(
                    f"{cls.__name__} has no field {name!r}. {suggest(name, cls._fields)}"
                )

    def _assign(self, given: Mapping[str, Any], batch_shape: tuple[int, ...]) -> None:
        for name, value in given.items():
            kind = self._fields[name].kind
            try:
                vars(self)[name] = kind.accept(value)
            except Refusal as refusal:
                raise refusal.about(type(self).__name__, name) from None
            self._leaves[name] = kind.encode(vars(self)[name])
        if shapes := (self._batch_shapes() | {batch_shape}) - {()}:
            self._spread_single_fields(shapes)
        self._check()

    def _spread_single_fields(self, shapes: set[tuple[int, ...]]) -> None:
        """Around a batch, or in one, a value that is given once holds for every item."""
        if len(shapes) > 1:
            sizes = " and ".join(str(shape[0]) for shape in sorted(shapes))
            raise ValueError(
                f"{type(self).__name__}: its batches have {sizes} items: give one size."
            )
        (shape,) = shapes

        def widen(part: Any) -> Any:
            return part if _is_record(part) and part._batch_shape() else spread(part, shape)

        for name, field in self._fields.items():
            if () in field.kind.batch_shapes(self._leaves[name]):
                self._leaves[name] = jax.tree.map(widen, self._leaves[name], is_leaf=_is_record)
                vars(self).pop(name, None)

    def _check(self) -> None:
        """Rules between fields, stated with `_refuse`. They see single records and batches."""

    def _refuse(self, name: str, broken: Any, reason: str) -> None:
        """Raise an error about a field wherever `broken` is known to be true."""
        if is_traced(broken) or not np.any(broken):
            return
        culprit = self._item(int(np.argmax(broken))) if self._batch_shape() else self
        raise Refusal(getattr(culprit, name), reason).about(type(self).__name__, name)

    def _batch_shapes(self) -> set[tuple[int, ...]]:
        fields = self._fields.items()
        return {s for name, field in fields for s in field.kind.batch_shapes(self._leaves[name])}

    def _batch_shape(self) -> tuple[int, ...]:
        """`(n,)` for a batch of n, and `()` for a single record, as inside `vmap`."""
        return max(self._batch_shapes(), key=len, default=())

    def _item(self, index: int) -> Any:
        """One record of a batch."""

        def take(part: Any) -> Any:
            return part._item(index) if isinstance(part, Record) else part[index]

        parts = jax.tree.map(take, list(self._leaves.values()), is_leaf=_is_record)
        return self._from_leaves(dict(zip(self._fields, parts, strict=True)))

    def _resolved(self) -> "Record":
        """The record that this one stands for: itself, unless it is an item of a mixed batch."""
        return self

    def _count(self, name: str) -> Position | None:
        """The count in the field `name`, exact even when traced, or None if there is none."""
        leaves = self._leaves.get(name)
        return leaves if isinstance(leaves, Position) else None

    def _with_operands(self) -> Self:
        """A copy whose fields are what an exact formula computes with."""
        view = self._from_leaves(self._leaves)
        for name, field in self._fields.items():
            vars(view)[name] = field.kind.operand(self._leaves[name])
        return view

    def replace(self, **fields: Any) -> Self:
        """A checked copy with some fields changed. On a batch, they change in every schedule."""
        self._require_fields(fields)
        copy = self._from_leaves(dict(self._leaves))
        vars(copy).update({k: v for k, v in vars(self).items() if k in self._fields})
        copy._assign(fields, self._batch_shape())
        return copy

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: use .replace({name}=...).")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable.")

    def __eq__(self, other: object) -> bool:
        """Equal leaves, at the working precision. Traced leaves equal only themselves."""
        if not isinstance(other, Record):
            return NotImplemented
        (mine, layout), (theirs, other_layout) = jax.tree.flatten(self), jax.tree.flatten(other)
        return layout == other_layout and all(map(_same_leaf, mine, theirs))  # type: ignore[operator]

    def __hash__(self) -> int:
        # Float32 whether or not x64 is on, so that a hash never changes.
        leaves = filter(_is_concrete, jax.tree.leaves(self))
        return hash((type(self), *((np.asarray(x, np.float32) + 0).tobytes() for x in leaves)))

    def __repr__(self) -> str:
        shown = (field.show(self) for field in self._fields.values())
        return f"{type(self).__name__}({', '.join(filter(None, shown))})"

    def __reduce__(self) -> tuple[Any, ...]:
        # By public names and fields, so that pickles outlive our modules and leaves.
        restore = registry.restore_batch if self._batch_shape() else registry.restore
        fields = {name: getattr(self, name) for name in self._fields}
        return restore, (registry.stored_name(type(self)), fields)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def spread(leaves: Any, shape: tuple[int, ...]) -> Any:
    """The same leaves for every item of a batch."""

    def repeat(leaf: Any) -> Any:
        xp = jax.numpy if is_traced(leaf) else np
        return xp.broadcast_to(leaf, shape + np.shape(leaf))

    return jax.tree.map(repeat, leaves)


def _is_record(part: Any) -> bool:
    return isinstance(part, Record)


def _is_concrete(leaf: Any) -> bool:
    numeric = isinstance(leaf, int | float | np.generic | np.ndarray | jax.Array)
    return numeric and not is_traced(leaf) and jax.dtypes.result_type(leaf) != jax.dtypes.float0


def _same_leaf(one: Any, other: Any) -> bool:
    if not (_is_concrete(one) and _is_concrete(other)):
        return one is other
    one, other = (np.asarray(leaf, jax.dtypes.result_type(leaf)) for leaf in (one, other))
    return np.array_equal(one, other)
