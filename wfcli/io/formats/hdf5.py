"""HDF5: an N x 3 dataset, a table, or one dataset per axis. Datasets in the same group are attributes."""

import posixpath
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np

from wfcli.io import fields, metadata, records
from wfcli.io.atomic_write import write_atomically
from wfcli.io.cloud import Cloud
from wfcli.io.errors import FormatError, wrap_parser_errors
from wfcli.io.fields.axes import find_named_axes, select_named_fields
from wfcli.io.fields.inference import is_self_describing
from wfcli.io.formats import npy
from wfcli.io.formats.options import ReadOptions, WriteOptions
from wfcli.io.formats.rows import build_text_array
from wfcli.io.limits import check_point_count
from wfcli.io.precision import choose_coordinate_type

type _Datasets = dict[str, h5py.Dataset]

_COORDINATE_DATASET_NAMES = ("data", "points", "xyz", "pos", "coords", "vertices", "pointcloud")
_METADATA_ATTRIBUTE = "wf"


@dataclass(frozen=True)
class Layout:
    group: str = "/"
    # The dataset with the coordinates; None if each axis has its own.
    name: str | None = "data"
    is_table: bool = False
    # The attributes that are columns of that dataset.
    inner_names: tuple[str, ...] = ()
    unread_content: tuple[str, ...] = ()


def read(path: Path, options: ReadOptions) -> Cloud:
    with wrap_parser_errors("a complete HDF5 file"), h5py.File(path, "r", locking=False) as file:
        datasets, external_links = _list_datasets(file)
        names = _find_coordinate_datasets(datasets, external_links, options)
        cloud, layout = _read_coordinates({name: datasets[name] for name in names}, path, options)
        record = _parse_metadata(file)
        original_names = record.get(metadata.FIELD_NAMES, {})
        row_shape = (cloud.grid.height, cloud.grid.width) if cloud.grid else (len(cloud),)
        coordinate_datasets = [datasets[name] for name in names]
        unread = external_links
        no_data = {}
        for name, dataset in datasets.items():
            if dataset in coordinate_datasets:
                continue
            if posixpath.dirname(name) != layout.group or not _is_attribute(dataset, row_shape):
                unread.append(name)
                continue
            stored_name = posixpath.basename(name)
            key = fields.make_unique_name(str(original_names.get(stored_name, stored_name)), cloud.attributes)
            values = _read_values(dataset)
            cloud.attributes[key] = values.reshape(len(cloud), *values.shape[len(row_shape) :])
            if fill_values := _list_fill_values(dataset):
                no_data[key] = np.asarray(fill_values[0])
        nodes = (file, file[layout.group], *datasets.values())
        if any(key != _METADATA_ATTRIBUTE for node in nodes for key in node.attrs):
            unread.append("HDF5 attributes")
    cloud.source = replace(
        cloud.source,
        format="hdf5",
        layout=replace(layout, unread_content=tuple(unread)),
        format_specific_content=tuple(unread),
        no_data=no_data,
        **records.parse_source_metadata(record),
    )
    return cloud


def read_metadata(path: Path) -> metadata.Metadata:
    with wrap_parser_errors("a complete HDF5 file"), h5py.File(path, "r", locking=False) as file:
        return _parse_metadata(file)


def _parse_metadata(file: h5py.File) -> metadata.Metadata:
    return metadata.parse_record(str(file.attrs.get(_METADATA_ATTRIBUTE, "")))


def _list_datasets(file: h5py.File) -> tuple[_Datasets, list[str]]:
    """Return the datasets under all their names, and the names of the links to other files."""
    links: dict[str, object] = {}
    file.visititems_links(lambda name, link: links.update({f"/{name}": link}))
    hard_names = [name for name, link in links.items() if isinstance(link, h5py.HardLink)]
    nodes = {name: file[name] for name in hard_names}
    datasets = {n: d for n, d in nodes.items() if isinstance(d, h5py.Dataset) and d.shape is not None}
    for name, link in links.items():
        if isinstance(link, h5py.SoftLink):
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), link.path))
            if target in datasets:
                datasets[name] = datasets[target]
    return datasets, [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]


