"""The fields that a completion adds. Each is told from a user's field of the same name by its values."""

import re

import numpy as np

from wfcli.io.fields.names import Attributes, list_scalar_fields, normalise_name

MARK = "synthetic"
CONFIDENCE = "confidence"
OBJECT_ID = "object_id"
# The object id of a measured point.
NO_OBJECT = -1


def _list_candidates(attributes: Attributes, name: str) -> list[str]:
    """Return the scalar fields called `name`, `scalar_name`, `name_2` and so on."""
    pattern = re.compile(rf"{normalise_name(name)}\d*")
    return [field for field in list_scalar_fields(attributes) if pattern.fullmatch(normalise_name(field))]


def find_mark_field(attributes: Attributes) -> str | None:
    """Return the field that is 1 on synthetic points and 0 on measured ones."""
    for name in _list_candidates(attributes, MARK):
        values = attributes[name]
        if ((values == 0) | (values == 1)).all():
            return name
    return None


def _find_completion_field(attributes: Attributes, name: str, measured_value: int) -> str | None:
    """Return the last candidate that has `measured_value` on every measured point."""
    candidates = _list_candidates(attributes, name)
    mark = find_mark_field(attributes) if candidates else None
    if mark is None:
        return None
    is_measured = attributes[mark] == 0
    for candidate in reversed(candidates):
        if (attributes[candidate][is_measured] == measured_value).all():
            return candidate
    return None


def find_confidence_field(attributes: Attributes) -> str | None:
    name = _find_completion_field(attributes, CONFIDENCE, 1)
    return None if name is None or np.any((attributes[name] < 0) | (attributes[name] > 1)) else name


def find_object_id_field(attributes: Attributes) -> str | None:
    return _find_completion_field(attributes, OBJECT_ID, NO_OBJECT)
