"""The forms that settings come in: mappings and namespaces, files, and command lines."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxsched._convert.sections import Section, all_sections, plain_name
from jaxsched._files import check_size, read_data

_FLAG = re.compile(r"--?[a-zA-Z]")
_HOLDS_A_FLAG = re.compile(r"(^|\s)--[a-zA-Z]")
_FLAG_WITH_VALUE = re.compile(r"\s*--[\w-]+\s")
# shlex's own comments would also begin within a word, and drop the flags after `run#3`.
_UNQUOTED_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?<!\S)#.*""")
_SHELL_SIGN = re.compile(r"[)|&;]|\d?>")
_MORE_FLAGS = re.compile(r"\$\{?(@|\w*(args|opts|options|flags)\b)", re.IGNORECASE)
_FILE_FLAGS = ("c", "config", "configs", "config_path", "job.config_file", "yaml_cfg")
_CONFIG_FILE = re.compile(r".*\.(json|ya?ml|toml|config)", re.IGNORECASE)


def read_sections(settings: Any) -> list[Section]:
    """All sections of the settings. With several files, several sections are top levels."""
    if _is_path(settings):
        return _read_file(Path(settings))
    if isinstance(settings, list | tuple) and settings and all(map(_is_path, settings)):
        return [section for path in settings for section in _read_file(Path(path))]
    return all_sections(_flags_or_data(settings))


def _read_file(path: Path) -> list[Section]:
    if "=" in path.name and not _CONFIG_FILE.fullmatch(path.name):
        raise ValueError(f"{path}: pass the file alone, and each KEY=VALUE as an override.")
    data = _flags_or_data(read_data(path, foreign=True))
    if not isinstance(data, dict):
        raise TypeError(f"{path}: it holds neither a mapping of settings nor flags.")
    sections = all_sections(data)
    sections[0].file = Path(os.path.expanduser(path))
    return sections


def _is_path(settings: Any) -> bool:
    if isinstance(settings, str) and not _are_flags(settings):
        return True
    return isinstance(settings, os.PathLike)


def _are_flags(settings: Any) -> bool:
    words = settings if isinstance(settings, list | tuple) else [settings]
    return any(isinstance(word, str) and _HOLDS_A_FLAG.search(word) for word in words)


def _flags_or_data(settings: Any) -> Any:
    """Each flag's word, list of words, or True. As in argparse, a flag's last use counts."""
    if not _are_flags(settings):
        return settings
    words = _words(settings)
    script = next((i for i, word in enumerate(words) if str(word).endswith(".py")), 0)
    loose: list[Any] = []
    flags: dict[str, list[Any]] = {}
    values = loose
    for i, word in enumerate(words):
        if _FLAG.match(str(word)):
            name, equals, value = str(word).partition("=")
            values = flags[plain_name(name)] = [value] if equals else []
        elif i >= script and _MORE_FLAGS.match(str(word)):  # those before it are the launcher's
            raise ValueError(f"{word} stands for flags that are not here. Write them out.")
        elif _SHELL_SIGN.match(str(word)) or i == script:
            values = loose
            loose.append(word)
        else:
            values.append(word)
    bases = [word for name in _FILE_FLAGS for word in flags.get(name, [])[:1]]
    bases += filter(_CONFIG_FILE.fullmatch, map(str, loose))
    for base in (base for base in bases if not str(base).isdigit()):  # as in `srun -c 4`
        raise ValueError(f"The flags build on {base}. Pass that, with the flags as overrides.")
    return {name: given[0] if len(given) == 1 else given or True for name, given in flags.items()}


def _words(line: str | Sequence[Any]) -> list[Any]:
    if isinstance(line, str):
        check_size(size=len(line))
        return shlex.split(_UNQUOTED_COMMENT.sub(r"\1", re.sub(r"\\\r?\n", " ", line)))
    check_size(values=len(line))
    split = (_words(item) if _FLAG_WITH_VALUE.match(str(item)) else [item] for item in line)
    return [word for words in split for word in words]
