"""Other frameworks' settings as schedules of the catalogue."""

from jaxsched._convert.convert import convert
from jaxsched._convert.hparams import from_hparams

__all__ = ["convert", "from_hparams"]
