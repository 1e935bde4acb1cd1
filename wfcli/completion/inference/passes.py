"""Runs a field network in batches. A pass is one encoding of a scan, with its own axis signs and tokens."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wfcli import ops
from wfcli.completion.inference.tracing import Floats, Indices, compute_block_centres
from wfcli.devices import use_mixed_precision
from wfcli.models.base import Code, FieldModel
from wfcli.pairs import BLOCK_SIZE, ScanBatch

# The axes of a frame have no natural sign, and training draws the signs at random.
AXIS_SIGNS = ((1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1))
AXIS_SIGNS_WITH_UP = ((1, 1, 1), (1, -1, -1), (1, 1, -1), (1, -1, 1))
# Each pass starts its farthest-point order this many points after the previous pass.
START_STRIDE = 301

# On CUDA every call is padded to one shape, so that a scan's rounding does not depend on its batch.
# On the CPU a row saturates the cores, and MAX_ROW_BLOCKS keeps the intermediate tensors in cache.
ROW_COUNT = {"cpu": 1, "mps": 1, "cuda": 16}
MAX_ROW_BLOCKS = {"cpu": 128, "mps": 128, "cuda": 512}
# oneDNN caches a kernel for each shape, so the block count is rounded up to a multiple of this.
BLOCK_COUNT_STEP = {"cpu": 8, "mps": 16, "cuda": 512}


@dataclass(frozen=True, eq=False)
class EncodedBatch:
    scans: ScanBatch
    code: Code


@dataclass(frozen=True)
class Pass:
    batch: EncodedBatch
    row: int
    signs: Floats  # (3,): maps the scan's frame to the frame of this pass, and back
    up: Tensor  # (3,): the network's estimate, in the scan's frame; its norm is the certainty
    logits: dict[int, Floats] = field(default_factory=dict)  # of the blocks decoded so far, by block index


def _create_variant(scan: ScanBatch, pass_index: int) -> tuple[ScanBatch, Tensor]:
    """Return the input of the pass `pass_index` over a batch of size 1, and its (3,) axis signs."""
    table = AXIS_SIGNS_WITH_UP if scan.up.any() else AXIS_SIGNS
    signs = scan.points.new_tensor(table[pass_index % len(table)])
    if not pass_index:
        return scan, signs
    point_count = scan.points.shape[1]
    shift = pass_index * START_STRIDE
    order = (ops.fps(scan.points.roll(-shift, 1), point_count)[0] + shift) % point_count
    variant = scan._replace(
        points=scan.points[:, order] * signs,
        directions=scan.directions[:, order] * signs,
        up=scan.up * signs,
        projection=scan.projection * functional.pad(signs, (0, 1), value=1),
    )
    return variant, signs


def encode_passes(model: FieldModel, requests: Sequence[tuple[ScanBatch, int]]) -> list[Pass]:
    """Return a pass for each request, which is a batch of size 1 and a pass index."""
    device = model.device
    row_count = ROW_COUNT[device.type]
    passes = []
    for group in batched(requests, row_count):
        variants, signs = zip(*(_create_variant(*request) for request in group), strict=True)
        padded = variants + variants[-1:] * (row_count - len(variants))
        scans = ScanBatch(*(torch.cat(tensors).to(device) for tensors in zip(*padded, strict=True)))
        with use_mixed_precision(device):
            batch = EncodedBatch(scans, model.encode(scans))
        ups = batch.code.up.float().cpu()
        passes += [Pass(batch, row, sign.numpy(), ups[row] * sign) for row, sign in enumerate(signs)]
    return passes


def _decode_rows(model: FieldModel, chunks: Sequence[tuple[Pass, Indices]]) -> Tensor:
    """Return the padded logits of one call. All passes in `chunks` belong to one batch."""
    device = model.device
    row_count = ROW_COUNT[device.type]
    block_count = max(len(indices) for _, indices in chunks)
    block_count += -block_count % BLOCK_COUNT_STEP[device.type]
    queries = np.zeros((row_count, block_count, 3), np.float32)
    rows = np.zeros(row_count, np.int64)
    for index, (scan_pass, indices) in enumerate(chunks):
        queries[index, : len(indices)] = compute_block_centres(indices) * scan_pass.signs
        rows[index] = scan_pass.row

    batch = chunks[0][0].batch
    if row_count > 1:
        selection = torch.from_numpy(rows).to(device, non_blocking=True)
        scans = ScanBatch(*(tensor[selection] for tensor in batch.scans))
        batch = EncodedBatch(scans, batch.code.select(selection))
    with use_mixed_precision(device):
        logits = model.decode(
            batch.scans, batch.code, torch.from_numpy(queries).to(device, non_blocking=True)
        )
    return logits[: len(chunks)]


def decode_blocks(model: FieldModel, requests: Sequence[tuple[Pass, Indices]]) -> None:
    """Add to `Pass.logits` the blocks that it lacks. A request is a pass and block indices."""
    device_type = model.device.type
    chunks_by_batch = defaultdict(list)
    for scan_pass, indices in requests:
        missing = [row for row, index in enumerate(indices.tolist()) if index not in scan_pass.logits]
        for rows in map(list, batched(missing, MAX_ROW_BLOCKS[device_type])):
            chunks_by_batch[scan_pass.batch].append((scan_pass, indices[rows]))
    calls = [call for chunks in chunks_by_batch.values() for call in batched(chunks, ROW_COUNT[device_type])]
    # All calls are queued before the first result is copied, so the host waits for the device once.
    results = [_decode_rows(model, call) for call in calls]
    for call, result in zip(calls, results, strict=True):
        for (scan_pass, indices), logits in zip(call, result.float().cpu().numpy(), strict=True):
            blocks = logits[: len(indices)].reshape(-1, BLOCK_SIZE, BLOCK_SIZE, BLOCK_SIZE)
            blocks = np.flip(blocks, tuple(np.flatnonzero(scan_pass.signs < 0) + 1))
            scan_pass.logits.update(zip(indices.tolist(), blocks, strict=True))
