"""Keys that would change the rate under another library, and so must not be passed over."""

import numbers
import re
from typing import Any

from jaxsched._files import is_null, read_flag, read_number

_RATE = "(lr|learning_rate)"
_SCHEDULE_OPTION = re.compile(
    rf"((num|n|t|scheduler|{_RATE})_)*warm_?up.*"
    rf"|(cosine_)?(min|minimum|end|final|floor)_(decay_)?{_RATE}(_.*)?"
    rf"|{_RATE}_(min|end|final|floor|decay|wsd)(_.*)?"
    r"|eta_min|(min|end)_value|by_epoch",
    re.IGNORECASE,
)


def is_schedule_option(key: Any) -> bool:
    """Whether this is some library's name for a warmup, a floor or a decay."""
    return bool(_SCHEDULE_OPTION.fullmatch(str(key).replace("-", "_")))


def is_in_effect(value: Any) -> bool:
    """Whether a value is other than null, 0, false and empty."""
    plain = read_number(read_flag(value))
    has_truth = isinstance(plain, numbers.Number | str | list | tuple | dict)
    return not is_null(value) and (not has_truth or bool(plain))
