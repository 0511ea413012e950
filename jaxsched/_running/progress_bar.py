"""What a sweep or a study says on stderr: a progress bar, and what it took from its folder."""

import contextlib
import sys
import threading
from collections.abc import Iterator

import jax
from tqdm import tqdm

_QUIET_SECONDS = 2.0
_REDRAW_SECONDS, _REDRAW_SECONDS_IN_A_FILE = 0.1, 300.0


@contextlib.contextmanager
def show_progress_bar(total: int, done: int, unit: str, wanted: bool | None) -> Iterator[tqdm]:
    """By default, the bar stays out of short work, and out of files such as a queue's log."""
    is_on_screen = _is_stderr_on_screen()
    with tqdm(
        total=total,
        initial=done,
        unit=unit,
        disable=_is_silent(wanted) or not (wanted or is_on_screen),
        delay=0 if wanted else _QUIET_SECONDS,
        mininterval=_REDRAW_SECONDS if is_on_screen else _REDRAW_SECONDS_IN_A_FILE,
        miniters=0,
    ) as bar:
        wake = threading.Timer(_QUIET_SECONDS + 0.1, bar.update, [0])  # a chunk may take hours
        wake.start()
        try:
            yield bar
        finally:
            wake.cancel()


def announce(message: str, wanted: bool | None) -> None:
    """Print one line, which also goes into a file. `wanted` is the user's `progress_bar`."""
    if not _is_silent(wanted):
        tqdm.write(message, sys.stderr)


def _is_silent(wanted: bool | None) -> bool:
    return jax.process_index() > 0 or not (wanted is None or wanted)


def _is_stderr_on_screen() -> bool:
    """A notebook redraws a line as a terminal does, but `isatty` is False there."""
    return "ipykernel" in sys.modules or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
