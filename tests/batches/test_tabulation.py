import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js

VALUES = js.grid(js.Constant(0), value=range(5))


def test_tabulate_gives_numbers_as_they_were_typed():
    axis = np.float32([0.1, 3e-4, 2**-12])
    batch = js.grid(
        {"rate": js.Constant(0), "decay": 0.0}, value=axis, decay=jnp.array([0.1, 0.95])
    )
    rows = js.tabulate(batch, np.zeros(6))
    assert [row["value"] for row in rows[::2]] == [0.1, 3e-4, 2**-12]
    assert [row["decay"] for row in rows[:2]] == [0.1, 0.95]


def test_tabulate_names_its_columns():
    inner = js.Constant(1)
    batch = js.grid(js.Join([inner, inner], boundaries=[1]), schedules__1__value=[1, 2])
    assert js.tabulate(batch, np.array([7, 8]))[1] == {"schedules.1.value": 2, "result": 8}
    batch = js.grid(batch, schedules__0__value=[3, 4])
    row = js.tabulate(batch, {"test": {"loss": np.arange(4)}})[1]
    assert row == {"schedules.0.value": 4, "schedules.1.value": 1, "test.loss": 1}
    with pytest.raises(ValueError, match="two columns are named 'value'"):
        js.tabulate(VALUES, {"value": np.arange(5)})
    with pytest.raises(ValueError, match="5 runs, but the results have 4"):
        js.tabulate(VALUES, np.arange(4))
