"""Mappings and namespaces behind one interface."""

from collections.abc import Iterator, Mapping
from typing import Any

from jaxsched._core import brief


def as_mapping(settings: Any, caller: str) -> Mapping[Any, Any]:
    """A mapping's items, or the public attributes of a namespace, dataclass or named tuple."""
    if callable(getattr(settings, "items", None)):
        return dict(settings.items())
    if not any(hasattr(settings, name) for name in ("__dict__", "__slots__")):
        raise TypeError(f"{caller}: {brief(settings)} is not a mapping or a namespace.")
    return _Attributes(settings)


class _Attributes(Mapping[str, Any]):
    """Read on demand: some frameworks' argument classes have properties that set up devices."""

    def __init__(self, namespace: Any) -> None:
        self._namespace = namespace
        self._names = [name for name in dir(namespace) if not name.startswith("_")]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return getattr(self._namespace, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
