"""The `wf` program: its subcommands, and the one place where errors become messages."""

import gc
import sys
import threading
from importlib import import_module
from typing import Annotated, Any

import typer

from wfcli.cli.error_reporting import convert_error, log_error
from wfcli.cli.runtime.command import Command, Group, get_option_flags
from wfcli.cli.runtime.signals import INTERRUPTED_STATUS, exit_process, unwind_on_signals
from wfcli.cli.runtime.streams import CLOSED_PIPE_STATUS, guard_streams
from wfcli.cli.terminal.messages import KeywordTranslator, log_to_stderr, map_keywords_to_flags
from wfcli.errors import UsageError

# Each subcommand is the function with the name of its module.
_MODULES_BY_COMMAND = {
    "complete": "complete",
    "sample": "sample",
    "view": "view",
    "info": "info",
    "train": "train",
    "eval": "evaluate",
    "bench": "bench",
}
_SHORT_HELP = {"bench": "Check and time the operators, the models and file formats."}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from wfcli.cli.runtime.version import format_version_lines

        print(*format_version_lines(), sep="\n")
        raise typer.Exit


def _handle_global_options(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Show versions, device and kernel cache."),
    ] = False,
) -> None:
    """Complete 3D scans: fill in what the scanner never saw.

    \b
    Examples:
      wf complete scan.ply -o out.ply
      wf complete --help
    """
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(UsageError.exit_status)


def build_group(command_name: str = "") -> Any:
    """Return the program with the subcommand `command_name`, or with all of them if there is no such one."""
    app = typer.Typer(
        cls=Group,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True, subcommand_metavar="COMMAND [ARGS]...")(_handle_global_options)
    for name in [command_name] if command_name in _MODULES_BY_COMMAND else _MODULES_BY_COMMAND:
        module_name = _MODULES_BY_COMMAND[name]
        function = getattr(import_module(f"wfcli.cli.{module_name}"), module_name)
        app.command(name, cls=Command, short_help=_SHORT_HELP.get(name))(function)
    return typer.main.get_command(app)


def run(arguments: list[str]) -> int:
    """Run one command line and return its exit status."""
    command_name = arguments[0] if arguments else ""
    group = build_group(command_name)
    option_flags = get_option_flags(group, command_name)
    translator = KeywordTranslator(map_keywords_to_flags(option_flags), arguments)
    with guard_streams(), log_to_stderr(translator), unwind_on_signals():
        try:
            if command_name == "convert":
                raise UsageError("there is no command 'convert'; `wf sample IN -o OUT` converts a file")
            return group(arguments, prog_name="wf", standalone_mode=False) or 0
        except SystemExit as exit_request:
            return int(exit_request.code or 0)
        except KeyboardInterrupt:
            return INTERRUPTED_STATUS
        except typer.TyperException as error:
            command = context.command_path if (context := getattr(error, "ctx", None)) else "wf"
            log_error(UsageError(f"{error.format_message().rstrip('.')} (see `{command} --help`)"))
            return UsageError.exit_status
        except Exception as error:
            converted = convert_error(error)
            if converted.exit_status != CLOSED_PIPE_STATUS:
                log_error(converted)
            return converted.exit_status


def _log_failed_thread(failure: threading.ExceptHookArgs) -> None:
    """Report an exception in a library's thread, such as TensorBoard's writer on a full disk."""
    if isinstance(failure.exc_value, Exception):
        log_error(convert_error(failure.exc_value))


def main() -> None:
    threading.excepthook = _log_failed_thread
    status = run(sys.argv[1:])
    # Triton, which torch.optim imports, reports frozen objects as leaks at exit.
    if "triton" not in sys.modules:
        gc.freeze()
    exit_process(status)
