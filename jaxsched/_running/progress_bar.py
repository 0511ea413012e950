"""A progress bar that stays out of the way of short work."""

import contextlib
import threading
from collections.abc import Iterator

import jax
from tqdm import tqdm

_QUIET_SECONDS = 2.0


@contextlib.contextmanager
def show_progress_bar(total: int, done: int, unit: str, wanted: bool | None) -> Iterator[tqdm]:
    hidden = jax.process_index() > 0 or not (wanted is None or wanted)
    delay = 0 if wanted else _QUIET_SECONDS
    with tqdm(total=total, initial=done, unit=unit, disable=hidden, delay=delay, miniters=0) as bar:
        wake = threading.Timer(_QUIET_SECONDS + 0.1, bar.update, [0])  # a chunk may take hours
        wake.start()
        try:
            yield bar
        finally:
            wake.cancel()
