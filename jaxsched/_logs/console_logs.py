"""What a trainer prints, such as `step 10/500 | loss: 6.5 | lr=1e-4`, and MLflow's metric files.

One rule serves all trainers: a number is named by the words just before it. A line is a record if
it names a step and a loss or a rate. All other lines are skipped.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable

import numpy as np

from jaxsched._logs.columns import Columns, listed
from jaxsched._logs.csv_logs import CUT_OFF, is_cut_off_number
from jaxsched._logs.names import (
    AVERAGE_WORDS,
    SPLIT_WORDS,
    Request,
    is_called,
    is_epoch,
    is_held_out,
    rate_rank,
    words,
)

# Each pattern that sees a whole line can begin only at the start of a word, or at one rare
# character. That keeps the time linear in the length of the line.
_COLOURS = re.compile(r"\x1b\[[\d;]{0,30}[A-Za-z]")
_NUMBER = re.compile(
    r"(?<![\w.])(?<!\w-)([-+]?(?:\.?\d+(?:[.,]\d+)*(?:\.?[eE][-+]?\d+)?(?:[kKM]\b|%)?"
    r"|(?i:nan|inf)\b))"
)
_MLFLOW_LINE = re.compile(r"\d{13} (\S+) (\d+)( \S+ \S+)?\s*")  # time, value, step, and a data set

# The patterns below see only this many characters before a number.
_LONGEST_TEXT = 120
_BEFORE_A_NUMBER = re.compile(r"(?:\b(?:tensor|Array|np\.float\d\d)\(| -+|[\s:=\[(\"'`#*>])+$")
_BETWEEN_PHRASES = re.compile(r"[,|;:=\[\](){}\"'`*\t]|^\.|\. | - |  ")
_IN_BRACKETS = re.compile(r"(?<=\w) ?\((\w+)\)$")  # the `(train)` of `Iter(train)`
_FREE_WORD = re.compile(r"(?<![\w./-])[a-z]+(?![\w/-]|\.\w)")  # not in a path or a longer name
_SETTING = re.compile(r"(?<![\w/])(\w+)=([A-Za-z][\w.-]*)")  # run=wide
_UNIT = re.compile(r"ms|s|secs?|seconds|[GM]i?B|\w+/s")
_FILLERS = {"value", "is", "was", "of"}  # as in `loss is 2.5`
# After one of these words, `step` is not the step that the run has reached: `time per step`.
_NOT_THE_STEP = {"per", "time", "every", "each", "total", "max", "warmup", "micro", "accumulation"}
# A line with one of these before its step looks back: `best model at step 300, val loss 2.1`.
_LOOKING_BACK = {"best", "resumed", "resuming", "restored", "restoring", "loaded", "loading"}
_MOST_NAMES = 1000  # that are remembered only to be listed in an error


@dataclasses.dataclass(frozen=True, slots=True)
class _Caption:
    """What the text before a number says."""

    name: str  # of the number, or empty
    is_count: bool  # whether the number is a step or an epoch
    split: str | None  # a word such as `eval` or `train`, which holds for the rest of the line
    labels: tuple[tuple[str, str], ...]


def _caption(text: str, request: Request) -> _Caption:
    bare = _BEFORE_A_NUMBER.sub("", text)
    phrase = _BETWEEN_PHRASES.split(_IN_BRACKETS.sub(r"/\1", bare))[-1] if bare != text else ""
    parts = phrase.split()
    if len(parts) > 1 and _UNIT.fullmatch(parts[0]):  # of the number before: `81.2ms loss`
        del parts[0]
    while parts and parts[-1].lower() in _FILLERS:
        parts.pop()

    count = _count_named_by(parts, request)
    name = count or " ".join(parts[-4:])
    if not count and request.is_value(name) and not _ends_in_its_subject(parts, request):
        name = ""
    context = _FREE_WORD.findall((text if count else bare[: len(bare) - len(phrase)]).lower())
    if count and not _LOOKING_BACK.isdisjoint(context):
        name = count = ""
    # `Completed eval after train step 10` is an evaluation, so a held-out word wins.
    splits = sorted((word for word in context if word in SPLIT_WORDS), key=is_held_out)
    labels = tuple(pair for pair in _SETTING.findall(text) if request.is_label(pair[0]))
    return _Caption(name, bool(count), splits[-1] if splits else None, labels)


def _count_named_by(parts: list[str], request: Request) -> str:
    """The name of the step or epoch with which a phrase ends, or else nothing."""
    if not parts or (len(parts) > 1 and parts[-2].lower() in _NOT_THE_STEP):
        return ""
    names = (" ".join(parts[-2:]), parts[-1])
    return next((name for name in names if request.is_step(name) or is_epoch(name)), "")


def _ends_in_its_subject(parts: list[str], request: Request) -> bool:
    """Whether the number is the loss or rate itself, which it is not in `loss improved from`."""
    return (
        request.is_value(parts[-1])
        or set(words(parts[-1])) <= SPLIT_WORDS | AVERAGE_WORDS | {"rate"}
        or any(is_called(" ".join(parts), asked) for asked in (request.loss, request.rate) if asked)
    )


def _line_parser(request: Request) -> Callable[[str], tuple[dict[str, str], dict[str, str], bool]]:
    """A function from a line to its counts, its other named numbers, and whether it is glued.

    A line is glued if the job was killed while printing it, and the next job went on in the same
    line. Only the part from the last step on is returned then.
    """
    caption_of = functools.lru_cache(4096)(lambda text: _caption(text, request))

    @functools.lru_cache(4096)
    def in_split(name: str, split: str) -> str:
        """Put the line's `eval` before a name, unless that has a split or is a rate or a label."""
        is_own = SPLIT_WORDS.intersection(words(name)) or rate_rank(name) is not None
        keeps_name = is_own or request.is_label(name) or not is_held_out(split)
        return name if keeps_name else f"{split} {name}"

    def parse(line: str) -> tuple[dict[str, str], dict[str, str], bool]:
        counts: dict[str, str] = {}
        numbers: dict[str, str] = {}
        split, is_glued = None, False
        pieces = _NUMBER.split(_COLOURS.sub("", line) if "\x1b" in line else line)
        for text, number in zip(pieces[::2], pieces[1::2], strict=False):
            caption = caption_of(text[-_LONGEST_TEXT:])
            if caption.is_count and counts.get(caption.name, number) != number:
                counts, numbers, split, is_glued = {}, {}, None, bool(numbers)
            split = caption.split or split
            if caption.labels:
                numbers.update(caption.labels)
            if caption.is_count:
                if not number.endswith("%"):
                    counts[caption.name] = number
            elif name := caption.name:
                numbers.setdefault(in_split(name, split) if split else name, number)
        return counts, numbers, is_glued

    return parse


