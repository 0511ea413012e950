import re

import pytest

from tests.test_programs import ROOT, run_python


@pytest.mark.program
def test_the_language_model_study_is_killed_resumes_grows_and_samples(tmp_path):
    output = run_python(
        ROOT / "docs/examples/study_language_model.py", "--steps", 100, cwd=tmp_path
    )
    planned = int(re.search(r"(\d+) updates, where separate runs take 600", output)[1])
    resumed = int(re.search(r"made the (\d+) updates", output)[1])
    assert "status -9" in output
    assert 0 < resumed <= planned - 100
    assert "400 steps with 240 more updates" in output
    losses = [float(loss) for loss in re.findall(r"^(\d\.\d{3}) ", output, re.M)]
    assert len(losses) == 5
    assert losses[-1] == min(losses) < 2.2
    assert len(output.partition("The winner writes:\n")[2]) > 200
