"""What a run has counted so far."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxsched._training.tokens import Tokens

ZERO = np.uint32(0)
NO_TOKENS = Tokens(ZERO, ZERO)
KEPT, OVERRIDDEN = np.uint32(1), np.uint32(2)


class Counters(NamedTuple):
    """Stored as one uint32 array, in this order. Checkpoints depend on it."""

    steps: Any = ZERO  # finished updates
    tokens: Tokens = NO_TOKENS  # of the finished updates
    pending: Tokens = NO_TOKENS  # given to `consume` for the next update
    warmup_tokens: Tokens = NO_TOKENS  # of the updates of the warmup
    total_tokens: Tokens = NO_TOKENS  # the budget; only helpers read it, and each update resets it
    clock: Any = ZERO  # likewise
    consumed: Any = ZERO  # 1 if `consume` was called for the next update
    miscounted: Any = ZERO  # 1 once an update had no count, or a traced one was negative or NaN
    resumed: Any = ZERO  # KEPT or OVERRIDDEN, from `resume` until the next update
    replaced: Any = ZERO  # a bit for each scheduled argument whose replacement is in force
    clock_changed: Any = ZERO  # 1 if a restored run went on with another kind of clock, unasked
    checksum: Any = ZERO  # of the key of the schedules, for restores that ignore keys

    def to_array(self) -> jax.Array:
        # `stack` would compile to a kernel for each word. These selects fuse into one.
        words = jax.tree.leaves(self)
        shape = (*np.shape(self.steps), len(words))
        places = jax.lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1)
        array = jnp.zeros(shape, jnp.uint32)
        for place, word in enumerate(words):
            array = jnp.where(places == place, word[..., None] if np.ndim(word) else word, array)
        return array

    @staticmethod
    def from_array(words: Any) -> "Counters":
        structure = jax.tree.structure(Counters())
        return jax.tree.unflatten(structure, [words[..., i] for i in range(words.shape[-1])])

    def after_update(self, in_warmup: Any) -> "Counters":
        tokens = self.tokens.plus(self.pending)
        warmup = (
            jnp.where(in_warmup, *words) for words in zip(tokens, self.warmup_tokens, strict=True)
        )
        return self._replace(
            steps=optax.safe_increment(self.steps),
            tokens=tokens,
            pending=NO_TOKENS,
            warmup_tokens=Tokens(*warmup),
            consumed=ZERO,
            miscounted=self.miscounted | (self.consumed ^ 1),
            resumed=ZERO,
        )
