"""What `check` returns. docs/inspecting.md says when each kind is reported."""

import dataclasses
from typing import Literal, NamedTuple

FindingKind = Literal[
    "no-peak",
    "all-warmup",
    "no-decay",
    "cut-short",
    "climbs-back",
    "over-early",
    "floor",
    "zero",
    "zero-start",
    "above-peak",
    "short-cycles",
    "jump",
    "negative",
    "not-finite",
    "log",
]


@dataclasses.dataclass(frozen=True)
class Finding:
    """A likely mistake in a schedule, as `check` reports it.

    Args:
        steps: the first and the last step that it concerns.
        message: what is wrong and how to fix it. `str(finding)` gives the same text.
        kind: a name such as "no-peak". `check(accept=...)` takes it, to leave the finding out.

    >>> (finding,) = js.check(js.WarmupCosine(peak_value=1, total_steps=900), total_steps=1000)
    >>> finding.kind, finding.steps
    ('over-early', (900, 999))
    """

    steps: tuple[int, int]
    message: str
    kind: FindingKind

    def __str__(self) -> str:
        return self.message


class Cause(NamedTuple):
    """One explanation of why a log's rates are not the schedule's, for a finding's message."""

    text: str
    is_exact: bool  # whether it gives the rates to their last digit, and not only within 0.5%
