"""Text formatting that messages and figures share."""

import re
from collections.abc import Iterable

# C0 and C1 controls, line separators and bidirectional overrides.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return text such as "1 point" or "2,048 points". `plural` is for an irregular noun."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def format_choices(names: Iterable[str], default: str | None = None) -> str:
    """Return text such as "a (default), b or c"."""
    labels = [f"{name} (default)" if name == default else name for name in names]
    if len(labels) == 1:
        return labels[0]
    return f"{', '.join(labels[:-1])} or {labels[-1]}"


def escape_control_characters(text: str) -> str:
    """Replace each character that a terminal would interpret with its Python escape sequence."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)
