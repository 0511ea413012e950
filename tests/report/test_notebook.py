import sys
from xml.etree import ElementTree

import jax
import jax.numpy as jnp

import jaxsched as js

COSINE = js.WarmupCosine(peak_value=0.5, warmup_steps=10, total_steps=1000)


def parts(schedule):
    root = ElementTree.fromstring(schedule._repr_html_())
    lines = [path.get("d") for path in root.iterfind(".//{*}path")][1:]
    return root.findtext("code"), lines, [text.text for text in root.iterfind(".//{*}text")]


def test_a_schedule_shows_its_call_and_a_picture(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    call, lines, labels = parts(COSINE)
    assert (call, len(lines), labels) == (repr(COSINE), 1, ["0.5", "0", "1,000 steps"])


def test_a_fall_goes_from_the_top_left_to_the_bottom_right():
    _, (line,), _ = parts(js.Ramp(init_value=1, end_value=0, steps=2))
    assert line == "M70.0 8.0L230.0 53.0L390.0 98.0"  # in SVG, y grows downwards


def test_markup_in_the_call_stays_text_and_gaps_stay_gaps():
    schedule = js.Clip(lambda step: jnp.where(abs(step - 500) < 100, jnp.nan, 1))
    call, (line,), _ = parts(schedule)
    assert "<lambda>" in call
    assert (line.count("M"), line.count("nan")) == (2, 0)


def test_a_batch_shows_some_of_its_schedules():
    _, lines, labels = parts(js.grid(COSINE, peak_value=range(1, 1001)))
    assert (len(lines), labels[0], labels[2]) == (8, "1000", "8 of 1,000 schedules, 1,000 steps")


def test_placeholders_keep_the_plain_repr():
    assert jax.eval_shape(lambda: COSINE)._repr_html_() is None
