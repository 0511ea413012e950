"""A schedule as a field of a pydantic model. Only pydantic's own call imports this."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import core_schema

from jaxsched._config.mapping import from_config, to_config
from jaxsched._core import Schedule


def schema_of(cls: type[Schedule]) -> core_schema.CoreSchema:
    def validated(given: Any) -> Schedule:
        if isinstance(given, Mapping) and cls is not Schedule and "_target_" not in given:
            given = {"type": cls.__name__, **given}
        try:
            schedule = from_config(given)
        except TypeError as error:  # pydantic names the place only for a ValueError
            raise ValueError(str(error)) from None
        if not isinstance(schedule, cls):
            raise ValueError(f"This field takes a {cls.__name__}, not a {type(schedule).__name__}.")
        return schedule

    config = core_schema.dict_schema(core_schema.str_schema())
    written = core_schema.plain_serializer_function_ser_schema(to_config, return_schema=config)
    return core_schema.no_info_plain_validator_function(
        validated, json_schema_input_schema=config, serialization=written
    )
