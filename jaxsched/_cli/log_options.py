"""The options of `read_log` that every command which reads a log takes."""

import click


def _read_factor(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    """A number such as `250`, `0.5` or `1/3`."""
    if text is None:
        return None
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{text!r} is not a number such as 250 or 1/3.") from None


def _read_where(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    where = {}
    for pair in pairs:
        column, equals, value = pair.partition("=")
        if not (column and equals):
            raise click.BadParameter(f"{pair!r} is not COLUMN=VALUE, such as run=wide.")
        if column in where:
            raise click.BadParameter(f"{column!r} is given twice, and a row has only one value.")
        where[column] = value
    return where


updates_per_step_option = click.option(
    "--updates-per-step",
    metavar="NUMBER",
    callback=_read_factor,
    help="The updates in each step of a log that counts epochs or calls of its logger.",
)
where_option = click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    callback=_read_where,
    help="Picks the rows of one run or group in a log; repeat it for more columns.",
)
