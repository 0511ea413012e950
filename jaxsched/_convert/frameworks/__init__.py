"""One converter for each framework.

A converter takes the sections of a config and a `Conversion`, and returns the schedule. It reads
every value through a `Settings`, which applies the overrides and records what is missing or wrong.

To add one, name it in `Framework`, `_CONVERTERS` and the docstring of `convert`, all in
`dispatch.py`, and in the table of `docs/coming-from.md`. If the framework fills in absent keys with
defaults, list the keys that identify its configs in `defaults.py`.
"""
