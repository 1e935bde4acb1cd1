"""The variable-length records (VLRs) that wf interprets. They are kept as bytes, which laspy leaves alone."""

import struct

import laspy
import numpy as np

from wfcli.io import metadata
from wfcli.io.crs import Crs
from wfcli.io.errors import FormatError

type VlrKey = tuple[str, int]

EXTRA_BYTES = ("LASF_Spec", 4)
WAVEFORMS = ("LASF_Spec", 65535)
LASZIP = ("laszip encoded", 22204)
WKT = ("LASF_Projection", 2112)
LIBLAS_WKT = ("liblas", 2112)
GEO_KEYS = ("LASF_Projection", 34735)
LAX_INDEX = ("LAStools", 30)
METADATA = ("wf", 1)

VLR_HEADER = struct.Struct("<2x16sHH32s")
EVLR_HEADER = struct.Struct("<2x16sHQ32s")
MAX_VLR_BYTES = 0xFFFF


def get_key(vlr: laspy.VLR) -> VlrKey:
    return vlr.user_id, vlr.record_id


def list_records(header: laspy.LasHeader, key: VlrKey | None = None) -> list[laspy.VLR]:
    """Return the VLRs and extended VLRs with `key`, or all of them."""
    return [vlr for vlr in [*header.vlrs, *(header.evlrs or ())] if key in (None, get_key(vlr))]


def get_payload(header: laspy.LasHeader, key: VlrKey) -> bytes:
    return next((vlr.record_data for vlr in list_records(header, key)), b"")


def replace_record(header: laspy.LasHeader, key: VlrKey, payload: bytes = b"", description: str = "") -> None:
    """Remove the records with `key`, and add one VLR unless `payload` is empty."""
    if len(payload) > MAX_VLR_BYTES:
        raise FormatError(
            f"{description} takes {len(payload):,} bytes, and a VLR has at most {MAX_VLR_BYTES:,}"
        )
    for records in (header.vlrs, header.evlrs or []):
        records[:] = [vlr for vlr in records if get_key(vlr) != key]
    if payload:
        header.vlrs.append(laspy.VLR(*key, description, payload))


def parse_metadata(header: laspy.LasHeader) -> metadata.Metadata:
    return metadata.parse_record(get_payload(header, METADATA))


def parse_crs(header: laspy.LasHeader) -> Crs | None:
    payload = get_payload(header, WKT) or get_payload(header, LIBLAS_WKT)
    wkt = payload.decode(errors="replace").split("\0")[0]
    directory = get_payload(header, GEO_KEYS)
    entries = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:].tolist()
    keys = {key: value for key, location, _, value in entries if key and location == 0}
    return Crs(wkt, keys, header.global_encoding.wkt) if wkt or keys else None
