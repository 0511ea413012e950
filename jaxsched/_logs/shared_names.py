"""Printed numbers that share one name, as in `train/val loss: 2.1/2.3`.

The console reader names a number by the words just before it. So here, the texts between the
numbers of a line are rewritten until each number has a name of its own before it. In every
function, `texts[i]` stands before the line's number `i`, and the last text ends the line.
"""

import re

from jaxsched._logs.names import (
    SPLIT_WORDS,
    Request,
    is_epoch,
    is_split,
    loss_rank,
    rate_rank,
    words,
)

LONGEST_TEXT = 120  # patterns see only this many characters before a number
BEFORE_A_NUMBER = re.compile(r"(?:\b(?:tensor|Array|np\.float\d\d)\(| -+|[\s:=\[(\"'`#*>])+$")
UNIT = re.compile(r"ms|s|secs?|seconds|[GM]i?B|\w+/s")

_SPLIT = rf"(?i:(?<![a-z])(?:{'|'.join(sorted(SPLIT_WORDS))})(?![a-z]))"
_ONE_SPLIT = re.compile(_SPLIT)
_SIGNS = {"/", "|", ",", "&", "vs", "vs.", "and", ""}  # between the numbers of a group
_BETWEEN_NAMES = re.compile(r" ?[/|,&] ?| (?:vs\.?|and|-) ")
_SPLITS = re.compile(rf"[(\[]?({_SPLIT}(?:(?:{_BETWEEN_NAMES.pattern}){_SPLIT})+)(?!/)[)\]]?")
# With one number, `train/val loss` is still a pair of names, but `train/val_loss` is one name.
_SPLITS_OF_ONE_NUMBER = re.compile(rf"[(\[]?({_SPLIT}(?:/{_SPLIT})+)(?![\w/-])[)\]]?")
_IN_BRACKETS = re.compile(r"[(\[]([^()\[\]]+)[)\]]$")
_OTHER_METRICS = {"acc", "accuracy", "ppl", "perplexity"}

# What ends a phrase. A comma or a bar does not, since it may stand between the names of a group.
_BEFORE_A_CLAUSE = re.compile(r".*(?:[:;={}\t]|  |\. )|", re.DOTALL)
_BEFORE_A_NAME = re.compile(r".*[,|()\[\]]|[\s/]*", re.DOTALL)
# After a number, words that are its own and not the name of the next: `81 ms`, `300 tokens,`.
_OWN_WORDS = re.compile(rf" ?(?:{UNIT.pattern})\b| [A-Za-z]+(?: ?[,;|)\n]|$)")
_SPLIT_AFTER_A_NUMBER = re.compile(rf" ?[(\[]({_SPLIT})[)\]]| ({_SPLIT})(?= ?[,;/|\n]|$)")
_ONLY_A_SPLIT = re.compile(rf"[\s,;|/(\['\"]*({_SPLIT})[\s:='\"]+")
_SPLIT_AFTER_A_HEADING = re.compile(rf"(\w+)['\"]? ?[:|=(\[-][\s(\[{{'\"]*({_SPLIT})[\s:='\"]+$")


def with_own_names(texts: tuple[str, ...], request: Request) -> list[str]:
    """The texts of a line, in which no loss or rate shares its name with another number."""
    rewritten = list(map(_shortened, texts))
    _move_splits_before_their_numbers(rewritten)
    _name_the_members_of_groups(rewritten, request)
    _repeat_the_subject_of_splits(rewritten, request)
    return rewritten


def _shortened(text: str) -> str:
    """Only the ends of a long text belong to the numbers around it."""
    return text if len(text) < 2 * LONGEST_TEXT else text[:LONGEST_TEXT] + text[-LONGEST_TEXT:]


def _cut(pattern: re.Pattern[str], text: str) -> tuple[str, str]:
    """The start of a text that the pattern matches, and the rest."""
    end = match.end() if (match := pattern.match(text)) else 0
    return text[:end], text[end:]


def _cut_before_the_name(text: str) -> tuple[str, str]:
    """What comes before the name with which a text ends, and that name. Both may be empty."""
    start, clause = _cut(_BEFORE_A_CLAUSE, BEFORE_A_NUMBER.sub("", text))
    middle, name = _cut(_BEFORE_A_NAME, clause)
    return start + middle, name.strip()


def _move_splits_before_their_numbers(texts: list[str]) -> None:
    """`loss 2.1 (train), 2.3 (val)` becomes `loss train 2.1, loss val 2.3`."""
    matches = map(_SPLIT_AFTER_A_NUMBER.match, texts[1:])
    splits = {index: match for index, match in enumerate(matches) if match}
    if len(splits) < 2:  # a single one holds for the whole line
        return
    last = max(splits)
    is_before_a_name = texts[last + 1][splits[last].end() :].strip()[:1].isalpha()
    has_a_name = _cut_before_the_name(_SPLIT_AFTER_A_NUMBER.sub("", texts[last]))[1]
    if is_before_a_name and has_a_name:  # `[train] loss 2.1 [val] loss 2.3`
        return
    name = ""
    for index in range(last + 1):
        start, own_name = _cut_before_the_name(texts[index])
        name = own_name or name
        if split := splits.get(index):
            texts[index] = f"{start} {name} {split[1] or split[2]}: "
            texts[index + 1] = texts[index + 1][split.end() :]


