"""The options that steer fitting."""

import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from muntin.core.data import dumps, fingerprint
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
LayerName = Literal["history", "tools", "blocks", "recalled"]
Price = Annotated[float, Field(ge=0)]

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
        return f"{place}: unknown option; {_suggest(steps[-1], names)}"
    if fault["type"] == "literal_error":
        choices = re.findall(r"'(\w+)'", context["expected"])
        return f"{place}: {given!r:.60} is unknown; {_suggest(given, choices)}"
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


def _suggest(given: object, names: Collection[str]) -> str:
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


class ToolPolicy(Options):
    """How one tool's definition and results are treated."""

    reduce: Literal["auto", "lossless", "never"] = "auto"
    cap: Tokens | None = None
    fields: tuple[str, ...] = ()
    protect: tuple[Pattern, ...] = ()
    pinned: bool = False


class Model(Options):
    """Facts about a model that override Muntin's own. Prices are US dollars for a million tokens."""

    window: Tokens | None = None
    encoding: Literal["o200k_base", "cl100k_base"] | None = None
    input_price: Price | None = None
    cache_read_price: Price | None = None
    cache_write_price: Price | None = None
    min_cached_tokens: Annotated[int, Field(ge=0)] | None = None
    binds_thinking: bool | None = None


class Limits(Options):
    """A layer's room. A whole number is tokens, and a fraction is a share of the budget."""

    floor: Amount | None = None
    cap: Amount | None = None


class Summaries(Options):
    """Has an LLM summarise older turns in the background. A turn ends with each reply of the model."""

    model: Any  # A pydantic-ai model, or its name.
    keep_turns: Annotated[int, Field(ge=0)] = 4
    group_turns: Annotated[int, Field(gt=0)] = 8
    tokens: Tokens = 200
    input_tokens: Annotated[int, Field(ge=500)] = 6000


def _floors_make_sense(layers: Mapping[str, Limits]) -> Mapping[str, Limits]:
    for name, limits in layers.items():
        if limits.floor is not None and name in ("tools", "recalled"):
            raise ValueError(f"{name} takes a cap but no floor")
        if limits.cap is not None and type(limits.floor) is type(limits.cap) and (limits.floor or 0) > limits.cap:
            raise ValueError(f"the floor of {name} is above its cap")
    return layers


class Policy(Options):
    """How requests are fitted. docs/configuration.md explains each option."""

    trigger: Share = 1.0
    keep: Share = 0.25
    tail: Annotated[int, Field(ge=0)] = 0
    pin: tuple[Pattern, ...] = ()
    result_cap: Tokens | None = None
    tools: Mapping[str, ToolPolicy] = {}
    layers: Annotated[Mapping[LayerName, Limits], AfterValidator(_floors_make_sense)] = {}
    serve: tuple[Literal["recall", "find_tools"], ...] = ()
    loop_notices: bool = True
    cache_marks: bool = True
    reply_reserve: Tokens | None = None
    models: Mapping[str, Model] = {}
    counter: Callable[[str], int] | None = Field(default=None, exclude=True)
    processors: Annotated[tuple[Callable[..., Any], ...], Field(max_length=16, exclude=True)] = ()
    summaries: Summaries | None = Field(default=None, exclude=True)

    @cached_property
    def identity(self) -> str:
        """The same for equal policies. Defaults are left out, so that a new option does not change it."""
        return fingerprint(self.model_dump(mode="json", exclude_defaults=True))

    def for_tool(self, name: str) -> ToolPolicy:
        return self.tools.get(name, _ANY_TOOL)


_ANY_TOOL = ToolPolicy()
