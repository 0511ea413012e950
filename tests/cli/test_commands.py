import csv
import doctest
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner

import jaxsched as js
from jaxsched._cli.main import main

PAGE = (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")
FILES = re.findall(r"this `([\w.]+)`:\n\n```\w+\n(.*?)```", PAGE, re.S)
EXAMPLES = re.findall(r"^\$ jaxsched ([^\n]*)\n(.*?)(?=^\$ |^```)", PAGE, re.S | re.M)
PROGRAM = [sys.executable, "-m", "jaxsched"]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    """A folder with the files of the docs. What the command sets for its process is undone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("MPLBACKEND", "agg")
    for name, content in FILES:
        Path(name).write_text(content)
    platforms = jax.config.jax_platforms
    jax.devices()  # so that the command's choice of the CPU does not bind later tests
    yield
    jax.config.update("jax_platforms", platforms)
    plt.close("all")


def run(line, piped=None):
    first, _, rest = line.partition(" | jaxsched ")
    result = CliRunner().invoke(main, shlex.split(first), piped, catch_exceptions=False)
    return run(rest, result.stdout) if rest else result


@pytest.mark.parametrize(("line", "shown"), EXAMPLES, ids=[line for line, _ in EXAMPLES])
def test_the_commands_in_the_docs(line, shown):
    result = run(line)
    assert (result.stderr, result.exit_code) == ("", int(shown.startswith("Finding:")))
    assert doctest.OutputChecker().check_output(shown, result.stdout, doctest.ELLIPSIS), (
        result.stdout
    )


def test_help_and_version():
    for name in main.commands:
        assert name in run("--help").stdout
        assert f"$ jaxsched {name}" in PAGE
        assert run(f"{name} --help").stdout.startswith("Usage:")
    assert run("--version").stdout == f"jaxsched, version {js.__version__}\n"
    assert run("").stderr.startswith("Usage:")


def test_list_has_the_whole_catalogue():
    listed = set(re.findall(r"^(\w+)\(", run("list").stdout, re.M))
    assert listed == {
        name
        for name in js.__all__
        if name[0].isupper() and hasattr(getattr(js, name), "_signature")
    } - {"Schedule"}


def test_values_read_back_exactly():
    header, *rows = csv.reader(run("values schedule.yaml --every 7").stdout.splitlines())
    steps, values = np.array(rows).T
    assert (header, steps.astype(int).tolist()) == (["step", "value"], list(range(0, 90_000, 7)))
    expected = js.load("schedule.yaml")(steps.astype(int))
    np.testing.assert_array_equal(values.astype(np.float32), expected)


def test_nested_settings_are_read_as_decimals():
    line = "values Phases 'phases=[{steps: 010, end_value: 1e1}]' --total-steps 11 --every 10"
    assert run(line).stdout == "step,value\n0,0.0\n10,10.0\n"


def test_settings_reach_nested_fields_under_a_key():
    schedule = js.ByEpoch(js.Ramp(init_value=0, end_value=1, steps=2), steps_per_epoch=2)
    Path("run.json").write_text(json.dumps({"optimizer": {"rate": js.to_config(schedule)}}))
    line = "values run.json --key optimizer.rate end_value=4 schedule.steps=4"
    assert run(f"{line} --total-steps 5 --every 4").stdout == "step,value\n0,0.0\n4,2.0\n"
    line = "show Shift 'schedule={type: constant, value: 1}' steps=1 value=2"
    assert run(line).stdout.startswith("Shift(Constant(2), steps=1)")


def test_settings_come_before_references():
    Path("run.yaml").write_text("""
trainer: {steps: '???'}
rate:
  type: Join
  boundaries: ['${trainer.steps}']
  schedules:
  - {type: Constant, value: '${rate.schedules.1.init_value}'}
  - &ramp {type: Ramp, init_value: 1, end_value: 0, steps: 2}
twice: {type: Arithmetic, operation: add, left: *ramp, right: *ramp}
""")
    shown = run("show run.yaml --key rate trainer.steps=7 init_value=3").stdout
    assert shown.startswith(
        "Join([Constant(3), Ramp(init_value=3, end_value=0, steps=2)], boundaries=[7])"
    )
    assert run("values run.yaml --key twice left.init_value=3 --total-steps 1").stdout.endswith(
        "0,4.0\n"
    )


@pytest.mark.parametrize("source", ["lr=0.5/a.json", "~/lr=0.5/a.json"])
def test_a_file_may_have_an_equals_sign_in_its_path(source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("lr=0.5").mkdir()
    js.save(js.Constant(0.5), source)
    assert run(f"values {source} --total-steps 1").stdout == "step,value\n0,0.5\n"


def test_an_interrupted_check_does_not_pass(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(js, "check", interrupt)
    assert run("check schedule.yaml").exit_code == 130


def test_plot_takes_classes_with_settings():
    line = "plot schedule.yaml Constant value=1e-4 Constant value=2e-4 -o all.svg"
    with plt.rc_context({"svg.fonttype": "none"}):
        assert run(line).exit_code == 0
    assert ">Constant value=2e-4<" in Path("all.svg").read_text(encoding="utf-8")


def test_plot_tells_files_of_one_name_apart():
    Path("$b$").mkdir()
    js.save(js.Constant(1e-4), "$b$/schedule.yaml")
    with plt.rc_context({"svg.fonttype": "none"}):
        assert run("plot schedule.yaml '$b$/schedule.yaml' -o both.svg").exit_code == 0
    assert ">$b$/schedule.yaml<" in Path("both.svg").read_text(encoding="utf-8")


def test_convert_reads_several_files():
    Path("length.yaml").write_text("max_steps: 1000")
    printed = run("convert transformers training_args.json length.yaml").stdout
    assert printed == run("convert transformers training_args.json max_steps=1000").stdout


def test_convert_prints_a_config():
    printed = run("convert transformers training_args.json max_steps=1e3").stdout
    expected = js.convert("transformers", "training_args.json", max_steps=1000)
    assert js.from_config(json.loads(printed)) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("shwo", "No such command"),
        ("show", "Missing argument"),
        ("show missing.yaml", "missing.yaml: No such file"),
        ("show broken.yaml", "broken.yaml"),
        ("show WarmupCosin", "Did you mean 'WarmupCosine'"),
        ("show peak_value=0.1", "put a file or a class name before it"),
        ("show Constant 0.1", "key=value"),
        ("show Constant value=fast", "not a number"),
        ("show Constant value=1 value=2", "set twice"),
        ("show Constant type=Ramp", "not a field"),
        ("show Phases 'phases=[{steps: 1, steps: 2}]'", "set twice"),
        ("show Phases 'phases=[{steps'", "not a list or a mapping"),
        ("show schedule.yaml warmup=5", "Did you mean 'warmup_steps'"),
        ("check schedule.yaml --total-steps 0.5", "not a whole number"),
        ("values schedule.yaml --every nan", "not a whole number"),
        ("plot schedule.yaml", "Missing option"),
        ("plot schedule.yaml -o picture", "no extension"),
        ("plot schedule.yaml -o picture.doc", "not supported"),
        ("plot schedule.yaml -o nowhere/picture.png", "nowhere does not exist"),
        ("convert transformer training_args.json", "Did you mean 'transformers'"),
        ("convert transformers training_args.json", "max_steps"),
    ],
)
def test_a_mistake_is_one_line(line, words):
    Path("broken.yaml").write_text("type: [\n  a: : b")
    result = run(line)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr


def test_plot_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    result = run("plot schedule.yaml -o picture.png")
    assert result.exit_code == 2
    assert result.stderr.endswith("pip install matplotlib\n")


def test_a_closed_pipe_is_quiet():
    command = [*PROGRAM, "values", "schedule.yaml", "--total-steps", "1e13"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"step,value\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_it_stays_on_the_cpu_and_fits_an_ascii_terminal():
    environment = os.environ | {"JAX_PLATFORMS": "cuda", "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*PROGRAM, "show", "schedule.yaml"], capture_output=True, env=environment)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"***" in done.stdout


@pytest.mark.parametrize("form", ["json", "yaml"])
@pytest.mark.parametrize(
    "line", ["show {}", "check {} total_steps=900", "values {}", "plan {} peak_value=[1,2]"]
)
def test_a_pipe_gives_what_a_file_gives(line, form):
    convert = f"convert transformers training_args.json max_steps=1000 --format {form}"
    Path(f"saved.{form}").write_text(run(convert).stdout)
    piped = run(f"{convert} | jaxsched {line.format('-')}")
    assert (piped.exit_code, piped.stdout) == (0, run(line.format(f"saved.{form}")).stdout)


def test_plot_and_load_read_a_pipe():
    config = "rates: {main: {type: Constant, value: 1e-3}}"
    assert run("plot - --key rates.main -o piped.svg", config).exit_code == 0
    assert Path("piped.svg").exists()
    with CliRunner().isolation(config):
        assert js.load("-", key="rates.main") == js.Constant(1e-3)


@pytest.mark.parametrize(
    ("piped", "cause"), [("", "empty"), ("{", "not valid"), ("Constant(1)", "is a mapping")]
)
def test_a_pipe_without_a_config_is_a_mistake(piped, cause):
    result = run("check -", piped)
    assert result.exit_code == 2
    assert re.match(f"Error: standard input: .*{cause}", result.stderr)