def _find_coordinate_datasets(
    datasets: _Datasets, external_links: list[str], options: ReadOptions
) -> list[str]:
    """Return the name of one dataset, or of three."""
    named = []
    unnamed = []
    vectors_by_group: dict[str, list[str]] = {}
    for name, dataset in datasets.items():
        group, base_name = posixpath.split(name)
        field_names = dataset.dtype.names or ()
        is_array = dataset.ndim >= 2 and dataset.dtype.kind in "iuf"
        is_table = find_named_axes(field_names) or select_named_fields(field_names, options.names)
        if is_table or (is_array and fields.normalise_name(base_name) in _COORDINATE_DATASET_NAMES):
            named.append([name])
        elif is_array and dataset.shape[-1] == 3 and not _is_appearance_or_normal(base_name):
            unnamed.append([name])
        elif dataset.ndim == 1:
            vectors_by_group.setdefault(group, []).append(base_name)
    for group, members in vectors_by_group.items():
        axes = select_named_fields(members, options.names) or [members[i] for i in find_named_axes(members)]
        if axes:
            named.append([posixpath.join(group, axis) for axis in axes])
    # Links give one dataset several names.
    candidates = list({datasets[names[0]]: names for names in reversed(named or unnamed)}.values())
    if len(candidates) == 1:
        return candidates[0]
    if external_links and not candidates:
        raise FormatError(f"{external_links[0]} is a link to another file; copy its values into this one")
    listed_names = sorted(names[0] for names in candidates) or list(datasets)
    listing = ", ".join(f"{name} {datasets[name].shape}" for name in listed_names[:6]) or "no datasets"
    cause = "has several clouds" if candidates else "has no N x 3 dataset, nor x, y and z"
    raise FormatError(f"{cause}: {listing}; save one as 'data'")


def _is_appearance_or_normal(name: str) -> bool:
    probe = {name: np.empty((0, 3))}
    return bool(fields.find_colour_fields(probe) or fields.find_normal_fields(probe))


def _is_attribute(dataset: h5py.Dataset, row_shape: tuple[int, ...]) -> bool:
    is_number_or_text = dataset.dtype.kind in "biuf" or h5py.check_string_dtype(dataset.dtype)
    return bool(is_number_or_text) and dataset.shape[: len(row_shape)] == row_shape


def _read_coordinates(datasets: _Datasets, path: Path, options: ReadOptions) -> tuple[Cloud, Layout]:
    name, dataset = next(iter(datasets.items()))
    group, base_name = posixpath.split(name)
    _check_storage(dataset)
    if len(datasets) == 3:
        check_point_count(len(dataset), options.max_points)
        if len({other.shape for other in datasets.values()}) > 1:
            raise FormatError(f"{', '.join(datasets)} have different lengths")
        columns = {posixpath.basename(n): _mask_fill_values(d, _read_values(d)) for n, d in datasets.items()}
        return records.build_cloud_from_columns(columns, list(columns)), Layout(group, None)
    npy.check_shape(dataset.shape, dataset.dtype, options)
    cloud = npy.build_cloud_from_array(_mask_fill_values(dataset, _read_values(dataset)), path, options)
    return cloud, Layout(group, base_name, bool(dataset.dtype.names), tuple(cloud.attributes))


def _check_storage(dataset: h5py.Dataset) -> None:
    """HDF5 would return fill values for the rows that were never written, however many the shape has."""
    if dataset.external or dataset.is_virtual:
        raise FormatError(f"{dataset.name} is stored in other files; copy its values into this one")
    if dataset.chunks:
        chunk_count = np.prod(np.ceil(np.divide(dataset.shape, dataset.chunks)))
        is_complete = dataset.id.get_num_chunks() >= chunk_count
    else:
        is_complete = dataset.id.get_storage_size() >= dataset.nbytes
    if not is_complete:
        raise FormatError(f"truncated: {dataset.name} has shape {dataset.shape}, but not all of it is stored")


