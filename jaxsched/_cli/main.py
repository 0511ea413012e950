"""The entry point, and how the command behaves as a process: its device, errors and exit status."""

import sys
import warnings
from typing import Any, NoReturn

import click
import jax

import jaxsched
from jaxsched._cli.commands import COMMANDS
from jaxsched._cli.forecast import forecast
from jaxsched._cli.plan import plan

# Exit statuses. `check` exits with 1 if it has findings.
_MISTAKE = 2  # as click does for bad usage
_INTERRUPTED = 130  # as shells do for Ctrl-C


class _Program(click.Group):
    """A group of commands that runs on the CPU, and prints each error or warning as one line."""

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:  # type: ignore[override]
        # On a GPU, JAX would claim most of the memory, which a training job there may need. This
        # has an effect only before JAX first uses a device.
        jax.config.update("jax_platforms", "cpu")
        kwargs["standalone_mode"] = False  # so that click raises its errors, and we print them
        status = _MISTAKE  # unless the command comes to its end
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                status = super().main(*args, **kwargs) or 0
        except click.Abort:
            status = _INTERRUPTED
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
        except click.ClickException as error:
            _print_line("Error", error.format_message())
        except OSError as error:
            _print_line(
                "Error", f"{error.filename}: {error.strerror}." if error.filename else error
            )
        except (ValueError, TypeError, ImportError) as error:
            _print_line("Error", error)
        sys.exit(status)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _print_line("Warning", message)


def _print_line(label: str, message: object) -> None:
    """Print a message to stderr, with its line breaks removed."""
    click.echo(f"{label}: {' '.join(str(message).split())}", err=True)


@click.group(
    cls=_Program,
    commands=[*COMMANDS, plan, forecast],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(jaxsched.__version__, prog_name="jaxsched")
def main() -> None:
    """See a learning-rate schedule before you train with it.

    A schedule is a JSON, YAML or TOML file, or a class with its fields:

    \b
      jaxsched show WarmupCosine peak_value=3e-4 warmup_steps=2000 total_steps=1e5
    """
