"""Megatron-LM, whose schedule counts samples and so depends on the size of each data batch."""

from jaxsched._convert.frameworks.megatron.flags import from_megatron

__all__ = ["from_megatron"]
