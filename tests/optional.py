"""flax for the tests. It can lag behind the newest JAX, so a test that uses it skips without it."""

import pytest


class ImportedOnUse:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest probes every object of a test module
            raise AttributeError(attribute)
        return getattr(pytest.importorskip(self._name), attribute)


nnx = ImportedOnUse("flax.nnx")
serialization = ImportedOnUse("flax.serialization")
train_state = ImportedOnUse("flax.training.train_state")
