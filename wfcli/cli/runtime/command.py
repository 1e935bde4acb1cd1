"""The base class of every subcommand: its help layout, value conversion and error conversion.

This is the only module that relies on typer's undocumented classes, so typer has an upper bound.
"""

from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from wfcli.cli.error_reporting import DEFAULT_MEMORY_HINT, convert_error

# The parameters that can name the file in a command's error message, in order of preference.
_PATH_PARAMETERS = {"train": ("out",), "eval": ("prediction", "data", "dataset"), "complete": ("output",)}
_MEMORY_HINTS = {
    "train": "--resume when more is free, or start a new run with a smaller --set batch=N",
    "eval": "lower --batch or thin the clouds",
    "bench": "lower --batch or --points",
}


class _ValueConverter:
    """Replaces typer's converter, which imports pydantic: that takes a sixth of a short run.

    It supports `min` and `max`, and types that are constructed from text: str, int, float and Path.
    """

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        if value is None:
            return None
        try:
            if param.type_descriptor.is_variadic:
                return [self._convert_item(item, param) for item in value]
            return self._convert_item(value, param)
        except ValueError as error:
            raise typer.BadParameter(str(error), ctx, param) from error

    def _convert_item(self, value: Any, parameter: Any) -> Any:
        item_type = parameter.type_descriptor.item_type
        try:
            converted = item_type(value)
        except ValueError:
            raise ValueError(f"{value!r} is not {'an integer' if item_type is int else 'a number'}") from None
        # NaN fails both comparisons.
        if parameter.min is not None and not converted >= parameter.min:
            raise ValueError(f"expected at least {parameter.min:,}, but got {converted}")
        if parameter.max is not None and not converted <= parameter.max:
            raise ValueError(f"expected at most {parameter.max:,}, but got {converted}")
        return converted


class _ConverterMixin:
    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            parameter._runtime_param = _ValueConverter()
        return parameters


class Group(_ConverterMixin, TyperGroup):
    """The program itself."""


class Command(_ConverterMixin, TyperCommand):
    """typer's own help shows Python types and ranges, such as `<list[Path]>` and `0<=x<=4294967295`."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = ["[OPTIONS]"]
        for argument in self._get_arguments():
            name = argument.metavar if argument.nargs == 1 else f"{argument.metavar}..."
            pieces.append(name if argument.required else f"[{name}]")
        return pieces

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = self._get_arguments()
        tables = {
            "Arguments": [(argument.metavar, argument.help) for argument in arguments],
            "Options": [_format_option(option) for option in self.get_params(ctx) if option not in arguments],
        }
        for title, rows in tables.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (typer.Exit, typer.TyperException):
            raise
        except Exception as error:
            name = self.name or ""
            path = next(filter(None, map(ctx.params.get, _PATH_PARAMETERS.get(name, ()))), None)
            memory_hint = _MEMORY_HINTS.get(name, DEFAULT_MEMORY_HINT)
            raise convert_error(error, path, memory_hint)  # noqa: B904 - convert_error sets the cause

    def _get_arguments(self) -> list[Any]:
        return [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]


def get_option_flags(group: Any, command_name: str) -> dict[str, list[str]]:
    """Return the flags of each option of a subcommand, by parameter name; none for an unknown name."""
    parameters = group.commands[command_name].params if command_name in group.commands else []
    return {each.name: each.opts for each in parameters if not isinstance(each, TyperArgument)}


def _format_option(option: Any) -> tuple[str, str]:
    flags = ", ".join(sorted(option.opts, key=len) + option.secondary_opts)
    if option.is_flag:
        return flags, option.help
    help_text = option.help
    if option.required:
        help_text += " [required]"
    elif option.default is not None:
        help_text += f" [default: {option.default}]"
    return f"{flags} {option.metavar or 'VALUE'}", help_text
