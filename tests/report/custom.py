"""Classes as users write them: fields and a formula, and nothing about their shape."""

import jax.numpy as jnp

import jaxsched as js


class Trapezoid(js.Schedule):
    warmup_steps: js.Count
    length: js.Count

    def formula(self, step):
        falling = (self.length - step) / (0.25 * self.length)
        return jnp.clip(jnp.minimum(step / self.warmup_steps, falling), 0, 1)


class HalvedEvery(js.Schedule):
    every: js.Count

    def formula(self, step):
        return 0.5 ** (step // self.every)


class SquareOf(js.Schedule):
    schedule: js.Schedule

    def formula(self, step):
        return self.schedule(step) ** 2
