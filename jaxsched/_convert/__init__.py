"""Other frameworks' settings as schedules of the catalogue.

`frameworks/` holds one converter for each framework. The files beside it are the engine that the
converters share. A call of `convert` passes through them in this order:

- `dispatch` picks the converter and runs it.
- `sources` reads the files or flags, and `sections` splits the config into its nested parts.
- `settings` looks a setting up in some of those parts, and `readers` checks its value.
- `shapes` builds the schedules that several frameworks have in common.
- `defaults` makes sure that a framework's default does not replace a value that the user gave.
- `trainer_keys` makes sure that no key of another trainer is dropped.
- `conversion` collects the faults and warnings, so that one error can name them all.
"""

from jaxsched._convert.dispatch import Framework, convert
from jaxsched._convert.frameworks.hparams import from_hparams

__all__ = ["Framework", "convert", "from_hparams"]
