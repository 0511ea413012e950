"""Imports run one way and through front doors, and only `stored` modules know a stored format."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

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
        return len(imported) == 1 or between_stored or imported == ("_core", "registry")

    assert [(a, b) for a, b in PAIRS if a[0] != b[0] and not is_allowed(a, b)] == []


def test_there_is_no_import_circle():
    # `from package import module` runs the package's `__init__`, but uses nothing from it.
    order = list(graphlib.TopologicalSorter(IMPORTS).static_order())
    assert set(order) == set(SOURCES)


def test_a_stored_package_has_one_door():
    outside = [(a, b) for a, b in PAIRS if is_stored(b[:-1]) and not is_stored(a)]
    assert outside == []


@pytest.mark.parametrize(
    "word", [r"format[ _-]?\d", "format_version", "checksum", "crc32", "stored_leaves", r"\.npz"]
)
def test_only_stored_modules_know_a_format(word):
    # The leaf of a choice is a checksum of its name, in memory as well as in storage.
    exempt = {("_core", "fields", "choices")}
    outside = [module for module in SOURCES if not is_stored(module) and module not in exempt]
    assert [module for module in outside if re.search(word, SOURCES[module], re.I)] == []


def test_only_the_core_reaches_into_a_record():
    inside = re.compile(r"(?<!self)\.(_leaves|_fields|_given|_read|_is_mixed|_signature)\b")
    assert [m for m, source in SOURCES.items() if m[0] != "_core" and inside.search(source)] == []
