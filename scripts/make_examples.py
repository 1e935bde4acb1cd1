"""Simulates the example inputs, and renders the README's images with the README's own commands.

python scripts/make_examples.py inputs      writes the depth frame, the mesh and the lidar frame to examples/
python scripts/make_examples.py images      writes docs/images/; rerun it when the weights or previews change

It needs the `dev` extra.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import trimesh
from PIL import Image
from scipy import ndimage
from skimage.measure import marching_cubes

import wfcli
from wfcli.data.procedural.families import FAMILIES
from wfcli.data.procedural.primitives import (
    ShapeRandomGenerator,
    Triangles,
    Vector,
    join_parts,
    make_block,
    rotate_part,
)
from wfcli.data.scanner.occupancy import Solids
from wfcli.ops.rasterize import rasterize

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"

# Each shape's family, seed, height, x, z and heading. Lengths are in metres, and +y is up.
TABLE_SHAPES = [
    ("tableware", 21, 0.095, -0.13, 0.13, 2.9),
    ("tableware", 16, 0.2, 0.13, -0.12, 0.0),
    ("tableware", 18, 0.17, -0.05, -0.1, 0.6),
    ("tableware", 14, 0.07, 0.09, 0.12, 0.0),
]
STREET_SHAPES = [
    ("car", 0, 1.5, -4.2, -7.0, 0.1),
    ("car", 11, 1.7, 4.4, -7.5, 3.1),
    ("car", 2, 1.5, 0.2, -11.5, 1.2),
]
LIDAR_HEIGHT = 1.8


def build_shape(family: str, seed: int, height: float, x: float, z: float, heading: float) -> Triangles:
    """Return a procedural shape that stands on the plane y = 0."""
    build_parts, _ = FAMILIES[family]
    triangles = join_parts(build_parts(ShapeRandomGenerator([seed])))
    triangles = triangles - (0, triangles[..., 1].min(), 0)
    return rotate_part(triangles * height / triangles[..., 1].max(), 1, heading) + np.array([x, 0, z])


def transform_to_camera(points: np.ndarray, position: Vector, target: Vector) -> np.ndarray:
    """Return `points` in the frame of a level camera: x right, y down and z toward `target`."""
    forward = np.subtract(target, position)
    right = np.cross(forward, (0, 1, 0))
    axes = np.column_stack([right, np.cross(forward, right), forward])
    return (points - position) @ (axes / np.linalg.norm(axes, axis=0))


def render_depth(triangles: Triangles, size: int, focal_length: float) -> np.ndarray:
    """Return the (size, size) depth image of triangles in the camera's frame, with 0 for no return."""
    # The third row makes the rasteriser interpolate -1 / depth, which is linear across the image.
    rows = [[focal_length, 0, size / 2, 0], [0, focal_length, size / 2, 0], [0, 0, 0, -1], [0, 0, 1, 0]]
    inverse_depth = rasterize(torch.tensor(triangles)[None], torch.tensor([[rows]]), size, grow=0)
    return np.abs(1 / inverse_depth[0, 0].numpy())


def look_up_depth(depth: np.ndarray, points: np.ndarray, focal_length: float) -> np.ndarray:
    """Return the depth of the pixel that each point in the camera's frame projects to."""
    columns, rows = (focal_length * points[:, :2] / points[:, 2:] + len(depth) / 2).astype(int).T
    return depth[rows, columns]


def write_depth_frame(rng: np.random.Generator) -> None:
    """Four objects on a table, through a 640 x 480 camera with 0.5 mm of noise."""
    table = make_block((0, -0.01, -0.1), (0.9, 0.02, 0.7))
    triangles = np.concatenate([table, *(build_shape(*shape) for shape in TABLE_SHAPES)])
    triangles = transform_to_camera(triangles, position=(0, 0.45, 0.65), target=(0, 0.05, 0))
    depth = 1000 * render_depth(triangles, size=640, focal_length=600)[80:560]
    noisy_depth = np.where(depth > 0, depth + rng.normal(0, 0.5, depth.shape), 0)
    Image.fromarray(noisy_depth.round().astype(np.uint16)).save(EXAMPLES / "depth.png", optimize=True)
    camera = {"width": 640, "height": 480, "fx": 600, "fy": 600, "cx": 319.5, "cy": 239.5}
    (EXAMPLES / "camera.json").write_text(json.dumps(camera) + "\n")


