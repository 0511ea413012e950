"""Imports run one way and through front doors, and only `stored` modules know a stored format."""

import ast
import graphlib
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "jaxsched"
LAYERS = [
    ["_core"],
    ["_catalogue", "_files"],
    ["_config", "_logs", "_training"],
    ["_batches"],
    ["_convert", "compat", "_report", "_running"],
    ["forecast"],
    ["_cli"],
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}
EXPORTED_MODULES = [("_core", "registry"), ("_report", "wording")]  # by their front doors

# Each module's source, by its name below `jaxsched`, such as ("_core", "errors").
SOURCES = {
    tuple(p for p in file.relative_to(PACKAGE).with_suffix("").parts if p != "__init__"): (
        file.read_text()
    )
    for file in PACKAGE.glob("*/**/*.py")
}


def imports_of(source):
    """The modules of ours that a source imports anywhere, even in a function or only for types."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxsched."):
            module = tuple(node.module.split(".")[1:])
            for name in (alias.name for alias in node.names):
                yield (*module, name) if (*module, name) in SOURCES else module


IMPORTS = {module: set(imports_of(source)) for module, source in SOURCES.items()}
PAIRS = [(importer, imported) for importer in IMPORTS for imported in IMPORTS[importer]]


def is_stored(module):
    return any(part.lstrip("_") == "stored" for part in module)


def test_a_package_imports_only_from_lower_layers():
    assert {module[0] for module in SOURCES} == set(LEVELS)
    assert [(a, b) for a, b in PAIRS if a[0] != b[0] and LEVELS[b[0]] >= LEVELS[a[0]]] == []


def test_other_packages_come_in_by_the_front_door():
    def is_allowed(importer, imported):
        between_stored = is_stored(importer) and imported[1:] == ("stored",)
        return len(imported) == 1 or between_stored or imported in EXPORTED_MODULES

    assert [(a, b) for a, b in PAIRS if a[0] != b[0] and not is_allowed(a, b)] == []


def test_there_is_no_import_circle():
    order = graphlib.TopologicalSorter(IMPORTS).static_order()  # raises an error for a circle
    assert set(order) == set(SOURCES)


def test_a_stored_package_has_one_door():
    outside = [(a, b) for a, b in PAIRS if is_stored(b[:-1]) and not is_stored(a)]
    assert outside == []


def test_only_stored_modules_know_a_format():
    words = re.compile(r"format[ _-]?\d|stored_leaves|manifest|\.npz|jaxsched_law", re.I)
    assert [m for m, source in SOURCES.items() if not is_stored(m) and words.search(source)] == []


def test_the_training_code_sees_a_run_and_never_the_table():
    words = re.compile(r"checksum|column|\.counters\b", re.I)
    modules = [m for m in SOURCES if m[0] == "_training" and not is_stored(m)]
    assert [m for m in modules if words.search(SOURCES[m])] == []


def test_only_the_core_reaches_into_a_record():
    inside = re.compile(
        r"(?<!self)(?<!_core)\.(_leaves|_fields|_given|_read|_is_mixed|_signature)\b"
    )
    assert [m for m, source in SOURCES.items() if m[0] != "_core" and inside.search(source)] == []
