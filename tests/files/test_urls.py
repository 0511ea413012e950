"""Every reader and writer takes a URL. `memory://` stands in for a bucket."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from upath import UPath

import jaxsched as js
from jaxsched._cli.main import main
from tests.logs.test_events import write

COSINE = js.WarmupCosine(peak_value=1e-3, warmup_steps="5%", total_steps=1000)


@pytest.fixture(params=["memory", "file"])
def url(request, tmp_path):
    return f"{request.param}://{tmp_path.as_posix()}"


def test_a_schedule_is_saved_and_loaded(url):
    js.save(COSINE, f"{url}/lr=3.yaml")
    assert js.load(f"{url}/lr=3.yaml") == js.load(UPath(url) / "lr=3.yaml") == COSINE
    assert "cosine" in CliRunner().invoke(main, ["show", f"{url}/lr=3.yaml"]).output


def test_a_law_is_saved_and_loaded(url):
    law = js.forecast.load(Path(__file__).parents[1] / "data" / "laws" / "1.json")
    law.save(f"{url}/law.json")
    assert js.forecast.load(f"{url}/law.json").predict(COSINE, 999) == law.predict(COSINE, 999)


def test_a_config_is_converted_with_its_base(url):
    (UPath(url) / "parent.yml").write_text("learning_rate: 0.5\nsteps: 100")
    (UPath(url) / "child.yml").write_text("base_config: parent.yml")
    expected = js.convert("maxtext", {"learning_rate": 0.5, "steps": 100})
    assert js.convert("maxtext", f"{url}/child.yml") == expected


def test_logs_are_read(url, tmp_path):
    rows = [json.dumps({"step": step, "loss": 3 - step}) for step in range(3)]
    (UPath(url) / "log.jsonl").write_text("\n".join(rows))
    assert js.read_log(f"{url}/log.jsonl").losses.tolist() == [3, 2, 1]

    write(tmp_path / "written", range(3), loss=lambda step: 3 - step)
    (UPath(url) / "events").mkdir()
    for file in (tmp_path / "written").iterdir():
        (UPath(url) / "events" / file.name).write_bytes(file.read_bytes())
    assert js.read_log(f"{url}/events").losses.tolist() == [3, 2, 1]


def test_a_missing_file_is_named(url):
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        js.load(f"{url}/absent.json")


def test_a_url_that_went_through_pathlib_is_not_taken_for_a_local_folder():
    with pytest.raises(ValueError, match="lost a slash"):
        js.save(COSINE, Path("memory://bucket/schedule.json"))
