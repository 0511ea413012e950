"""A schedule as a field of a pydantic model.

`Schedule` imports this module by name when pydantic asks for a schema, so pydantic stays optional.
"""

from collections.abc import Mapping

from pydantic_core import core_schema

from jaxsched._config.mapping import schedule_from_data, to_config
from jaxsched._core import Schedule


def schema_of(cls: type[Schedule]) -> core_schema.CoreSchema:
    """The schema of a field annotated with `cls`: it takes a schedule or a config of one."""

    def validate(given: object) -> Schedule:
        if isinstance(given, Mapping) and cls is not Schedule and "_target_" not in given:
            given = {"type": cls.__name__, **given}  # the annotation names the class already
        try:
            schedule = schedule_from_data(given)
        except TypeError as error:  # pydantic names the model's field only for a ValueError
            raise ValueError(str(error)) from None
        if not isinstance(schedule, cls):
            raise ValueError(f"This field takes a {cls.__name__}, not a {type(schedule).__name__}.")
        return schedule

    config = core_schema.dict_schema(core_schema.str_schema())
    serializer = core_schema.plain_serializer_function_ser_schema(to_config, return_schema=config)
    return core_schema.no_info_plain_validator_function(
        validate, json_schema_input_schema=config, serialization=serializer
    )
