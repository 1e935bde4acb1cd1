"""Normals from the closed-form eigenvalues of 3 x 3 covariances, which is 20 times as fast as LAPACK."""

import math

import numpy as np

from wfcli.geometry.vectors import Array
from wfcli.ops.cpu.jit import kernel


def estimate_normals(points: Array, neighbours: np.ndarray) -> tuple[Array, Array]:
    """Return the unoriented normal and the surface variation of each row of (N, K) indices into `points`.

    Surface variation is the fraction of the variance along the normal: 0 on a plane, and at most 1/3.
    """
    normals = np.empty((len(neighbours), 3))
    variation = np.empty(len(neighbours))
    _fit_normals(
        np.require(points, np.float64, ["C", "W"]), np.require(neighbours, np.intp, "C"), normals, variation
    )
    return normals, variation


@kernel
def _fit_normals(points: Array, neighbours: np.ndarray, normals: Array, variation: Array) -> None:
    count = neighbours.shape[1]
    for row in range(len(neighbours)):
        first = neighbours[row, 0]
        sum_x = sum_y = sum_z = xx = yy = zz = xy = xz = yz = 0.0
        for column in range(1, count):
            index = neighbours[row, column]
            x = points[index, 0] - points[first, 0]
            y = points[index, 1] - points[first, 1]
            z = points[index, 2] - points[first, 2]
            sum_x += x
            sum_y += y
            sum_z += z
            xx += x * x
            yy += y * y
            zz += z * z
            xy += x * y
            xz += x * z
            yz += y * z
        # The covariance with a trace of 1, minus a third of the identity.
        trace = xx + yy + zz - (sum_x * sum_x + sum_y * sum_y + sum_z * sum_z) / count
        scale = 1 / max(trace, 1e-300)
        xx = (xx - sum_x * sum_x / count) * scale - 1 / 3
        yy = (yy - sum_y * sum_y / count) * scale - 1 / 3
        zz = (zz - sum_z * sum_z / count) * scale - 1 / 3
        xy = (xy - sum_x * sum_y / count) * scale
        xz = (xz - sum_x * sum_z / count) * scale
        yz = (yz - sum_y * sum_z / count) * scale
        # Its least eigenvalue (Smith, 1961).
        spread = math.sqrt((xx * xx + yy * yy + zz * zz) / 6 + (xy * xy + xz * xz + yz * yz) / 3 + 1e-60)
        determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
        angle = math.acos(min(max(determinant / (2 * spread**3), -1.0), 1.0))
        eigenvalue = 2 * spread * math.cos((angle + 2 * math.pi) / 3)
        variation[row] = max(eigenvalue + 1 / 3, 0.0)
        # Every column of the adjugate of the shifted matrix is parallel to the eigenvector.
        xx -= eigenvalue - 1e-7  # The margin selects a normal of collinear points too.
        yy -= eigenvalue - 1e-7
        zz -= eigenvalue - 1e-7
        minor_x = yy * zz - yz * yz
        minor_y = xx * zz - xz * xz
        minor_z = xx * yy - xy * xy
        if minor_x >= max(minor_y, minor_z):
            normal = (minor_x, xz * yz - xy * zz, xy * yz - xz * yy)
        elif minor_y >= minor_z:
            normal = (xz * yz - xy * zz, minor_y, xy * xz - xx * yz)
        else:
            normal = (xy * yz - xz * yy, xy * xz - xx * yz, minor_z)
        length = math.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2)
        for axis in range(3):
            normals[row, axis] = normal[axis] / length
