"""What each class says about its stages is true of its values."""

import numpy as np
import pytest

from jaxsched._core.stages import HOLD
from jaxsched._report.survey import values_at, whole_stages
from tests.catalogue.cases import CASES


@pytest.mark.parametrize("schedule", CASES, ids=lambda case: type(case).__name__)
def test_stages_match_the_values(schedule):
    stages = whole_stages(schedule)
    starts = [stage.start for stage in stages]
    assert starts == sorted({0, *starts})
    for stage, stop in zip(stages, [*starts[1:], starts[-1] + 500], strict=True):
        values = values_at(schedule, np.arange(stage.start, stop))
        changes = np.diff(values)
        if stage.curve == HOLD:
            assert not changes.any()
        elif stage.curve in ("linear", "cosine", "geometric", "exponential", "inverse sqrt"):
            assert np.all(changes >= 0) or np.all(changes <= 0)
        unclamped = values[(values > values.min()) & (values < values.max())]
        if stage.curve == "linear":
            np.testing.assert_allclose(np.diff(unclamped, 2), 0, atol=1e-6 * np.abs(values).max())
