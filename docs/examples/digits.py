"""Train a small network on handwritten digits under 24 schedules, and rank them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxsched as js

BATCH_SIZE = 64


def predict(params, images):
    hidden = jax.nn.relu(images @ params["hidden"] + params["bias"])
    return hidden @ params["output"]


def loss(params, images, labels):
    return optax.softmax_cross_entropy_with_integer_labels(predict(params, images), labels).mean()


def init(rate, data):
    hidden_key, output_key = jax.random.split(jax.random.key(0))
    params = {
        "hidden": jax.random.normal(hidden_key, (64, 64)) / 8,
        "bias": jnp.zeros(64),
        "output": jax.random.normal(output_key, (64, 10)) / 8,
    }
    return params, optax.adamw(rate).init(params)


def step(state, rate, index, data):
    (params, opt_state), (images, _, labels, _) = state, data
    rows = jax.random.randint(jax.random.key(index), BATCH_SIZE, 0, len(labels))
    gradients = jax.grad(loss)(params, images[rows], labels[rows])
    updates, opt_state = optax.adamw(rate).update(gradients, opt_state, params)
    return optax.apply_updates(params, updates), opt_state


def measure(state, data):
    (params, _), (_, test_images, _, test_labels) = state, data
    return {"accuracy": (predict(params, test_images).argmax(-1) == test_labels).mean()}


def main():
    images, labels = load_digits(return_X_y=True)
    data = train_test_split(images / 16, labels, random_state=0)

    common = {"peak_value": 1, "warmup_steps": 10, "total_steps": 100}
    cosine = js.WarmupCosine(**common, end_value="10%")
    stable = js.WarmupStableDecay(**common, decay_steps="20%")
    runs = js.grid(
        js.stack([cosine, stable]), peak_value=[1e-3, 1e-2, 1e-1, 1], total_steps=[100, 200, 400]
    )
    result = js.study(init, step, measure, runs, data)

    print(
        f"Made {result.updates} updates, where runs made one by one take {runs.total_steps.sum()}."
    )
    print("accuracy  schedule           steps  peak")
    rows = js.tabulate(runs, result)
    for run in np.argsort(-result.final["accuracy"], kind="stable"):  # NumPy sorts NaN last
        print("{accuracy:8.1%}  {type:<17}  {total_steps:5}  {peak_value:g}".format(**rows[run]))


if __name__ == "__main__":
    main()
