import io
import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxsched as js

COSINE = js.WarmupCosine(peak_value=1, warmup_steps=10, total_steps=1000)
GRID = js.grid(COSINE, warmup_steps=[0, 10], peak_value=[1, 0.01, 0.1])


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_line_holds_the_schedules_values():
    _, given = plt.subplots()
    assert js.plot(COSINE, ax=given, log=True) is given
    steps, values = given.lines[0].get_data()
    assert (steps[0], steps[-1], given.get_yscale()) == (0, 1000, "log")
    np.testing.assert_array_equal(values, COSINE(steps))


def test_a_log_axis_leaves_out_the_last_steps_of_a_decay_to_zero():
    bottom, top = js.plot(COSINE.replace(total_steps=1e6), log=True).get_ylim()
    at_99_percent = (1 + np.cos(0.99 * np.pi)) / 2
    assert at_99_percent / 10 < bottom < at_99_percent
    assert 1 < top < 2


def test_a_long_run_keeps_its_warmup_and_its_jumps():
    spike = js.Piecewise(init_value=1, boundaries=[123_456_789, 123_456_790], values=[3, 1])
    steps, values = js.plot(COSINE.replace(total_steps=1e9) * spike).lines[0].get_data()
    assert {0, 10, 123_456_788, 123_456_789, 123_456_790} <= set(steps)
    assert values.max() > 2.5
    assert len(steps) < 5000


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        ((COSINE, js.Constant(1)), ["WarmupCosine", "Constant"]),
        (([COSINE, COSINE.replace(end_value=0.5)],), ["end_value=0", "end_value=0.5"]),
        (({"only": COSINE},), ["only"]),
        (({"a": js.grid(COSINE, peak_value=[1, 2])},), ["a: peak_value=1", "a: peak_value=2"]),
        ((js.stack([COSINE, js.Constant(1)]),), ["WarmupCosine", "Constant"]),
        ((js.stack([COSINE, COSINE]),), ["run 0", "run 1"]),
    ],
)
def test_labels(given, labels):
    assert legend(js.plot(*given)) == labels


def test_names_stay_text():
    names = [r"$\broken{$", "_hidden", "a < b & c"]
    picture = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        js.plot(dict.fromkeys(names, COSINE)).figure.savefig(picture, format="svg")
    for text in (r">$\broken{$<", ">_hidden<", ">a &lt; b &amp; c<"):
        assert text in picture.getvalue()


def test_a_large_batch_has_every_line_and_a_short_legend():
    ax = js.plot(js.grid(COSINE, peak_value=range(1, 21)))
    assert len({tuple(line.get_color()) for line in ax.lines}) == 20
    assert (len(legend(ax)), ax.get_legend().get_title().get_text()) == (16, "16 of 20 lines")


def test_scores_go_against_the_field_with_the_most_values():
    ax = js.plot(GRID, results=np.array([1, 2, 3, 4, 5, np.nan]))
    assert (ax.get_xlabel(), ax.get_xscale()) == ("peak_value", "log")
    assert legend(ax) == ["warmup_steps=0", "warmup_steps=10", "not finite"]
    assert ax.lines[0].get_xydata().tolist() == [[0.01, 2], [0.1, 3], [1, 1]]
    assert ax.lines[2].get_xdata().tolist() == [0.1]


def test_scores_of_classes_and_seeds():
    runs = js.stack([COSINE, js.Constant(1)] * 2), jax.random.split(jax.random.key(0), 4)
    ax = js.plot(runs, results=[1, 2, 3, 4])
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["WarmupCosine", "Constant"]
    assert ax.lines[0].get_xydata().tolist() == [[0, 1], [1, 2], [0, 3], [1, 4]]


def test_a_dict_of_results_has_axes_for_each():
    curves = np.arange(30.0).reshape(6, 5)
    last, whole = js.plot(GRID, results={"last": curves[:, -1], "loss": curves})
    assert (last.get_ylabel(), whole.get_ylabel()) == ("last", "loss")
    np.testing.assert_array_equal([line.get_ydata() for line in whole.lines], curves)
    assert legend(whole)[1] == "peak_value=0.01, warmup_steps=0"


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        ((), {}, "nothing to draw"),
        ((js.Constant(0),), {"log": True}, "no value is above 0"),
        ((COSINE,), {"ax": "left"}, "one matplotlib Axes"),
        ((GRID,), {"results": np.zeros(5)}, "has 6 runs"),
        ((GRID,), {"results": {"w": np.zeros((6, 2, 2))}}, "w has the shape"),
        ((GRID,), {"results": "loss"}, "not an array of numbers"),
        ((GRID,), {"results": {}}, "is empty"),
        ((GRID, GRID), {"results": np.zeros(6)}, "give the batch"),
    ],
)
def test_mistakes_leave_no_figure(given, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        js.plot(*given, **options)
    assert plt.get_fignums() == []


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        js.plot(COSINE)


def test_a_studys_curve_is_drawn_across_a_point_that_it_lacks():
    curves = np.array([[3, np.nan, 1]])
    result = js.StudyResult(curves[:, -1], np.array([10, 15, 20]), curves, updates=0)
    (line,) = js.plot(js.take(GRID, [0]), results=result).lines
    assert line.get_xydata().tolist() == [[10, 3], [20, 1]]
