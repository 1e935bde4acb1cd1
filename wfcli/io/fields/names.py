"""Finds fields by name, whatever their spelling, and makes names unique."""

import math
import re
import unicodedata
from collections.abc import Container, Iterable
from functools import lru_cache

import numpy as np

Attributes = dict[str, np.ndarray]

AXES = ("x", "y", "z")
NORMAL = ("nx", "ny", "nz")
SCAN_INDEX = "scan_index"

_NORMAL_SPELLINGS = [NORMAL, ("normalx", "normaly", "normalz")]
_NORMAL_VECTOR_NAMES = ("normals", "normal")


@lru_cache(maxsize=8192)
def normalise_name(name: str) -> str:
    """Return one spelling for `scalar_GPS_Time`, `GpsTime` and `gps_time`, or for `X (m)` and `x`."""
    return re.sub(r"^scalar_|[(\[][^(\[]*[)\]]$|[\W_]", "", name.strip().lower())


def find_fields(names: Iterable[str], *targets: str) -> list[str]:
    """Return the spelling in `names` of each of `targets`, or an empty list if any is missing."""
    spellings = {normalise_name(name): name for name in reversed(list(names))}
    keys = [normalise_name(target) for target in targets]
    return [spellings[key] for key in keys] if all(key in spellings for key in keys) else []


def make_unique_name(name: str, used_names: Container[str]) -> str:
    """Return `name`, or the first of `name_2`, `name_3`, ... that is not in `used_names`."""
    candidate = name
    number = 1
    while candidate in used_names:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Number the repeated names as `make_unique_name` does, in linear time."""
    unique_names: dict[str, None] = {}
    last_numbers: dict[str, int] = {}
    for name in names:
        candidate = name
        while candidate in unique_names:
            last_numbers[name] = last_numbers.get(name, 1) + 1
            candidate = f"{name}_{last_numbers[name]}"
        unique_names[candidate] = None
    return list(unique_names)


def make_identifiers(names: Iterable[str], max_length: int = 200, reserved: Iterable[str] = ()) -> list[str]:
    """Return unique names of ASCII letters, digits and underscores that start with a letter.

    PDAL rejects any other name, and PCL takes `_` for padding.
    """
    identifiers = []
    for name in names:
        identifier = name
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
            identifier = re.sub(r"[\W_]+", "_", ascii_name).strip("_")
        if not identifier[:1].isalpha():
            identifier = f"field_{identifier}".rstrip("_")
        identifiers.append(identifier[:max_length])
    reserved = list(reserved)
    return deduplicate_names([*reserved, *identifiers])[len(reserved) :]


def is_numeric(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf"


def list_scalar_fields(attributes: Attributes) -> list[str]:
    """Return the names of the fields with one number for each point."""
    return [name for name, values in attributes.items() if values.ndim == 1 and is_numeric(values)]


def find_vector_fields(
    attributes: Attributes,
    spellings: Iterable[tuple[str, str, str]],
    vector_names: Container[str],
    widths: Container[int] = (3,),
) -> list[str]:
    """Return three scalar fields named as in `spellings`, or one wide field in `vector_names`, or none."""
    scalar_names = list_scalar_fields(attributes)
    for spelling in spellings:
        if names := find_fields(scalar_names, *spelling):
            return names
    for name, values in attributes.items():
        is_vector = values.ndim == 2 and values.shape[1] in widths and is_numeric(values)
        if is_vector and normalise_name(name) in vector_names:
            return [name]
    return []


def find_normal_fields(attributes: Attributes) -> list[str]:
    return find_vector_fields(attributes, _NORMAL_SPELLINGS, _NORMAL_VECTOR_NAMES)


def stack_fields(attributes: Attributes, names: Iterable[str]) -> np.ndarray:
    return np.column_stack([attributes[name] for name in names])


def split_vector_fields(attributes: Attributes) -> Attributes:
    """Replace each wide field by the scalar fields `name_0`, `name_1` and so on."""
    used_names = set(attributes)
    result: Attributes = {}
    for name, values in attributes.items():
        if values.ndim == 1:
            result[name] = values
            continue
        for index, column in enumerate(values.reshape(len(values), math.prod(values.shape[1:])).T):
            column_name = make_unique_name(f"{name}_{index}", used_names)
            used_names.add(column_name)
            result[column_name] = column
    return result
