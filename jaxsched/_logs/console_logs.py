"""What a trainer prints, such as `step 10/500 | loss: 6.5 | lr=1e-4`, and MLflow's metric files.

One rule serves all trainers: a number is named by the words just before it. A line is a record if
it names a step and a loss or a rate. All other lines are skipped.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable

import numpy as np

from jaxsched._logs.columns import Columns, listed
from jaxsched._logs.csv_logs import CUT_OFF, is_cut_off_number
from jaxsched._logs.names import (
    AVERAGE_WORDS,
    SHARE_OF_EPOCH,
    SPLIT_WORDS,
    Request,
    is_batch,
    is_called,
    is_epoch,
    is_held_out,
    rate_rank,
    words,
)
from jaxsched._logs.shared_names import BEFORE_A_NUMBER, LONGEST_TEXT, UNIT, with_own_names

# Each pattern that sees a whole line can begin only at the start of a word, or at one rare
# character. That keeps the time linear in the length of the line.
_COLOURS = re.compile(r"\x1b(?:\[[\d;?]{0,40}[A-Za-z]|\(B)")
_NUMBER = re.compile(
    r"(?<![\w.])(?<!\w-)([-+]?(?:\.?\d+(?:[.,_]\d+)*(?:\.?[eE][-+]?\d+)?(?:[kKM]\b|%)?"
    r"|(?i:nan|inf)\b))"
)
_TIME_UNIT = re.compile(r" ?m?s\b(?![:=/])")  # after `step 412`, it shows that this is no count
_MLFLOW_LINE = re.compile(r"\d{13} (\S+) (\d+)( \S+ \S+)?\s*")  # time, value, step, and a data set

# The patterns below see only the `LONGEST_TEXT` before a number.
_BETWEEN_PHRASES = re.compile(r"[,|;:=\[\](){}\"'`*\t]|^\.|\. | - |  ")
_IN_BRACKETS = re.compile(r"(?<=\w) ?\((\w+)\)$")  # the `(train)` of `Iter(train)`
_FREE_WORD = re.compile(r"(?<![\w./-])[a-z]+(?![\w/-]|\.\w)")  # not in a path or a longer name
_SETTING = re.compile(r"(?<![\w/])(\w+)=([A-Za-z][\w.-]*)")  # run=wide
_RANK = re.compile(r"\b(rank)(\d+)\b")  # torchrun's prefix, `[rank3]:`
_ENDS_IN_TRAIN = re.compile(r"\btrain(ing)?:? +$", re.IGNORECASE)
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
    bare = BEFORE_A_NUMBER.sub("", text)
    phrase = _BETWEEN_PHRASES.split(_IN_BRACKETS.sub(r"/\1", bare))[-1] if bare != text else ""
    parts = phrase.split()
    if len(parts) > 1 and UNIT.fullmatch(parts[0]):  # of the number before: `81.2ms loss`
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
    settings = _SETTING.findall(text) + _RANK.findall(text)
    labels = tuple(pair for pair in settings if request.is_label(pair[0]))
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


def _with_epochs_named(texts: list[str]) -> list[str]:
    """The texts between a line's numbers. In `Train: 3 [700/1400]`, the 3 can only be the epoch."""
    for index in range(len(texts) - 3):
        is_before_progress = texts[index + 1].strip() == "[" and texts[index + 2].strip() == "/"
        if is_before_progress and _ENDS_IN_TRAIN.search(texts[index][-LONGEST_TEXT:]):
            texts[index] += " epoch "
    return texts


@dataclasses.dataclass(slots=True)
class _Record:
    """The numbers of one line by name, as they are written."""

    counts: dict[str, str] = dataclasses.field(default_factory=dict)  # the steps and epochs
    numbers: dict[str, str] = dataclasses.field(default_factory=dict)
    is_glued: bool = False  # whether a killed job had begun another record in the same line


