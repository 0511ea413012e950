"""The `forecast` command: its arguments, and from them the law. `forecast_report` prints it."""

import functools
from collections.abc import Sequence

import click

import jaxsched
from jaxsched._cli import forecast_report as report
from jaxsched._cli.commands import StepCount, prepare_to_draw, save_picture
from jaxsched._cli.log_options import updates_per_step_option, where_option
from jaxsched._running import is_results_folder
from jaxsched.forecast import _is_saved_law, _run_in_progress, fit, load


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="LOG...|FOLDER|LAW")
@click.option(
    "--total-steps", type=StepCount(), help="The length of the long run. Optional with --running."
)
@click.option("--warmup-steps", type=StepCount(), help="Its warmup. By default, the short runs'.")
@click.option(
    "--running", metavar="LOG", help="The long run so far, which may be of a larger model."
)
@click.option(
    "--candidate",
    "candidates",
    multiple=True,
    metavar="FILE|-",
    help="A schedule to rank; repeat it.",
)
@click.option(
    "--schedule",
    "schedules",
    multiple=True,
    metavar="FILE|-",
    help="For logs without rates: the schedule of each in their order, with --running's last.",
)
@click.option(
    "--loss",
    "losses",
    multiple=True,
    metavar="NAME",
    help="The column, tag or measurement of the losses. Repeat it if --running has another.",
)
@click.option("--rate", metavar="NAME", help="The column or tag of the learning rates.")
@click.option("--step", metavar="NAME", help="The column or tag of the steps.")
@updates_per_step_option
@where_option
@click.option("--save", metavar="FILE", help="Write the recommended schedule, as JSON or YAML.")
@click.option("-o", "--output", metavar="PICTURE", help="Draw into a .png, .svg or .pdf file.")
def forecast(
    sources: Sequence[str],
    total_steps: int | None,
    warmup_steps: int | None,
    running: str | None,
    candidates: Sequence[str],
    schedules: Sequence[str],
    losses: Sequence[str],
    rate: str | None,
    step: str | None,
    updates_per_step: float | None,
    where: dict[str, str],
    save: str | None,
    output: str | None,
) -> None:
    """Fit a law to short runs, and recommend a schedule for a long one.

    Give the logs of the short runs, the folder of a study that was made with every=, or the file
    of a saved law.

    With --running, say what the long run would reach if it cooled down now or later. With
    --total-steps too, say how best to end it.

    A schedule is a JSON, YAML or TOML file, or - for standard input.
    """
    if output:
        prepare_to_draw(output)
    logs = _logs_among(sources)
    _check_options_for_logs(logs, running, schedules, losses)
    if running and warmup_steps:
        raise click.UsageError("The run of --running is past its warmup: omit --warmup-steps.")
    if total_steps is None and (save or candidates):
        option = "--save" if save else "--candidate"
        raise click.UsageError(f"{option} needs the length of the long run: give --total-steps.")
    saved = load(sources[0]) if _is_saved_law(sources[0]) else None
    if total_steps is None and not running and not (saved and _run_in_progress(saved)):
        raise click.UsageError(
            "Give the length of the long run with --total-steps, or its log with --running."
        )

    ranked = {file: jaxsched.load(file) for file in candidates}
    read_log = functools.partial(
        jaxsched.read_log, rate=rate, step=step, updates_per_step=updates_per_step, where=where
    )
    loss, running_loss = (losses[0], losses[-1]) if losses else (None, None)
    runs: list[object] = [read_log(log, loss=loss) for log in logs]
    runs += [read_log(running, loss=running_loss)] if running else []
    for index, file in enumerate(schedules):
        runs[index] = jaxsched.load(file), runs[index]

    law = saved or (fit(runs[: len(logs)]) if logs else fit(sources[0], loss=loss))
    summary = str(law)
    if running:
        law = law.adapt(runs[-1])
        summary += f"\n\nAdapted to the run in progress:\n{law}"
    best = law.design(total_steps=total_steps, warmup_steps=warmup_steps) if total_steps else None

    click.echo(f"{summary}\n")
    report.print_cooldowns(law, total_steps)
    if total_steps and best:
        ranked["recommended"] = best
        report.print_recommendation(law, best, total_steps)
        report.print_ranking(law, ranked, total_steps)
        report.print_caveat(best)
        if save:
            jaxsched.save(best, save)
    else:
        click.echo("Give --total-steps for the best way to end at that step.")
    if output:
        save_picture(report.picture(law, ranked, total_steps), output)


def _logs_among(sources: Sequence[str]) -> Sequence[str]:
    """The sources if they are logs, and none if the source is a study's folder or a saved law."""
    others = [source for source in sources if is_results_folder(source) or _is_saved_law(source)]
    if others and len(sources) > 1:
        raise click.UsageError(
            f"{others[0]} is not a log. A study's folder or a saved law must be the only source."
        )
    return () if others else sources


def _check_options_for_logs(
    logs: Sequence[str], running: str | None, schedules: Sequence[str], losses: Sequence[str]
) -> None:
    if running and not _logs_among([running]):
        raise click.UsageError(f"--running takes the log of one run, and {running} is not a log.")
    if len(schedules) not in (0, len(logs), len(logs) + bool(running)):
        if not logs:
            raise click.UsageError("Without logs of short runs, --schedule is only for --running.")
        raise click.UsageError(
            f"Give --schedule once for each of the {len(logs)} logs, or never."
            + (" One more is that of --running." if running else "")
        )
    if len(losses) > 1 + bool(running):
        raise click.UsageError("Give --loss once, or a second time for the log of --running.")