def _name_the_members_of_groups(texts: list[str], request: Request) -> None:
    """`train/val loss: 2.1/2.3` becomes `train loss: 2.1, val loss: 2.3`.

    If nothing tells them apart, as in `loss: 2.1/2.3`, they are `loss/0` and `loss/1`, like the
    items of a list in JSON.
    """
    first = 0
    while first < len(texts) - 1:
        size, sign = _group(texts, first)
        if size > 1 or "/" in texts[first]:
            start, clause = _cut(_BEFORE_A_CLAUSE, BEFORE_A_NUMBER.sub("", texts[first]))
            names = _names_of_splits(clause, size) or _listed_names(clause, size, request)
            is_list = texts[first].endswith("[") and texts[first + size].startswith("]")
            if not names and size > 1 and (sign == "/" or is_list):
                start, name = _cut_before_the_name(texts[first])
                names = [f"{name}/{i}" for i in range(size)] if _is_value(name, request) else []
            for index, name in enumerate(names):
                texts[first + index] = f"{'' if index else start}, {name}: "
        first += size


def _group(texts: list[str], first: int) -> tuple[int, str]:
    """How many numbers, from this one on, have only the same sign between them, and that sign."""
    size, sign = 1, ""
    for index in range(first + 1, len(texts) - 1):
        joint = BEFORE_A_NUMBER.sub("", texts[index]).strip(" )]")
        if joint not in _SIGNS or ":" in texts[index] or (size > 1 and joint != sign):
            break
        size, sign = size + 1, joint
    if size > 1 and texts[first + size - 1] != "/" and _OWN_WORDS.match(texts[first + size]):
        size -= 1
    return size, sign


def _names_of_splits(clause: str, size: int) -> list[str]:
    """The names of a group after a clause such as `train/val loss` or `loss (train, val)`."""
    if not (match := (_SPLITS if size > 1 else _SPLITS_OF_ONE_NUMBER).search(clause)):
        return []
    before, after = _cut(_BEFORE_A_NAME, clause[: match.start()])[1], clause[match.end() :]
    if re.search(r"[,|]", after):  # the splits belong to an earlier phrase
        return []
    # With fewer numbers, as in `2.1/None`, the later splits have no value yet.
    splits = _BETWEEN_NAMES.split(match[1])[:size]
    return [" ".join(f"{before.strip('_-')} {it} {after.strip('_-')}".split()) for it in splits]


def _listed_names(clause: str, size: int, request: Request) -> list[str]:
    """The names of a group after a clause such as `acc/loss` or `loss (last/mean)`."""
    bracket = _IN_BRACKETS.search(clause)
    listing = bracket[1] if bracket else clause
    sign = "/" if "/" in listing else ","
    items = [item.strip() for item in listing.split(sign)[-size:]]
    items[0] = _cut(_BEFORE_A_NAME, items[0])[1].strip()
    if size == 1 or len(items) < size or not all(items) or re.search(r"[,|]", "".join(items)):
        return []
    # In `train/loss` and `train/step`, the slash is part of a single name.
    if is_split(items[0]) and (_is_value(items[-1], request) or _is_count(items[-1], request)):
        return []
    # A comma may just as well end other words, as in `81 ms, loss 2.1, 45%`.
    if sign == "," and not bracket and not all(_is_metric(item, request) for item in items):
        return []
    if bracket:
        subject = _cut(_BEFORE_A_NAME, clause[: bracket.start()])[1]
        names = [f"{subject.strip()} {item}" for item in items]
    elif len({len(words(item)) for item in items}) == 1:  # `train loss/val loss`
        names = items
    else:  # `val acc/loss`: the words at either end belong to all
        *before, items[0] = items[0].split()
        items[-1], *after = items[-1].split()
        names = [" ".join([*before, item, *after]) for item in items]
    are_counts = all(_is_count(item, request) for item in items)
    return names if are_counts or any(_is_value(name, request) for name in names) else []


def _is_value(name: str, request: Request) -> bool:
    """Any loss or rate counts, so that the names in a line do not depend on which was asked for."""
    return loss_rank(name) is not None or rate_rank(name) is not None or request.is_value(name)


def _is_count(name: str, request: Request) -> bool:
    return request.is_step(name) or is_epoch(name)


def _is_metric(name: str, request: Request) -> bool:
    return _is_value(name, request) or not _OTHER_METRICS.isdisjoint(words(name))


def _repeat_the_subject_of_splits(texts: list[str], request: Request) -> None:
    """`loss: train 2.1, val 2.3` becomes `loss train 2.1, loss val 2.3`."""
    for index in range(1, len(texts) - 1):
        split, after = _ONLY_A_SPLIT.fullmatch(texts[index]), texts[index + 1]
        # Neither the duration of an evaluation nor its progress is a loss.
        if not split or _OWN_WORDS.match(after) or after == "/":
            continue
        before = _SPLIT_AFTER_A_HEADING.sub(r"\1 \2: ", texts[index - 1])
        name = _cut_before_the_name(before)[1]
        if _is_value(name, request) and _ONE_SPLIT.search(name):
            texts[index - 1] = before
            texts[index] = f", {_ONE_SPLIT.sub(split[1], name)}: "
