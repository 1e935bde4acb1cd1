"""Strict loading of config dataclasses, from checkpoints, run states and `KEY=VALUE` settings."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from wfcli.errors import UsageError

PositiveInt = Annotated[int, Meta(gt=0)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
PositiveFloat = Annotated[float, Meta(gt=0, le=1e30)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=1e30)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


def get_field_names(config: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(config)]


def select_fields(config_type: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `values` whose keys are fields of `config_type`."""
    return {key: values[key] for key in get_field_names(config_type) if key in values}


def _parse_text(value: Any, default: Any) -> Any:
    if isinstance(default, tuple) and not isinstance(value, list | tuple):
        return [float(item) for item in str(value).split(",")]
    return float(value) if isinstance(value, str) and not isinstance(default, str) else value


def load_config[Config](config_type: type[Config], values: Mapping[str, Any]) -> Config:
    """Build a config from values or their text. Raise UsageError for an unknown key or an invalid value."""
    fields = {field.name: field for field in dataclasses.fields(config_type)}  # type: ignore[arg-type]
    converted = {}
    for key, value in values.items():
        if key not in fields:
            raise UsageError(f"{key} is not a setting; expected one of {', '.join(fields)}")
        try:
            parsed = _parse_text(value, fields[key].default)
            converted[key] = msgspec.convert(parsed, fields[key].type, strict=False)
        except msgspec.ValidationError as error:
            choices = getattr(fields[key].type, "__args__", ())
            is_choice = isinstance(fields[key].default, str) and choices
            cause = f"expected one of {', '.join(choices)}" if is_choice else str(error).replace("`", "")
            raise UsageError(f"{key} is {value!r}: {cause[0].lower()}{cause[1:]}") from error
        except ValueError as error:
            raise UsageError(f"{key} is {value!r}: expected a number") from error
    return config_type(**converted)


def check_minimum(config: object, **minimums: int) -> None:
    """Check lower bounds that depend on other fields."""
    for key, minimum in minimums.items():
        if getattr(config, key) < minimum:
            raise UsageError(f"{key} is {getattr(config, key)}: expected at least {minimum}")
