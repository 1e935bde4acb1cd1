"""Formats errors and log lines for a terminal: keywords become flags, and control characters are escaped.

The layers below `cli` write a Python keyword in backticks, such as `seed=-1`. The running command's
parameters determine its flag, `--seed -1`. A keyword that the command lacks is left as it is.
"""

import copy
import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from wfcli.errors import FileError, iterate_causes
from wfcli.formatting import escape_control_characters

# Keywords whose flag is derived neither from the flag's spelling nor from the parameter's name.
FLAG_ALIASES = {
    "batch_size": "--batch",
    "categories": "--category",
    "models": "--model",
    "output_directory": "--out",
    "scene=False": "--object",
    "settings": "--set",
}
# The keywords that a message may name although the running command has no such option.
_OTHER_COMMANDS = {"camera": "`wf complete --camera`", "reconstruct": "`wf complete`"}
# Matches a keyword only between word boundaries, so not inside a path or a quoted name.
_KEYWORD_PATTERN = r"(?<![^\s(])`(?P<keyword>\w+)(?:=(?P<value>[^`]*))?`(?=[.,;:)]*(?:\s|$))"


@dataclass
class KeywordTranslator:
    """`flags` maps a keyword to its flag. `arguments` is the command line, whose text is never translated."""

    flags: Mapping[str, str] = field(default_factory=dict)
    arguments: Iterable[str] = ()

    def translate(self, message: str, literals: Iterable[str] = ()) -> str:
        """Replace the keywords in `message`, except inside an argument or one of `literals`."""
        if "`" not in message:
            return message
        protected = {text for text in (*self.arguments, *literals) if "`" in text}
        alternatives = [re.escape(text) for text in sorted(protected, key=len, reverse=True)]
        return re.sub("|".join([*alternatives, _KEYWORD_PATTERN]), self._replace_match, message)

    def _replace_match(self, match: re.Match[str]) -> str:
        if match["keyword"] is None:
            return match[0]
        if flag := self.flags.get(match[0].strip("`")):
            return flag
        flag = self.flags.get(match["keyword"])
        value = match["value"]
        if flag is None:
            return match[0]
        if value == "True":
            return flag
        if value in ("False", "None"):
            return f"no {flag}"
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = shlex.quote(value[1:-1])
        return f"{flag} {value}"


# Process-wide, like the logging configuration: worker threads format messages too.
_translator = KeywordTranslator()
_display_names: dict[str, str] = {}


def map_keywords_to_flags(parameter_flags: Mapping[str, list[str]]) -> dict[str, str]:
    """Return the flag for each keyword, given the flags of each parameter of one command."""
    all_flags = [flag for flags in parameter_flags.values() for flag in flags]
    by_parameter_name = {name: max(flags, key=len) for name, flags in parameter_flags.items()}
    by_spelling = {flag.lstrip("-").replace("-", "_"): flag for flag in all_flags}
    by_alias = {keyword: flag for keyword, flag in FLAG_ALIASES.items() if flag in all_flags}
    return _OTHER_COMMANDS | by_parameter_name | by_spelling | by_alias


@contextmanager
def use_display_names(names: Mapping[str, str]) -> Iterator[None]:
    """Within the block, messages show each path in `names` as its value."""
    _display_names.update(names)
    try:
        yield
    finally:
        _display_names.clear()


def apply_display_names(text: str) -> str:
    for path, name in _display_names.items():
        text = text.replace(path, name)
    return text


def format_error(error: BaseException) -> str:
    """Return the message of `error` as one printable line."""
    paths = [os.fspath(cause.path) for cause in iterate_causes(error) if isinstance(cause, FileError)]
    message = _translator.translate(str(error), paths)
    for path in paths:
        message = message.replace(path, escape_control_characters(path))
    return escape_control_characters(apply_display_names(message).replace("\n", " "))


def format_log_message(record: logging.LogRecord) -> str:
    """Return the message of `record` as one printable line. Its `%s` arguments are data, not keywords."""
    translated = copy.copy(record)
    translated.msg = _translator.translate(str(record.msg))
    return escape_control_characters(apply_display_names(translated.getMessage()))


class _MessageFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"wf: {format_log_message(record)}"


def get_log_handler() -> logging.Handler:
    """Return the handler that the enclosing `log_to_stderr` installed."""
    handlers = logging.getLogger("wfcli").handlers
    return [handler for handler in handlers if isinstance(handler.formatter, _MessageFormatter)][-1]


@contextmanager
def log_to_stderr(translator: KeywordTranslator) -> Iterator[None]:
    """Print the package's log records on stderr, and format all messages with `translator`."""
    global _translator
    previous_translator = _translator
    _translator = translator
    handler = logging.StreamHandler()
    handler.setFormatter(_MessageFormatter())
    logger = logging.getLogger("wfcli")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        _translator = previous_translator
