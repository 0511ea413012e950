import pickle

import pytest

from jaxsched.forecast import _fitting

_SOLUTIONS = {}


@pytest.fixture(autouse=True)
def _solve_each_problem_once(monkeypatch):
    """Many tests spoil the usual runs in a way that `fit` undoes, and so pose the same problem."""
    solve = _fitting.solve

    def remembered(points, units, prior):
        arrays = [x.tobytes() for name, x in vars(points).items() if name != "curves"]
        problem = pickle.dumps((arrays, units, prior))
        if problem not in _SOLUTIONS:
            _SOLUTIONS[problem] = solve(points, units, prior)
        return _SOLUTIONS[problem]

    monkeypatch.setattr(_fitting, "solve", remembered)
