"""What all groups of options share: their checks, and the wording of their errors."""

import re
from collections.abc import Callable, Collection
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from muntin.core.data import dumps
from muntin.core.errors import InputError


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]
Tokens = Annotated[int, Field(gt=0, strict=True)]
Share = Annotated[float, Field(gt=0, le=1)]
Amount = Annotated[int, Field(ge=0, strict=True)] | Annotated[float, Field(ge=0, le=1, strict=True)]

_RULES = {  # Where pydantic's words name Python types that a file does not have.
    "tuple_type": "should be a list",
    "dict_type": "should be a table",
    "mapping_type": "should be a table",
    "model_type": "should be a table of options",
    "bool_parsing": "should be true or false",
    "bool_type": "should be true or false",
}


def _explain(error: ValidationError, names: Collection[str]) -> str:
    """The place and cause of one fault, among options with these names."""
    # A misspelt option is also a missing one, and the spelling is what to mend.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    given, context = fault["input"], fault.get("ctx", {})
    steps = [step for step in fault["loc"] if step not in ("[key]", "constrained-int")]  # Pydantic's own steps.
    place = "".join(map(_step, steps)).lstrip(".")
    if fault["type"] == "extra_forbidden":
        if isinstance(given, dict) and given.keys() & names:  # As in [models.gpt-4.1], which is a table "1".
            return f"{place}: unknown option; what it holds belongs one level up, and a name with a dot needs quotes"
        return f"{place}: unknown option; {suggest(steps[-1], names)}"
    if fault["type"] == "literal_error":
        choices = re.findall(r"'(\w+)'", context["expected"])
        return f"{place}: {given!r:.60} is unknown; {suggest(given, choices)}"
    if fault["type"] == "missing":
        return f"{place}: this option is required"
    if cause := context.get("error"):
        return f"{place}.{cause}" if isinstance(cause, InputError) else f"{place}: {cause}"
    if "constrained-int" in fault["loc"]:
        return f"{place}: should be a whole number of tokens, or a share from 0.0 to 1.0, not {given!r:.60}"
    rule = _RULES.get(fault["type"]) or fault["msg"].removeprefix("Input ")
    return f"{place}: {rule}, not {given!r:.60}" if rule.startswith("should") else f"{place}: {rule}"


def _step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if re.fullmatch(r"[\w-]+", step) else f".{dumps(step)}"


def suggest(given: object, names: Collection[str]) -> str:
    close = get_close_matches(str(given).lower(), names, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"


class Options(BaseModel):
    """Immutable options. An unknown or ill-typed one is an `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _no_switch_for_a_number(cls, given: object, validate: Callable[[object], object]) -> object:
        """Pydantic would read `keep = true` as 1."""
        value = validate(given)
        if isinstance(given, bool) and not isinstance(value, bool):
            raise ValueError("should be a number, not true or false")
        return value

    if not TYPE_CHECKING:  # Type checkers keep the signature that pydantic derives from the fields.

        def __init__(self, /, **options: Any) -> None:
            try:
                super().__init__(**options)
            except ValidationError as error:
                raise InputError(_explain(error, type(self).model_fields)) from None


def name_or_blank(value: object, what: str) -> str:
    if value is None:
        return ""
    if not isinstance(value, str) or not value or not value.isprintable() or len(value) > 512:
        raise InputError(f"{what} must be printable text of 1 to 512 characters, not {value!r:.60}")
    return value


def required_name(value: object, what: str) -> str:
    if value is None:
        raise InputError(f"{what} is required")
    return name_or_blank(value, what)


def checked_budget(budget: object) -> int:
    if isinstance(budget, bool) or not isinstance(budget, int) or not 0 <= budget <= 10**15:
        raise InputError(f"budget must be a whole number of tokens, not {budget!r:.40}")
    return budget
