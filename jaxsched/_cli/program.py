"""How the command behaves as a process: on the CPU, and with one line for each complaint."""

import importlib.metadata
import sys
import warnings
from typing import Any, NoReturn

import click
import jax

MISTAKE = 2  # click's own status for bad usage; 1 is for findings
_INTERRUPTED = 130


class Program(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> NoReturn:  # type: ignore[override]
        # Before any backend starts: on a GPU, JAX would claim most of the memory.
        jax.config.update("jax_platforms", "cpu")
        kwargs["standalone_mode"] = False
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                status: Any = super().main(*args, **kwargs)
        except click.Abort:
            status = _INTERRUPTED
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            status = MISTAKE
        except click.ClickException as error:
            status = _complain("Error", error.format_message())
        except OSError as error:
            named = error.filename and f"{error.filename}: {error.strerror}."
            status = _complain("Error", named or error)
        except (ValueError, TypeError, ImportError) as error:
            status = _complain("Error", error)
        sys.exit(status or 0)


def version() -> str:
    try:
        return importlib.metadata.version("jaxsched")
    except importlib.metadata.PackageNotFoundError:
        return "unknown (run from a source tree that is not installed)"


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _complain("Warning", message)


def _complain(kind: str, message: object) -> int:
    click.echo(f"{kind}: {' '.join(str(message).split())}", err=True)
    return MISTAKE
