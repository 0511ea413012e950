"""Repeated keys, which our own configs refuse and other programs' configs may have."""

import pytest

from jaxsched._files import Unreadable, read_data


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_a_repeated_section_keeps_only_what_both_copies_say(tmp_path, name):
    first, second = '{"same": 1, "other": 2, "once": 3}', '{"same": "1", "other": 4, "inner": {}}'
    (tmp_path / name).write_text(f'{{"rate": {first}, "rate": {second}}}')
    section = read_data(tmp_path / name, foreign=True)["rate"]
    assert section.pop("same") == 1
    assert {type(value) for value in section.values()} == {Unreadable}
    hides_keys = {key: value.hides_keys for key, value in section.items()}
    assert hides_keys == {"other": False, "once": False, "inner": True}


def test_a_repeat_beside_a_merge_key_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("base: &base {x: 1}\nrate: {<<: *base, y: 1, y: 2}")
    with pytest.raises(ValueError, match="'y' is set twice"):
        read_data(tmp_path / "a.yaml")
