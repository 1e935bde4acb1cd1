"""Arithmetic on 3-tuples, which numba keeps in registers."""

import math

import numpy as np

from wfcli.ops.cpu.jit import helper

type Vector = tuple[float, float, float]


@helper
def load_vector(rows: np.ndarray, index: int) -> Vector:
    return np.float64(rows[index, 0]), np.float64(rows[index, 1]), np.float64(rows[index, 2])


@helper
def store_vector(rows: np.ndarray, index: int, vector: Vector) -> None:
    rows[index, 0] = vector[0]
    rows[index, 1] = vector[1]
    rows[index, 2] = vector[2]


@helper
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def add_scaled(a: Vector, factor: float, b: Vector) -> Vector:
    """Return `a + factor * b`."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@helper
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@helper
def normalise(a: Vector) -> Vector:
    """Return `a` at unit length. The zero vector is unchanged."""
    factor = 1 / math.sqrt(dot(a, a) + 1e-300)
    return factor * a[0], factor * a[1], factor * a[2]
