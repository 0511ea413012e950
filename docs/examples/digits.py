"""Train a small network on handwritten digits under 24 schedules, in one compile."""

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxsched as js

STEPS, BATCH_SIZE = 300, 64


def predict(params, images):
    hidden = jax.nn.relu(images @ params["hidden"] + params["bias"])
    return hidden @ params["output"]


def loss(params, images, labels):
    return optax.softmax_cross_entropy_with_integer_labels(predict(params, images), labels).mean()


def train(schedule, data):
    """The held-out accuracy of one run."""
    images, test_images, labels, test_labels = data
    hidden_key, output_key, batch_key = jax.random.split(jax.random.key(0), 3)
    params = {
        "hidden": jax.random.normal(hidden_key, (64, 64)) / 8,
        "bias": jnp.zeros(64),
        "output": jax.random.normal(output_key, (64, 10)) / 8,
    }
    optimizer = optax.adamw(schedule)

    def step(carry, rows):
        params, opt_state = carry
        gradients = jax.grad(loss)(params, images[rows], labels[rows])
        updates, opt_state = optimizer.update(gradients, opt_state, params)
        return (optax.apply_updates(params, updates), opt_state), None

    batches = jax.random.randint(batch_key, (STEPS, BATCH_SIZE), 0, len(labels))
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), batches)
    return {"accuracy": (predict(params, test_images).argmax(-1) == test_labels).mean()}


def candidates():
    """Three shapes, each over peaks and warmups. Noam's height is set by its scale."""
    cosine = js.WarmupCosine(peak_value=1, total_steps=STEPS)
    stable = js.WarmupStableDecay(peak_value=1, total_steps=STEPS, decay_steps=STEPS // 5)
    peaked = js.grid(js.stack([cosine, stable]), peak_value=[1e-3, 1e-2, 1e-1, 1])
    noam = js.grid(js.Noam(d_model=64), scale=[0.03, 0.3, 3, 30])
    return js.grid(js.stack([peaked, noam]), warmup_steps=[10, 100])


def main():
    images, labels = load_digits(return_X_y=True)
    data = train_test_split(images / 16, labels, random_state=0)

    batch = candidates()
    rows = js.tabulate(batch, js.sweep(train, batch, data))

    print(f"{'accuracy':>8}  {'schedule':<17}  warmup  height")
    for row in sorted(rows, key=lambda row: -row["accuracy"]):
        height = "scale" if row["type"] == "Noam" else "peak_value"
        setting = f"{row['warmup_steps']:6}  {height}={row[height]:g}"
        print(f"{row['accuracy']:8.1%}  {row['type']:<17}  {setting}")


if __name__ == "__main__":
    main()
