"""Random histories of a run, against a model of the documented rules that shares no code."""

import collections
import functools
import random

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
import pytest

import jaxsched as js
from tests.catalogue import reference
from tests.training import job
from tests.training.runs import averaged, placed

pytestmark = pytest.mark.filterwarnings(
    "ignore:(resume|reschedule|cool_down|set_progress|A reschedule):UserWarning"
)

CONFIGS = [
    js.WarmupLinear(peak_value=1, total_steps=200, warmup_steps=3),
    js.WarmupLinear(peak_value=0.3, total_steps=131_070),
    js.WarmupCosine(peak_value=0.7, total_steps=150, end_value=0.1),
]
Cooling = collections.namedtuple("Cooling", ["start", "begin", "call"])


class Model:
    def __init__(self, clock):
        self.clock, self.steps, self.tokens, self.pending = clock, 0, 0, 0
        self.override(CONFIGS[0])

    def override(self, schedule):
        self.configured, self.replacement, self.cooldown = schedule, None, None
        self.last_given = None

    def reschedule(self, schedule):
        is_repeated = self.cooldown and schedule == self.last_given == self.uncooled
        if schedule != self.replacement and not is_repeated:
            self.replacement, self.cooldown = schedule, None
        self.last_given = schedule

    def keep_the_checkpoint(self, schedule):
        self.configured, self.replacement = schedule, self.uncooled

    @property
    def uncooled(self):
        return self.configured if self.replacement is None else self.replacement

    @property
    def now(self):
        return self.steps if self.clock == "steps" else self.tokens

    @property
    def is_cooling(self):
        return self.cooldown is not None and self.now >= self.cooldown.start

    def rate(self):
        if not self.is_cooling:
            return reference.value(js.to_config(self.uncooled), self.now)
        start, begin, (length, share, curve) = self.cooldown
        return reference.along(curve, begin, share * begin, self.now - start, length)

    def remaining(self):
        cooldown = self.cooldown
        end = cooldown.start + cooldown.call[0] if cooldown else self.uncooled.total_steps
        return max(end - self.now, 0)

    def cool_down(self, *call):
        if not (self.is_cooling and call == self.cooldown.call):
            self.cooldown = Cooling(self.now, self.rate(), call)

    def update(self, configured):
        if configured != self.configured:
            # A replacement goes on beneath a cooldown, unless the configured class has changed.
            if self.cooldown is None or type(configured) is not type(self.configured):
                self.replacement = None
            self.configured = configured
        rate = self.rate()
        self.steps, self.tokens, self.pending = self.steps + 1, self.tokens + self.pending, 0
        return rate


@functools.cache
def optimizer_and_step(config, clock):
    optimizer = js.scheduled(optax.sgd, config, clock=clock)
    return optimizer, jax.jit(lambda state: optimizer.update(1.0, state))


def saved_and_restored(state, target, form, path):
    if form != "no ocdbt":
        job.save(state, path := path.with_suffix(f".{form}"))
        return job.restore(job.template(target, path), path)
    with ocp.Checkpointer(ocp.StandardCheckpointHandler(use_ocdbt=False)) as checkpointer:
        checkpointer.save(path, state)
        return checkpointer.restore(path, js.template(target, checkpointer.metadata(path)))


ACTIONS = ["reschedule", "cool", "cool", "repeat", "move", "restart", "restart", "cast", "average"]


@pytest.mark.parametrize(
    ("seed", "clock", "placement"),
    [
        (0, "steps", "default"),
        (4, "tokens", "explicit rows"),
        pytest.param(1, "steps", "explicit columns", marks=pytest.mark.slow),
        pytest.param(2, "steps", "auto rows", marks=pytest.mark.slow),
        pytest.param(3, "tokens", "default", marks=pytest.mark.slow),
        pytest.param(5, "tokens", "host memory", marks=pytest.mark.slow),
    ],
)
def test_a_random_history(seed, clock, placement, tmp_path):
    rng, model, config = random.Random(seed), Model(clock), CONFIGS[0]
    state = placed(optimizer_and_step(config, clock)[0].init(0.0), placement)
    call, new = (5, 0.5, "linear"), CONFIGS[1]
    for turn in range(40):
        action = rng.choice(ACTIONS)
        if action == "repeat":  # the last call of either kind, as a requeued job makes it again
            action = rng.choice(["reschedule", "cool", "cool"])
        elif action == "reschedule":
            new = rng.choice(CONFIGS).replace(peak_value=rng.random())
        elif action == "cool":
            curve = rng.choice(["linear", "cosine", "one_minus_sqrt"])
            call = rng.randint(1, 30), rng.choice([0.1, 0.5]), curve

        if action == "reschedule":
            state = js.reschedule(state, new)
            model.reschedule(new)
        elif action == "cool":
            length, share, curve = call
            state = js.cool_down(state, **{clock: length}, end_value=js.Share(share), curve=curve)
            model.cool_down(*call)
        elif action == "move":
            model.steps, model.tokens = rng.randint(0, 99), rng.randint(0, 99)
            state = js.set_progress(state, steps=model.steps, tokens=model.tokens)
        elif action == "cast":
            state = jax.tree.map(
                lambda x: x.astype(jnp.bfloat16).astype(x.dtype) if x.dtype.kind == "f" else x,
                jax.device_get(state),
            )
            state = placed(state, placement)
        elif action == "average":
            other = js.set_progress(state, steps=model.steps + 2, tokens=model.tokens)
            with pytest.raises(ValueError, match="damaged"):
                js.progress(averaged(state, other))
            state = placed(averaged(state, state), placement)
        elif action == "restart":
            config = rng.choice([config, *CONFIGS])
            target = placed(optimizer_and_step(config, clock)[0].init(0.0), placement)
            form = rng.choice([*job.FORMATS, "no ocdbt"])
            state = placed(saved_and_restored(state, target, form, tmp_path / str(turn)), placement)
            policy = rng.choice([None, None, "checkpoint", "override", "match"])
            if policy == "match" and config != model.configured:
                with pytest.raises(ValueError, match="differs"):
                    js.resume(state, config)
            elif policy:
                state = js.resume(state, config, policy=policy)
            if policy == "override":
                model.override(config)
            elif policy == "checkpoint":
                model.keep_the_checkpoint(config)

        # After a restart, at least one update, so that the next action finds the run settled.
        for _ in range(rng.randint(action == "restart", 2)):
            model.pending += (count := rng.randint(0, 4))
            update, state = optimizer_and_step(config, clock)[1](js.consume(state, count))
            assert -update == pytest.approx(model.update(config), rel=1e-5, abs=1e-9), turn
            state = placed(state, placement)
        assert js.progress(state) == (model.steps, model.tokens)
        assert js.remaining(state) == model.remaining(), turn
