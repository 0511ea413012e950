"""The classes that configs and pickles refer to by name."""

from typing import Any

from jaxsched._core.building import from_columns
from jaxsched._core.errors import brief, spelling_key, suggest

_CLASSES: dict[str, type] = {}
_INTERNAL: dict[str, type] = {}  # known to pickles, but not to configs


def register(cls: type, *, internal: bool = False) -> None:
    """Claim the class's name. A module may define a name again, as a notebook cell does."""
    if internal:
        _INTERNAL[cls.__name__] = cls
        return
    holder = _CLASSES.get(spelling_key(cls.__name__), cls)
    if (holder.__module__, holder.__name__) != (cls.__module__, cls.__name__):
        raise ValueError(
            f"The name {cls.__name__} is already taken by {holder.__module__}.{holder.__name__},"
            " and a config could not tell them apart: rename the class."
        )
    _CLASSES[spelling_key(cls.__name__)] = cls


def registered() -> dict[str, type[Any]]:
    """Every registered class, by name."""
    return {cls.__name__: cls for cls in _CLASSES.values()}


def find(name: object) -> type[Any]:
    """The class of this name, in any spelling."""
    if isinstance(name, str) and spelling_key(name) in _CLASSES:
        return _CLASSES[spelling_key(name)]
    raise ValueError(
        f"type={brief(name)} is not a known schedule. {suggest(name, sorted(registered()))}"
        " For a class of your own, import its module first."
    )


def stored_name(cls: type) -> str | type:
    """How a pickle refers to a class.

    Our own classes go by name, so that they can move between modules. A user's class goes as
    itself, so that unpickling imports its module.
    """
    return cls.__name__ if cls.__module__.startswith("jaxsched.") else cls


def stored_class(stored: str | type) -> type[Any]:
    return (_INTERNAL.get(stored) or find(stored)) if isinstance(stored, str) else stored


# Pickles name the two functions below: their module, names and arguments must never change.


def restore(stored: str | type, fields: dict[str, object]) -> object:
    return stored_class(stored)(**fields)


def restore_batch(stored: str | type, columns: dict[str, object]) -> object:
    return from_columns(stored_class(stored), columns)