def write_lidar_frame(rng: np.random.Generator) -> None:
    """Three cars on a road, in the front 100 degrees of a 64-beam lidar with 1 cm of noise."""
    road = make_block((0, -0.5, -13), (18, 1, 24))
    triangles = np.concatenate([road, *(build_shape(*shape) for shape in STREET_SHAPES)])
    triangles = transform_to_camera(triangles, position=(0, LIDAR_HEIGHT, 0), target=(0, LIDAR_HEIGHT, -1))
    azimuths, depressions = np.radians(np.meshgrid(np.arange(-50, 50, 0.2), np.linspace(-2, 24.8, 64)))
    rays = np.stack([np.sin(azimuths), np.tan(depressions), np.cos(azimuths)], -1).reshape(-1, 3)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    depths = look_up_depth(render_depth(triangles, size=5000, focal_length=2000), rays, focal_length=2000)
    ranges = depths / rays[:, 2] + rng.normal(0, 0.01, len(rays))
    right, down, forward = (rays * ranges[:, None])[depths > 0].T
    wfcli.write(np.column_stack([forward, -right, -down]).round(3), EXAMPLES / "street.laz")


def build_statue() -> trimesh.Trimesh:
    """Return the smoothed outer surface of a procedural animal, centred and with a diagonal of 1."""
    triangles = build_shape("animal", 11, 1, 0, 0, 0)
    lower = triangles.min((0, 1))
    upper = triangles.max((0, 1))
    solid = Solids(
        torch.tensor((triangles - (lower + upper) / 2) / np.linalg.norm(upper - lower))[None].float()
    )
    spacing = 0.012
    nodes = torch.cartesian_prod(*3 * [torch.arange(-40, 41) * spacing])
    is_inside, _ = solid.label_nodes(nodes[None], torch.zeros(1, 1, 3))
    occupancy = ndimage.gaussian_filter(is_inside.reshape(81, 81, 81).float().numpy(), 1.3)
    vertices, faces, _, _ = marching_cubes(occupancy, 0.45, gradient_direction="ascent")
    return trimesh.Trimesh((vertices - 40) * spacing, faces)


def write_mesh_with_holes(rng: np.random.Generator) -> None:
    """A statue in millimetres, without the faces that none of five views sees or that absorb the laser."""
    statue = build_statue()
    centres = statue.triangles_center
    is_measured = np.zeros(len(centres), bool)
    for azimuth in np.radians([20, 90, 160, 230, 310]):
        position = np.array([2 * np.sin(azimuth), 0.6, 2 * np.cos(azimuth)])
        triangles = transform_to_camera(statue.triangles, position, target=(0, 0, 0))
        points = triangles.mean(axis=1)
        depths = look_up_depth(
            render_depth(triangles, size=800, focal_length=1400), points, focal_length=1400
        )
        is_facing = statue.face_normals @ position > 0.2 * np.linalg.norm(position)
        is_measured |= is_facing & (points[:, 2] < depths + 0.005)
    for patch_centre in rng.choice(centres[is_measured], 8):
        is_measured &= np.linalg.norm(centres - patch_centre, axis=1) > rng.uniform(0.04, 0.08)
    statue.update_faces(is_measured)
    statue.remove_unreferenced_vertices()
    statue.apply_scale(300)
    statue.export(EXAMPLES / "statue.ply")


def write_images() -> None:
    """Run each README command that has a preview, and store that preview with a palette of 128 colours."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    with TemporaryDirectory() as directory:
        shutil.copytree(EXAMPLES, Path(directory, "examples"))
        for command, preview in re.findall(r"wf (complete examples/.* --preview (\S+\.png))", readme):
            subprocess.run([sys.executable, "-m", "wfcli", *shlex.split(command)], cwd=directory, check=True)
            image = Image.open(Path(directory, preview)).quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1)
            image.save(ROOT / "docs/images" / Path(preview).name, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=["inputs", "images"])
    if parser.parse_args().target == "images":
        write_images()
        return
    for write_input in (write_depth_frame, write_mesh_with_holes, write_lidar_frame):
        write_input(np.random.default_rng(0))


if __name__ == "__main__":
    main()
