"""`jaxsched check --log` and `--accept`."""

from pathlib import Path

from tests.cli.test_commands import _folder, run  # noqa: F401 (the fixture is used by name)


def test_a_mismatch_fails_unless_accepted():
    Path("run.csv").write_text("tick,lr/head,lr/body\n1000,1.5e-3,1.5e-4\n2000,3e-3,3e-4\n")
    line = "check schedule.yaml --log run.csv --step tick"
    assert run(f"{line} --rate lr/body").exit_code == 0
    assert run(f"{line} --rate lr/head --accept log").exit_code == 0
    found = run(f"{line} --rate lr/head")
    assert (found.exit_code, "scaled by 10:" in found.stdout) == (1, True)
    unclear = run(line)
    assert (unclear.exit_code, "'lr/head', 'lr/body'" in unclear.stderr) == (2, True)


def test_bad_options():
    for options, words in (
        ("--rate lr", "give it with --log"),
        ("--log absent.csv", "absent.csv: No such file"),
        ("--accept early", "Did you mean 'over-early'"),
    ):
        result = run(f"check schedule.yaml {options}")
        assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def test_one_run_of_a_log_by_calls():
    Path("runs.csv").write_text("run,_step,lr\na=1,30,0.1\na=1,60,0.2\nb,30,9\n")
    line = "check Ramp init_value=0 end_value=1 steps=100 --log runs.csv"
    result = run(f"{line} --where run=a=1 --updates-per-step 1/3")
    assert (result.exit_code, "up to step 20." in result.output) == (0, True)
    for mistake in ("--where run", "--where run=a --where run=b", "--updates-per-step 1/0"):
        assert "Invalid value" in run(f"{line} {mistake}").output