def _list_fill_values(dataset: h5py.Dataset) -> list:
    """Return the values that mean "missing": netCDF's attributes, and a fill value other than HDF5's 0."""
    if dataset.dtype.kind not in "iuf":
        return []
    declared = [dataset.attrs[key] for key in ("_FillValue", "missing_value") if key in dataset.attrs]
    values = [value for entry in declared for value in np.ravel(entry) if isinstance(value, np.number)]
    return [*values, dataset.fillvalue] if dataset.fillvalue else values


def _mask_fill_values(dataset: h5py.Dataset, values: np.ndarray) -> np.ndarray:
    """Return coordinates with NaN where they are missing, and with netCDF's scale and offset applied."""
    if dataset.dtype.names:
        return values
    is_missing = np.isin(values, fill_values) if (fill_values := _list_fill_values(dataset)) else None
    if "scale_factor" in dataset.attrs or "add_offset" in dataset.attrs:
        scale = np.asarray(dataset.attrs.get("scale_factor", 1), np.float64)
        values = values * scale + np.asarray(dataset.attrs.get("add_offset", 0), np.float64)
    return np.where(is_missing, np.nan, values) if is_missing is not None and is_missing.any() else values


def _read_values(dataset: h5py.Dataset) -> np.ndarray:
    _check_storage(dataset)
    if h5py.check_string_dtype(dataset.dtype):
        strings = dataset.asstr("utf-8", errors="replace")[()]
        return build_text_array(strings.ravel()).reshape(dataset.shape)
    return dataset[()]


def write(cloud: Cloud, path: Path, options: WriteOptions) -> list[str]:
    """Return descriptions of what the file could not store."""
    layout = cloud.source.layout if cloud.source.format == "hdf5" else Layout()
    omitted = list(layout.unread_content)
    attributes = records.select_numbers_and_text(records.get_output_attributes(cloud, "hdf5"), omitted)
    coordinate_type = choose_coordinate_type(cloud, "hdf5", path, options.float32)
    inner_attributes = {name: attributes[name] for name in layout.inner_names if name in attributes}
    columns, axes = records.add_coordinate_columns(cloud, "hdf5", inner_attributes)
    if layout.name is None:
        datasets = {name: values.astype(coordinate_type) for name, values in columns.items()}
    elif layout.is_table:
        dtype = records.build_record_type(columns, axes, coordinate_type)
        datasets = {layout.name: records.build_structured_array(columns, dtype)}
    else:
        if not is_self_describing(columns, is_xyz=True) or axes != list(columns)[:3]:
            inner_attributes = {}
        datasets = {
            layout.name: np.column_stack([cloud.points.astype(coordinate_type), *inner_attributes.values()])
        }

    original_names = {}
    fill_values = {}
    for name, values in attributes.items():
        if name in inner_attributes:
            continue
        stored_name = name.replace("/", "_").replace("\0", "").strip(".") or "unnamed"
        if fields.normalise_name(stored_name) in _COORDINATE_DATASET_NAMES:
            stored_name += "_attribute"
        stored_name = fields.make_unique_name(stored_name, datasets)
        datasets[stored_name] = values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values
        if stored_name != name:
            original_names[stored_name] = name
        if cloud.source.format == "hdf5" and name in cloud.source.no_data:
            fill_values[stored_name] = cloud.source.no_data[name]

    # The file is built in memory, because HDF5 crashes the process when a write fails, as on a full disk.
    image = BytesIO()
    with h5py.File(image, "w") as file:
        group = file.require_group(layout.group)
        for name, values in datasets.items():
            group.create_dataset(name, data=values, fillvalue=fill_values.get(name), track_times=False)
        if record := metadata.encode_record(options.metadata | {metadata.FIELD_NAMES: original_names}):
            file.attrs[_METADATA_ATTRIBUTE] = record
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(image.getvalue())
    return omitted
