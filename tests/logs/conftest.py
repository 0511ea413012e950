import pytest

import jaxsched as js


@pytest.fixture
def read(tmp_path):
    def read(content, name="run.csv", **names):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return js.read_log(tmp_path / name, **names)

    return read


def lists(log):
    return tuple(array.tolist() for array in (log.steps, log.losses, log.rate_steps, log.rates))
