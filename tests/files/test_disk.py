"""Atomic writes beside another process that clears the folder."""

import os

from jaxsched._files import remove_drafts, write_whole


def test_a_writer_that_loses_its_draft_starts_again(tmp_path, monkeypatch):
    attempts = []

    def lose_the_first_draft(descriptor):
        if not attempts:
            remove_drafts(tmp_path)
        attempts.append(descriptor)

    monkeypatch.setattr(os, "fsync", lose_the_first_draft)
    write_whole(tmp_path / "a", b"whole")
    assert len(attempts) == 2
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"a": b"whole"}


def test_only_our_drafts_are_removed(tmp_path):
    others = {"download.part", ".hidden.part"}
    for name in (*others, f".{'0f' * 16}.part"):
        (tmp_path / name).touch()
    remove_drafts(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == others
