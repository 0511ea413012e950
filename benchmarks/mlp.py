"""The model of the training benchmarks: an MLP 64-64-10 on random data, in batches of 64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxsched as js


def make_data():
    """The first parameters, the images and the labels: arguments, so that no one compiles them."""
    image_key, label_key = jax.random.split(jax.random.key(0))
    images = jax.random.normal(image_key, (16, 64, 64))
    return _make_params(), images, (images @ jax.random.normal(label_key, (64, 10))).argmax(-1)


def _make_params():
    hidden_key, output_key = jax.random.split(jax.random.key(1))
    hidden, output = (
        jax.random.normal(hidden_key, (64, 64)),
        jax.random.normal(output_key, (64, 10)),
    )
    return [(hidden / 8, jnp.zeros(64)), (output / 8, jnp.zeros(10))]


def loss(params, images, labels):
    (hidden, hidden_bias), (output, output_bias) = params
    logits = jnp.tanh(images @ hidden + hidden_bias) @ output + output_bias
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def step(optimizer, params, opt_state, images, labels):
    updates, opt_state = optimizer.update(jax.grad(loss)(params, images, labels), opt_state, params)
    return optax.apply_updates(params, updates), opt_state


def train(optimizer, data, steps):
    """The loss after `steps` updates."""
    params, images, labels = data

    def advance(carry, index):
        return step(optimizer, *carry, images[index], labels[index]), None

    start = params, optimizer.init(params)
    (params, _), _ = jax.lax.scan(advance, start, jnp.arange(steps) % len(images))
    return loss(params, images[0], labels[0])


def study(runs, data, **options):
    """The same trainings for a batch of schedules, each with adamw and for its own length."""
    return js.study(_start, _advance, _score, runs, data, progress_bar=False, **options).final


def stream(data, length):
    """The same data batches as a list on the host."""
    _, images, labels = jax.device_get(data)
    return [(images[index % len(images)], labels[index % len(images)]) for index in range(length)]


def streamed_study(runs, data, batches, **options):
    functions = _start, _advance_on_batch, _score
    return js.study(*functions, runs, data, batches=batches, progress_bar=False, **options)


def one_by_one(runs, data, batches):
    """The best Python loop: a jitted, donating step, with the rates computed beforehand."""
    losses = []
    for schedule in js.unstack(runs):
        state = jax.tree.map(jnp.copy, _start(0.0, data))
        rates = np.asarray(schedule(np.arange(len(batches))))
        for index in range(schedule.total_steps):
            state = _donating_step(state, rates[index], batches[index])
        losses.append(_jitted_score(state, data))
    return np.array(losses)


@functools.partial(jax.jit, donate_argnums=0)
def _donating_step(state, rate, batch):
    return step(optax.adamw(rate), *state, *batch)


def _advance_on_batch(state, rate, index, batch, data):
    return step(optax.adamw(rate), *state, *batch)


def _start(rate, data):
    return data[0], optax.adamw(rate).init(data[0])


def _advance(state, rate, index, data):
    _, images, labels = data
    return step(optax.adamw(rate), *state, images[index % len(images)], labels[index % len(images)])


def _score(state, data):
    return loss(state[0], data[1][0], data[2][0])


_jitted_score = jax.jit(_score)