class _LineReader:
    """Reads single lines. It remembers what each text means, since a log repeats few of them."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._with_names = functools.lru_cache(256)(
            lambda texts: _with_epochs_named(with_own_names(texts, request))
        )
        self._caption = functools.lru_cache(4096)(lambda text: _caption(text, request))
        self._in_split = functools.lru_cache(4096)(self._name_in_split)
        self._is_value = functools.lru_cache(4096)(request.is_value)

    def is_whole(self, record: _Record) -> bool:
        """Whether it has both a step or an epoch, and a loss or a rate."""
        return bool(record.counts) and any(map(self._is_value, record.numbers))

    def read(self, line: str) -> _Record:
        """If a line names its step twice, it has two parts. The last whole one is returned."""
        pieces = _NUMBER.split(_COLOURS.sub("", line) if "\x1b" in line else line)
        pieces[::2] = self._with_names(tuple(pieces[::2]))
        record, earlier = _Record(), None
        ending = pieces[-1].strip("[]()| \n").lower()
        split = ending if ending in SPLIT_WORDS else None  # as in `loss 2.5 [val]`
        for index in range(1, len(pieces), 2):  # texts and numbers alternate
            before, number, after = pieces[index - 1 : index + 2]
            caption = self._caption(before[-LONGEST_TEXT:])
            name, split = caption.name, caption.split or split
            if caption.is_count and not (number.endswith("%") or _TIME_UNIT.match(after)):
                if record.counts.get(name, number) != number:
                    earlier = record if self.is_whole(record) else earlier
                    record, split = _Record(is_glued=earlier is not None), caption.split
                record.counts[name] = number
            elif after.strip() == "/" and self._is_place_in_epoch(name, record):
                record.numbers.update(
                    _share_of_epoch(number, "".join(pieces[index + 2 : index + 3]))
                )
            # The 1 of `loss 1: 0.5` belongs to the name.
            elif name and not caption.is_count and after not in (":", ": ", "=", " = "):
                record.numbers.setdefault(self._in_split(name, split) if split else name, number)
            if caption.labels:
                record.numbers.update(caption.labels)
        return earlier if earlier and not self.is_whole(record) else record

    def _is_place_in_epoch(self, name: str, record: _Record) -> bool:
        """Whether a fraction with this name is like the 700/1400 of `Epoch 3 [700/1400] loss 2`."""
        return (
            (not name or is_batch(name))
            and bool(record.counts)
            and all(map(is_epoch, record.counts))
            and not self.is_whole(record)
        )

    def _name_in_split(self, name: str, split: str) -> str:
        """Put the line's `eval` before a name, unless that has a split or is a rate or a label."""
        keeps_name = (
            not is_held_out(split)
            or not SPLIT_WORDS.isdisjoint(words(name))
            or rate_rank(name) is not None
            or self._request.is_label(name)
        )
        return name if keeps_name else f"{split} {name}"


def _share_of_epoch(done: str, total: str) -> dict[str, str]:
    """The entry for a fraction, whether it counts batches or examples. Empty if it is no share."""
    try:
        share = int(done.replace(",", "")) / int(total.replace(",", ""))
    except (ValueError, ArithmeticError):
        return {}
    return {SHARE_OF_EPOCH: str(share)} if 0 <= share <= 1 else {}


def has_console_records(lines: Iterable[str], request: Request) -> bool:
    """Whether any of the lines names a step and a loss or a rate."""
    reader = _LineReader(request)
    return any(reader.is_whole(reader.read(line)) for line in lines)


def read_console(lines: Iterable[str], columns: Columns) -> None:
    """Gather the numbers of the lines that name a step and a loss or a rate."""
    request = columns.request
    reader = _LineReader(request)
    other_names: collections.Counter[str] = collections.Counter()
    latest: dict[str, str] = {}  # the last number under each name
    glued_rows = []
    for row, line in enumerate(lines, 1):
        record = reader.read(line)
        counts, numbers = record.counts, record.numbers
        if not reader.is_whole(record):
            if len(other_names) < _MOST_NAMES:
                other_names.update([*counts, *numbers])
            continue
        if not line.endswith("\n") and _ends_inside_a_number(line, numbers, latest):
            columns.warnings.append(CUT_OFF)
            break
        if record.is_glued:
            glued_rows.append(row)
        latest.update(numbers)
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
        "It is no table with commas, semicolons or tabs between its cells, and no line names both a"
        " step and a loss or a rate, as `step 10: loss 2.5` does."
    )
    has_count = any(request.is_step(name) or is_epoch(name) for name in names)
    if has_count and any(map(request.is_value, names)):
        message += " Here they are in different lines. Print them in one, or use a CSV logger."
    elif names := [name for name in names if name != SHARE_OF_EPOCH]:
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
    step_above = ""
    for row, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = _MLFLOW_LINE.fullmatch(line.strip())
        if not line.endswith("\n") and (not match or len(match[2]) < len(step_above)):
            columns.warnings.append(CUT_OFF)
        elif not match:
            raise ValueError(f"Line {row:,} is not a time, a value and a step, as MLflow writes.")
        else:
            step_above = match[2]
            for name, cell in ((metric, match[1]), ("step", match[2])):
                if column := columns[name]:
                    column.add(row, cell)
