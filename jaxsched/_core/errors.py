"""The wording of errors."""

import difflib
import reprlib
from collections.abc import Iterable
from typing import Any

# Maps other libraries' names (as `spelling_key` gives them) to ours. `suggest` offers the first of
# ours that is valid where the error arose.
_OTHER_NAMES = {
    "lr learningrate baselr maxlr peaklr": ("peak_value", "value", "init_value"),
    "minlr endlr finallr lrend etamin floor": ("end_value", "min_value"),
    "initlr initiallr startlr warmuplr": ("init_value",),
    "warmup warmupratio numwarmupsteps warmupiters": ("warmup_steps",),
    "steps maxsteps numtrainingsteps trainsteps tmax": ("total_steps", "steps"),
    "gamma": ("decay_rate",),
    "wsd trapezoid trapezoidal": ("WarmupStableDecay",),
    "cosine cosinedecay cosineannealing": ("WarmupCosine",),
    "linear lineardecay": ("WarmupLinear",),
    "sgdr cosinewithrestarts": ("CosineRestarts",),
    "rsqrt invsqrt": ("InverseSqrt",),
    "step multistep": ("Piecewise",),
}


class BadValue(Exception):
    """A value that a field cannot take. `about` makes the final error, with the field's name."""

    def __init__(
        self, value: Any, reason: str, *, error: type[Exception] = ValueError, item: str = ""
    ) -> None:
        self.value, self.reason, self.error, self.item = value, reason, error, item

    def about(self, owner: str, field: str) -> Exception:
        return self.error(f"{owner}: {field}{self.item}={brief(self.value)} {self.reason}")


def brief(value: object) -> str:
    """A `repr` that stays short however large the value is."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    shortener.maxlevel = 2
    return shortener.repr(value)


def spelling_key(name: str) -> str:
    """The same key for `WarmupCosine`, `warmup_cosine` and `WARMUP-COSINE`."""
    return "".join(filter(str.isalnum, name)).casefold()


def suggest(given: object, known: Iterable[str]) -> str:
    """The nearest of the known names, and then all of them."""
    names = {spelling_key(name): name for name in known}
    key = spelling_key(str(given)[:100])
    meant = (name for keys, ours in _OTHER_NAMES.items() if key in keys.split() for name in ours)
    nearest = [spelling_key(name) for name in meant if name in names.values()]
    nearest = nearest or difflib.get_close_matches(key, names, n=1)
    hint = f"Did you mean {names[nearest[0]]!r}? " if nearest else ""
    return f"{hint}Choose from: {', '.join(names.values()) or 'nothing'}."
