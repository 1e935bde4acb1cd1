"""Completes the example scan from Python: `python examples/complete_scan.py OUTPUT_FOLDER`."""

import sys
from pathlib import Path

import numpy as np

import wfcli

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
scan = wfcli.read(Path(__file__).with_name("scan.ply"))

completed = wfcli.complete(scan)
wfcli.write(completed, output_directory / "completed.ply")
wfcli.write_mesh(wfcli.reconstruct(scan), output_directory / "completed.stl")

# The scan's own points come first; the rest are predictions, each with a confidence.
assert completed.confidence is not None
confidence = completed.confidence[len(scan) :]
print(f"{len(confidence):,} new points, {np.mean(confidence > 0.5):.0%} of them with a confidence above 0.5")
