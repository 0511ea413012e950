"""One of two processes that share a run, whose state is sharded across both."""

import sys

import jax
import numpy as np
import optax

import jaxsched as js

SCHEDULE = js.WarmupLinear(peak_value=1, total_steps=80)


def train(mesh, axis):
    def sharding_of(leaf):
        spec = [None] * leaf.ndim
        if spec:
            spec[axis] = "data"
        return jax.NamedSharding(mesh, jax.P(*spec))

    optimizer = js.scheduled(optax.sgd, SCHEDULE, clock="tokens")
    shardings = jax.tree.map(sharding_of, jax.eval_shape(optimizer.init, 0.0))
    state = jax.jit(lambda: optimizer.init(0.0), out_shardings=shardings)()
    step = jax.jit(
        lambda state: optimizer.update(1.0, state)[1],
        in_shardings=(shardings,),
        out_shardings=shardings,
    )
    state = step(js.consume(js.resume(step(js.consume(state, 20)), SCHEDULE), 20))
    assert (js.progress(state), js.learning_rate(state)) == ((2, 40), 0.75)
    assert js.in_force(state) == {"learning_rate": SCHEDULE}
    state = js.cool_down(state, tokens=10)
    state = step(js.consume(step(js.consume(state, 5)), 1))
    assert (js.remaining(state), np.asarray(js.learning_rate(state))) == (4, 0.25)
    if jax.process_index() == 0:
        assert "ScheduledState" in repr(state)  # printing must not wait for the other process


if __name__ == "__main__":
    port, index = sys.argv[1:]
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)
    kinds = jax.sharding.AxisType
    for kind, axis in ((kinds.Auto, 0), (kinds.Explicit, -1)):
        train(jax.make_mesh((2,), ("data",), (kind,)), axis)
