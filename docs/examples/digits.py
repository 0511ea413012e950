"""Train a small network on handwritten digits under a grid of schedules, in one compile."""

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
    return (predict(params, test_images).argmax(-1) == test_labels).mean()


def main():
    images, labels = load_digits(return_X_y=True)
    data = train_test_split(images / 16, labels, random_state=0)

    cosine = js.WarmupCosine(peak_value=1e-3, total_steps=STEPS)
    batch = js.grid(cosine, peak_value=[1e-3, 1e-2, 1e-1, 1], warmup_steps=[0, 30, 100])
    accuracies = jax.jit(jax.vmap(train, in_axes=(0, None)))(batch, data).tolist()

    print("accuracy  schedule")
    for accuracy, schedule in sorted(
        zip(accuracies, js.unstack(batch), strict=True), key=lambda run: -run[0]
    ):
        print(f"{accuracy:8.1%}  {schedule}")


if __name__ == "__main__":
    main()
