"""Which of a log's columns hold the steps, the losses and the rates."""

from collections.abc import Callable

from jaxsched._core import brief, suggest
from jaxsched._logs.columns import Columns
from jaxsched._logs.names import Rank, is_called, loss_rank, rate_rank, step_rank, words

_MOST_LISTED = 40


def choose_step(columns: Columns) -> str:
    if not columns.filled() and (not columns or any(columns.values())):
        raise ValueError(" ".join(["It holds no records.", *columns.warnings]))
    if name := _choose(columns, "step", columns.request.step, step_rank):
        return name
    raise ValueError(f"No column counts the updates. Name one as `step`: {_listed([*columns])}.")


def choose_values(columns: Columns, file_stem: str) -> tuple[str | None, str | None]:
    """The names of the losses and of the rates."""
    request = columns.request
    loss = None if request.loss is False else _choose(columns, "loss", request.loss, loss_rank)
    rate = None if request.rate is False else _choose(columns, "rate", request.rate, rate_rank)
    if loss or rate:
        return loss, rate
    # In TensorBoard's export only the file's name may tell the tag, and it may be the run's name.
    if value := next((name for name in columns.filled() if name.casefold() == "value"), None):
        tag = file_stem.rpartition("tag-")[2]
        is_loss = loss_rank(tag) is not None
        is_rate = rate_rank(tag) is not None and all(map(str.isalpha, words(tag)))
        if request.loss is None and (is_loss or (request.rate is False and not is_rate)):
            return value, None
        if request.rate is None and (is_rate or (request.loss is False and not is_loss)):
            return None, value
    roles = [role for role in ("loss", "rate") if getattr(request, role) is not False]
    raise ValueError(
        f"No column with numbers is clearly a {' or a '.join(roles)}. Name one as"
        f" `{'` or `'.join(roles)}`: {_listed([*columns])}."
    )


def _choose(
    columns: Columns, role: str, asked: str | None, rank: Callable[[str], Rank | None]
) -> str | None:
    filled = columns.filled()
    if asked:
        names = [asked] if asked in columns else [n for n in columns if is_called(n, asked)]
        if not names:
            raise ValueError(f"It has no {role} {brief(asked)}. {suggest(asked, columns)}")
        if not (names := [name for name in names if name in filled]):
            raise ValueError(f"{asked!r} holds no numbers.")
    else:
        ranks = {
            name: found
            for name in filled
            if (found := rank(name)) is not None and not _is_summary(name, columns)
        }
        best = min(ranks.values(), default=None)
        names = [name for name in ranks if ranks[name] == best]
    if any(filled[name] != filled[names[0]] for name in names[1:]):
        raise ValueError(
            f"It is unclear which is the {role}. Name one with read_log's `{role}`, or the"
            f" command's --{role}: {_listed(names)}."
        )
    return names[0] if names else None


def _is_summary(name: str, columns: Columns) -> bool:
    """transformers ends a log with `train_loss`, which is the mean over the whole run."""
    return name.endswith("train_loss") and name.removesuffix("loss") + "runtime" in columns


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if names[_MOST_LISTED:] else ""
    return ", ".join(map(brief, names[:_MOST_LISTED])) + more
