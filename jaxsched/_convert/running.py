"""Running a converter, and wording all that is wrong with its settings as one error."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from jaxsched._convert.other_trainers import Trainer
from jaxsched._convert.overrides import Fault, Overrides
from jaxsched._convert.sections import Section, refuse_hidden_sections
from jaxsched._core import Schedule

Converter: TypeAlias = Callable[[Sequence[Section], Overrides], Schedule]

_MOST_FAULTS = 12


def run_converter(
    converter: Converter, sections: Sequence[Section], overrides: Overrides, other: Trainer | None
) -> Schedule:
    """`other` is the trainer that the settings seem to be written for, if not this one."""
    refuse_hidden_sections(sections, dropped=overrides.values)
    faults = overrides.faults
    try:
        schedule = converter(sections, overrides)
        overrides.check_taken()
    except (TypeError, ValueError) as error:
        # After a fault the converter runs on stand-ins, and what goes wrong then means nothing.
        if not faults:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            faults.append(Fault(str(error), error=kind))
    except ArithmeticError:
        if not faults:
            faults.append(Fault("The settings give a rate or a length that is out of range."))
    if other:
        faults.extend(Fault(f"{name} is not set.", f"{name}=...") for name in overrides.assumed)
    if faults:
        raise faults[0].error(_message(faults[:_MOST_FAULTS], other))
    if other and not other.advice:
        overrides.warnings.append(str(other))
    return schedule


def _message(faults: Sequence[Fault], other: Trainer | None) -> str:
    causes = " ".join(dict.fromkeys(fault.cause for fault in faults))
    if other:  # overrides would only force the file through the wrong trainer's rules
        return f"{other} Here, {causes}"
    causes = " ".join([causes, *dict.fromkeys(fault.advice for fault in faults if fault.advice)])
    fixes = list(dict.fromkeys(fault.override for fault in faults if fault.override))
    return f"{causes} Pass the override {' and '.join(fixes)}" if fixes else causes
