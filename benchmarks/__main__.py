"""Run the benchmarks on whichever backend JAX has: `python -m benchmarks`."""

import argparse
import dataclasses
import importlib
import importlib.metadata
import json
import os
import platform
import re
from pathlib import Path

import jax
from tqdm import tqdm

SUITES = [
    "schedules",
    "catalogue",
    "training",
    "sweeps",
    "studies",
    "streams",
    "saved_states",
    "scaling",
    "logs",
]


def machine():
    cpu_info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    packages = ("jax", "jaxlib", "optax", "numpy")
    return {
        "backend": jax.default_backend(),
        "devices": [device.device_kind for device in jax.devices()],
        "processor": models[0] if models else platform.processor(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in packages},
    }


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def table_line(row):
    target = f"at most {row.at_most:g}x" if row.at_most else ""
    target = f"at least {row.at_least:.3g}x" if row.at_least else target
    cost = {"s": "the time", "B": "the memory", "updates": "the updates"}[row.unit]
    ratio = f"{row.ratio:.2f}x {cost if row.at_most else 'as fast'}"
    text = {"s": duration, "B": lambda x: tqdm.format_sizeof(x, "B"), "updates": "{:,.0f}".format}
    times = map(text[row.unit], (row.ours, row.theirs))
    cells = [row.work, row.peer, *times, ratio, target + ("" if row.met else ": MISSED")]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--json", type=Path, help="also write the JSON to this file")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    arguments = parser.parse_args()

    jax.config.update("jax_enable_compilation_cache", False)  # or compile times would be wrong
    jax.config.update("jax_default_matmul_precision", "highest")  # so that results can be compared
    report = {"machine": machine(), "quick": arguments.quick, "results": []}
    print(", ".join(f"{key}: {value}" for key, value in report["machine"].items()), end="\n\n")
    print("| Work | Peer | Ours | Theirs | Ratio | Target |\n" + "| --- " * 6 + "|")
    for suite in arguments.only:
        for row in importlib.import_module(f"benchmarks.{suite}").rows(arguments.quick):
            print(table_line(row), flush=True)
            report["results"].append(dataclasses.asdict(row) | {"ratio": row.ratio, "met": row.met})
    print(f"\n{json.dumps(report)}")
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
