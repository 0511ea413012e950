"""Imports run one way."""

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


@pytest.mark.parametrize("part", sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py")))
def test_a_part_imports_only_from_lower_layers(part):
    source = "".join(file.read_text() for file in (PACKAGE / part).rglob("*.py"))
    imported = set(re.findall(r"^ *(?:from|import) jaxsched\.(\w+)", source, re.M)) - {part}
    assert {other for other in imported if LEVELS[other] >= LEVELS[part]} == set()


def test_only_the_core_reaches_into_a_record():
    inside = re.compile(r"(?<!self)\.(_leaves|_fields|_given|_read|_is_mixed|_signature)\b")
    files = [file for file in PACKAGE.rglob("*.py") if "_core" not in file.parts]
    assert [file.name for file in files if inside.search(file.read_text())] == []
