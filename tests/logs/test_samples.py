"""A small file for each kind of real log. `samples/cases.json` says what each must give.

`says` is text that an error or a warning must hold, and `or_says` text of an error that may stand
in for the arrays.
"""

import json
import warnings
from pathlib import Path

import pytest

import jaxsched as js

SAMPLES = Path(__file__).parent / "samples"
CASES = json.loads((SAMPLES / "cases.json").read_text())
SHORTENED = {"rollback.csv"}  # the only files that are read rightly and still warn


@pytest.mark.parametrize("case", CASES, ids=[case["file"] for case in CASES])
def test_sample(case):
    log, messages = None, []
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            log = js.read_log(SAMPLES / case["file"], **case.get("arguments", {}))
        except ValueError as error:
            messages.append(str(error))
    messages += [str(warning.message) for warning in caught]
    said = " ".join(message.partition(": ")[2] for message in messages)  # without the path
    if "says" in case or log is None:
        assert case.get("says", case.get("or_says", "no error")) in said
        return
    assert bool(messages) == (case["file"] in SHORTENED)
    expected = {key: case[key] for key in ("steps", "losses", "rate_steps", "rates") if key in case}
    assert {key: getattr(log, key).tolist() for key in expected} == expected
