import numpy as np
import pytest

import jaxsched as js
from tests.running.hashed import RUNS, WSD
from tests.running.test_study import random_runs


@pytest.mark.parametrize("seed", range(3))
def test_following_the_segments_gives_each_run_its_own_values(seed):
    runs, lengths, seen = random_runs(seed)
    plan = js.plan(runs, lengths)
    states, ended = [], {}
    for segment in plan:
        state = [] if segment.parent is None else states[segment.parent]
        assert len(state) == segment.start < segment.stop
        states.append(state + seen[segment.run][segment.start : segment.stop])
        ended |= dict.fromkeys(segment.ends, states[-1])
    assert ended == dict(enumerate(seen))
    assert plan.separate_updates == lengths.sum()
    assert sorted(np.concatenate(plan.split(3))) == list(range(len(lengths)))


def test_the_segments_of_a_grid():
    assert list(js.plan(RUNS)) == [
        (None, 0, 1, 1, ()),
        (0, 1, 9, 1, ()),
        (1, 9, 10, 0, (0,)),
        (1, 9, 20, 1, (1,)),
        (0, 1, 9, 3, ()),
        (4, 9, 10, 2, (2,)),
        (4, 9, 20, 3, (3,)),
    ]


def test_split_balances_the_cost_and_keeps_shared_starts_together():
    def split(runs, n):
        return [part.tolist() for part in js.plan(runs).split(n)]

    assert split(RUNS, 1) == [[0, 1, 2, 3]]
    assert split(RUNS, 2) == split(RUNS, 9) == [[0, 1], [2, 3]]
    lengths = {1: 10, 2: 60, 3: 20, 4: 30}
    runs = js.stack(WSD.replace(peak_value=peak, total_steps=x) for peak, x in lengths.items())
    assert split(runs, 2) == [[0, 2, 3], [1]]
    with pytest.raises(ValueError, match="n=0"):
        split(RUNS, 0)


@pytest.mark.parametrize(("common_steps", "parts"), [(10, [[0], [1]]), (11, [[0, 1]])])
def test_split_parts_runs_that_share_at_most_a_hundredth(common_steps, parts):
    table = js.Piecewise(init_value=1, boundaries=[common_steps], values=[1])
    plan = js.plan(js.grid(table, values=[[2], [3]]), steps=1000)
    assert [part.tolist() for part in plan.split(2)] == parts


def test_errors_name_plan():
    with pytest.raises(ValueError, match="plan: run 0 has no length"):
        js.plan(js.stack([js.Constant(1)]))


def test_the_picture_has_a_line_for_each_segment():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes = js.plot(js.plan(RUNS), ax=figure.subplots())
    lines = np.array(axes.collections[0].get_segments())
    assert (len(lines), np.diff(lines[:, :, 0]).sum()) == (7, 41)
    assert axes.lines[0].get_xdata().tolist() == [10, 20, 10, 20]
    assert axes.get_yticklabels()[1].get_text() == "run 1 (peak_value=1.0, total_steps=20)"
