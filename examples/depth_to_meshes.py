"""Writes one closed mesh for each object in a depth image, for a grasp planner or a simulator.

Usage: python examples/depth_to_meshes.py DEPTH_IMAGE CAMERA_FILE OUTPUT_DIRECTORY
"""

import argparse
from pathlib import Path

import wfcli

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("depth", type=Path, help="16-bit PNG, TIFF or .npy")
parser.add_argument("camera", type=Path, help="its intrinsics, as JSON or a 3 x 3 text matrix")
parser.add_argument("output_directory", type=Path)
parser.add_argument("--mask", type=Path, help="an id for each object; without it, they are found")
arguments = parser.parse_args()

try:
    result = wfcli.complete_objects(arguments.depth, camera=arguments.camera, mask=arguments.mask, mesh=True)
    meshes = result.meshes()
except wfcli.WfError as error:
    parser.exit(1, f"{error}\n")

arguments.output_directory.mkdir(parents=True, exist_ok=True)
entries = [entry for entry in result.objects() if entry["mesh"]]
for (name, mesh), entry in zip(meshes.items(), entries, strict=True):
    path = arguments.output_directory / f"{name}.ply"
    wfcli.write_mesh(mesh, path)  # in metres, in the camera's frame
    size = " x ".join(f"{1000 * length:.0f}" for length in entry["extent"])
    print(f"{path}: {size} mm, {1e6 * entry['mesh']['volume']:.0f} ml, quality {entry['quality']:.2f}")
