"""What `check` reports."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Finding:
    """A likely mistake: the first and last step that it concerns, and what to do about it."""

    steps: tuple[int, int]
    message: str

    def __str__(self) -> str:
        return self.message
