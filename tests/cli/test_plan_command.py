import json

import jax
import pytest
from click.testing import CliRunner

import jaxsched as js
from jaxsched._cli.main import main


def run(line):
    platforms = jax.config.jax_platforms
    jax.devices()  # so that the command's choice of the CPU does not bind later tests
    result = CliRunner().invoke(main, ["plan", *line.split()], catch_exceptions=False)
    jax.config.update("jax_platforms", platforms)
    return result


def test_json_has_each_segments_schedule():
    axes = "peak_value=[1e-3,3e-3] decay_steps=[10%,4] curve=[cosine]"
    data = json.loads(run(f"WarmupStableDecay total_steps=20 {axes} --format json").stdout)
    wsd = js.WarmupStableDecay(peak_value=1, total_steps=20, decay_steps=1, curve="cosine")
    runs = js.grid(wsd, peak_value=[1e-3, 3e-3], decay_steps=["10%", 4])
    assert list(map(js.from_config, data["runs"])) == js.unstack(runs)
    assert (data["updates"], data["separate_updates"]) == (2 * (17 + 3 + 3), 80)
    last = data["segments"][-1]
    assert js.from_config(last.pop("schedule")) == js.take(runs, 3)
    assert last == {"parent": 3, "start": 17, "stop": 20, "run": 3, "ends": [3]}


def test_a_field_that_is_a_list_takes_a_list_of_lists():
    line = "Piecewise init_value=1 values=[0.5,0.1] boundaries=[[2,5],[2,7]] --total-steps 10"
    assert "15 updates, where separate runs take 20." in run(line).stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Constant value=[1,2]", "Give --total-steps"),
        ("Constant value=[]", "The axis value is empty"),
        ("Ramp " + " ".join(f"{x}=[{'1,' * 30}]" for x in "abc"), "27,000 runs"),
    ],
)
def test_mistakes(line, message):
    result = run(line)
    assert (result.exit_code, message in result.stderr) == (2, True)
