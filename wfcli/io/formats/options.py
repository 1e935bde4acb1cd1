"""The options that `read` and `write` pass to a format's module."""

from dataclasses import dataclass, field

from wfcli.io.limits import MAX_FILE_POINTS
from wfcli.io.metadata import Metadata


@dataclass(frozen=True)
class ReadOptions:
    max_points: int = MAX_FILE_POINTS
    # The two forms of `columns`: the floats per point of a `.bin` file, or names.
    width: int | None = None
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class WriteOptions:
    # For the header, in a format that has one.
    metadata: Metadata = field(default_factory=dict)
    float32: bool = False


DEFAULT_READ_OPTIONS = ReadOptions()