def has_console_records(lines: Iterable[str], request: Request) -> bool:
    """Whether any of the lines names a step and a loss or a rate."""
    parsed = map(_line_parser(request), lines)
    return any(counts and any(map(request.is_value, numbers)) for counts, numbers, _ in parsed)


def read_console(lines: Iterable[str], columns: Columns) -> None:
    """Gather the numbers of the lines that name a step and a loss or a rate."""
    request = columns.request
    parse, is_value = _line_parser(request), functools.lru_cache(4096)(request.is_value)
    other_names: collections.Counter[str] = collections.Counter()
    latest: dict[str, str] = {}  # the last number under each name
    glued_rows = []
    for row, line in enumerate(lines, 1):
        counts, numbers, is_glued = parse(line)
        if not (counts and any(map(is_value, numbers))):
            if len(other_names) < _MOST_NAMES:
                other_names.update([*counts, *numbers])
            continue
        if not line.endswith("\n") and _ends_inside_a_number(line, numbers, latest):
            columns.warnings.append(CUT_OFF)
            break
        if is_glued:
            glued_rows.append(row)
        latest = latest | numbers if len(latest) < _MOST_NAMES else numbers
        for name, number in (counts | numbers).items():
            if column := columns[name]:
                column.add(row, number)

    if not columns:
        raise _no_records([name for name, _ in other_names.most_common()], request)
    if glued_rows:
        columns.warnings.append(
            f"Line {glued_rows[0]:,} has two steps, as if two lines had been glued together. In"
            " such lines, what comes before the second step is left out."
        )
    _drop_settings(columns)
    for name in other_names:
        columns.setdefault(name, None)


def _no_records(names: list[str], request: Request) -> ValueError:
    """The error for text in which no line is a record. `names` are those that its numbers have."""
    message = (
        "It is no table, and no line names both a step and a loss or a rate, as `step 10: loss 2.5`"
        " does."
    )
    has_count = any(request.is_step(name) or is_epoch(name) for name in names)
    if has_count and any(map(request.is_value, names)):
        message += " Here they are in different lines. Print them in one, or use a CSV logger."
    elif names:
        message += f" If they have other names, pass `step`, `loss` or `rate`: {listed(names)}."
    return ValueError(message)


def _drop_settings(columns: Columns) -> None:
    """Drop lines such as `Namespace(steps=1000, lr=0.1)`, whose count is a constant plural."""
    counts = {name: column for name, column in columns.filled().items() if column.is_count}
    settings = [
        name
        for name, column in counts.items()
        if name.lower().endswith("s") and len(set(column.values)) == 1
    ]
    if settings and len(settings) < len(counts):
        rows = np.concatenate([counts[name].rows for name in counts if name not in settings])
        for name in settings:
            del columns[name]
        for column in filter(None, columns.values()):
            column.keep(rows)


def _ends_inside_a_number(line: str, numbers: dict[str, str], latest: dict[str, str]) -> bool:
    """Whether the last line stops in the middle of a number, judging by the lines above it."""
    name, number = next(reversed(numbers.items()))
    is_at_end = line.rstrip(".eE+-").endswith(number)
    return is_at_end and name in latest and is_cut_off_number(number, [latest[name]])


def is_mlflow_metric(first_line: str) -> bool:
    return bool(_MLFLOW_LINE.fullmatch(first_line))


def read_mlflow_metric(lines: Iterable[str], metric: str, columns: Columns) -> None:
    """Gather a file of MLflow's, whose name is the metric's. A line is a time, a value, a step."""
    columns.format_step = "step"
    for row, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if not line.endswith("\n"):  # MLflow ends every line, so the step may have lost digits
            columns.warnings.append(CUT_OFF)
        elif not (match := _MLFLOW_LINE.fullmatch(line.strip())):
            raise ValueError(f"Line {row:,} is not a time, a value and a step, as MLflow writes.")
        else:
            for name, cell in ((metric, match[1]), ("step", match[2])):
                if column := columns[name]:
                    column.add(row, cell)
