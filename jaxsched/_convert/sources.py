"""The forms that settings come in: mappings and namespaces, files, and command lines."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TypeGuard

from jaxsched._convert.sections import Section, all_sections, plain_name
from jaxsched._files import PathLike, as_path, check_size, is_path, read_data

_FLAG = re.compile(r"--?[a-zA-Z]")
_CONTAINS_A_FLAG = re.compile(r"(^|\s)--[a-zA-Z]")
_FLAG_WITH_VALUE = re.compile(r"\s*--[\w-]+\s")
_CONTINUED_LINE = re.compile(r"\\\r?\n")
# Quoted text, which is kept, or a comment. As in a shell, `#` begins a comment only at the start of
# a word. shlex would also begin one within a word, and so drop all flags after `--name run#3`.
_QUOTES_OR_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?<!\S)#.*""")
_SHELL_OPERATOR = re.compile(r"[)|&;]|\d?>")
# A shell variable whose name suggests that it expands to more flags, such as `$@` or `$LR_ARGS`.
_VARIABLE_OF_FLAGS = re.compile(r"\$\{?(@|\w*(args|opts|options|flags)\b)", re.IGNORECASE)
_CONFIG_FILE_FLAGS = ("c", "config", "configs", "config_path", "job.config_file", "yaml_cfg")
_CONFIG_FILE = re.compile(r".*\.(json|ya?ml|toml|config)", re.IGNORECASE)


def read_sections(settings: object) -> list[Section]:
    """All sections of the settings. For a list of files, each file adds a top level of its own."""
    if _is_path(settings):
        return _read_file(settings)
    if isinstance(settings, list | tuple) and settings and all(map(_is_path, settings)):
        return [section for path in settings for section in _read_file(path)]
    if _is_command_line(settings):
        return all_sections(_parse_flags(settings))
    return all_sections(_unwrap_wandb(settings))


def _read_file(given: PathLike) -> list[Section]:
    """The sections of a file, which holds a mapping, or flags as a list or a string."""
    path = as_path(given)
    if "=" in path.name and not _CONFIG_FILE.fullmatch(path.name):  # as in "base.yml steps=100"
        raise ValueError(f"{path}: pass the file alone, and each KEY=VALUE as an override.")
    data: object = read_data(path, foreign=True)
    if _is_command_line(data):
        data = _parse_flags(data)
    if not isinstance(data, dict):
        raise TypeError(f"{path}: it holds neither a mapping of settings nor flags.")
    sections = all_sections(_unwrap_wandb(data))
    sections[0].file = path
    return sections


def _unwrap_wandb(config: object) -> object:
    """The plain settings, if this is Weights & Biases' `config.yaml`, and otherwise `config`.

    That file writes each setting as `name: {value: ...}`, perhaps with a `desc` beside the value.
    """
    if not isinstance(config, dict):
        return config
    entries = {key: it for key, it in config.items() if key not in ("wandb_version", "_wandb")}
    if entries and all(
        isinstance(entry, dict) and entry.keys() - {"desc"} == {"value"}
        for entry in entries.values()
    ):
        return {key: entry["value"] for key, entry in entries.items()}
    return config


def _is_path(settings: object) -> TypeGuard[PathLike]:
    return is_path(settings) and not _is_command_line(settings)


def _is_command_line(settings: object) -> TypeGuard[str | Sequence[object]]:
    """Whether this is a string, or a list of words, with a `--flag` in it."""
    words = settings if isinstance(settings, list | tuple) else [settings]
    return any(isinstance(word, str) and _CONTAINS_A_FLAG.search(word) for word in words)


def _parse_flags(line: str | Sequence[object]) -> dict[str, object]:
    """The value of each flag: the word after it, a list of several words, or True for none.

    As in argparse, if a flag is repeated the last one wins. The line may begin with a launcher,
    as in `torchrun $LAUNCH_ARGS train.py --lr 1`, whose variables do not matter to the schedule.
    """
    words = _split_words(line)
    script_index = next((i for i, word in enumerate(words) if str(word).endswith(".py")), 0)
    flags: dict[str, list[object]] = {}
    positional: list[object] = []
    current = positional  # where the next word goes, unless it is a flag
    for i, word in enumerate(words):
        if _FLAG.match(str(word)):
            name, equals, value = str(word).partition("=")
            current = flags[plain_name(name)] = [value] if equals else []
        elif i >= script_index and _VARIABLE_OF_FLAGS.match(str(word)):
            raise ValueError(f"{word} stands for flags that are not here. Write them out.")
        elif _SHELL_OPERATOR.match(str(word)) or i == script_index:  # this ends a flag's values
            current = positional
            positional.append(word)
        else:
            current.append(word)
    _refuse_config_files(flags, positional)
    return {name: given[0] if len(given) == 1 else given or True for name, given in flags.items()}


def _refuse_config_files(flags: Mapping[str, list[object]], positional: list[object]) -> None:
    """Refuse a command line that names a config file: it holds only a part of the settings."""
    files = [str(word) for name in _CONFIG_FILE_FLAGS for word in flags.get(name, [])[:1]]
    files += filter(_CONFIG_FILE.fullmatch, map(str, positional))
    for file in files:
        if not file.isdigit():  # in `srun -c 4`, the flag `-c` gives a number of cores
            raise ValueError(f"The flags build on {file}. Pass that, with the flags as overrides.")


def _split_words(line: str | Sequence[object]) -> list[object]:
    """The words as a shell would split them. In a list, an item such as `"--lr 1"` is split too."""
    if isinstance(line, str):
        check_size(size=len(line))
        joined = _CONTINUED_LINE.sub(" ", line)
        return list(shlex.split(_QUOTES_OR_COMMENT.sub(r"\1", joined)))
    check_size(values=len(line))
    words: list[object] = []
    for item in line:
        if isinstance(item, str) and _FLAG_WITH_VALUE.match(item):
            words += _split_words(item)
        else:
            words.append(item)
    return words
