"""Compile every class and the training step for an A100, with no GPU at hand. Nothing is run.

    pip install ".[gpu-compile]"
    python -m benchmarks.gpu_compile

It shows that XLA's GPU compiler accepts each program, how many kernels it makes, and how much
device memory it plans to use. It says nothing about speed or accuracy on a GPU.
"""

import argparse
import functools
import importlib.metadata
import json
import os
import re
from pathlib import Path

import jax
import numpy as np
import optax
from jax.experimental import topologies

import jaxsched as js
from benchmarks import mlp

MOST_FUSIONS = 5  # the target for an Adam update with `scheduled`

# An A100-SXM4-40GB, as the text form of XLA's GpuTargetConfigProto.
A100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA A100-SXM4-40GB"
gpu_device_info {
  cuda_compute_capability { major: 8 minor: 0 }
  core_count: 108  fpus_per_core: 64  clock_rate_ghz: 1.41
  device_memory_size: 42331013120  memory_bandwidth: 1555200000000  l2_cache_size: 41943040
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 166912
  shared_memory_per_core: 167936
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""


def imaginary_a100():
    """A sharding on a device that can be compiled for. Call it before JAX starts a backend."""
    ptxas = next(f for f in importlib.metadata.files("nvidia-cuda-nvcc") if f.stem == "ptxas")
    toolkit = Path(ptxas.locate()).parents[1]
    os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_cuda_data_dir={toolkit}"
    jax.config.update("jax_platforms", "cpu")
    topology = topologies.get_topology_desc("a100", "cuda", target_config=A100, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def compile_for(device, function, *arguments):
    """The fusions, all kernels (library calls and copies too) and peak bytes of one program."""
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=device),
        jax.eval_shape(lambda: arguments),
    )
    compiled = jax.jit(function).lower(*shapes).compile()
    text, memory = compiled.as_text(), compiled.memory_analysis()
    # What is inside a fusion is part of its kernel. Branches and loop bodies launch their own.
    fused = set(re.findall(r" fusion\(.*calls=(%[\w.-]+)", text))
    computations = re.findall(r"^(?:ENTRY )?(%[\w.-]+) .*?\{\n(.*?)^\}", text, re.M | re.S)
    launched = "".join(body for name, body in computations if name not in fused)
    return {
        "fusions": len(re.findall(r" fusion\(", launched)),
        "kernels": len(re.findall(r" (?:fusion|custom-call|copy)\(", launched)),
        "peak_bytes": memory.argument_size_in_bytes
        + memory.output_size_in_bytes
        + memory.temp_size_in_bytes,
    }


def schedule_programs():
    from tests.catalogue.cases import CASES  # building these starts a backend, so it comes late

    first_of_each_class = {type(case).__name__: case for case in reversed(CASES)}
    for name, schedule in sorted(first_of_each_class.items()):
        yield f"{name} at one step", None, lambda s, step: s(step), (schedule, np.int32(0))


def training_programs():
    cosine = js.WarmupCosine(peak_value=1e-3, warmup_steps=5, total_steps=100)
    by_tokens = js.DecayByTokens(total_tokens=1e9)
    optimizers = {
        "optax's schedule": (optax.adam(optax.warmup_cosine_decay_schedule(0, 1e-3, 5, 100)), None),
        "our schedule": (optax.adam(cosine), None),
        "scheduled": (js.scheduled(optax.adam, cosine), MOST_FUSIONS),
        "DecayByTokens": (js.scheduled(optax.adam, cosine, clock=by_tokens), MOST_FUSIONS),
    }
    weights = np.zeros((1024, 1024), np.float32)
    params, images, labels = mlp.make_data()
    for name, (optimizer, target) in optimizers.items():
        arguments = weights, optimizer.init(weights), weights
        yield (
            f"Adam update of one matrix, {name}",
            target,
            functools.partial(_update, optimizer),
            arguments,
        )
    for name, (optimizer, _) in optimizers.items():
        arguments = params, optimizer.init(params), images[0], labels[0]
        yield f"MLP step, {name}", None, functools.partial(mlp.step, optimizer), arguments


def _update(optimizer, weights, opt_state, gradient):
    updates, opt_state = optimizer.update(gradient, opt_state, weights)
    return optax.apply_updates(weights, updates), opt_state


SUITES = {"schedules": schedule_programs, "training": training_programs}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    suites = parser.parse_args().only

    device, results = imaginary_a100(), []
    print(f"Compiled for an A100 with JAX {jax.__version__}, and not run.\n")
    print("| Program | Fusions | Kernels | Peak bytes | Target |\n" + "| --- " * 5 + "|")
    for suite in suites:
        for name, target, function, arguments in SUITES[suite]():
            counts = compile_for(device, function, *arguments)
            missed = ": MISSED" if target and counts["fusions"] > target else ""
            cells = [name, *(f"{n:,}" for n in counts.values())]
            cells.append(f"at most {target} fusions{missed}" if target else "")
            print(f"| {' | '.join(cells)} |", flush=True)
            results.append({"program": name, **counts})
    print(f"\n{json.dumps({'jax': jax.__version__, 'run': False, 'results': results})}")


if __name__ == "__main__":
    main()
