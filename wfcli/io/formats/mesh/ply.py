"""PLY meshes. The header and the vertex element are parsed as a cloud's are."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from wfcli.io import fields, metadata
from wfcli.io.cloud import Cloud
from wfcli.io.errors import FormatError
from wfcli.io.formats import ply
from wfcli.io.formats.mesh.container import Mesh
from wfcli.io.formats.mesh.polygons import triangulate_polygons
from wfcli.io.formats.mesh.texture import NO_IMAGE, Texture, TextureImage, find_referenced_file, read_pixels
from wfcli.io.formats.ply_elements import parse_lists
from wfcli.io.formats.ply_header import Element, Header, Property

_UV_NAMES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"))


def get_face_element(cloud: Cloud) -> Element | None:
    """Return the non-empty face element of the PLY file that `cloud` was read from."""
    elements = cloud.source.layout.elements
    return next((element for element in elements if element.name == "face" and element.count), None)


def read_ply(path: Path) -> Mesh:
    cloud = ply.read(path)
    mark_field = fields.find_mark_field(cloud.attributes)
    mesh = Mesh(
        cloud.points,
        np.empty((0, 3), np.int64),
        fields.get_byte_colours(cloud.attributes),
        cloud.attributes[mark_field] if mark_field else None,
        cloud.confidence,
        crs=cloud.source.crs,
    )
    element = get_face_element(cloud)
    if element is None:
        return mesh
    list_names = [p.name for p in element.properties if p.length_code and p.code[0] != "f"]
    if not list_names:
        raise FormatError("its faces have no list of vertex indices")
    name = next((name for name in list_names if name.startswith("vertex_ind")), list_names[0])
    records = parse_lists(element, cloud.source.layout.encoding, element.body)[0]
    faces, polygon_indices, corners = triangulate_polygons(cloud.points, records[name])

    face_attributes = {p.name: records[p.name] for p in element.properties if not p.length_code}
    if images := _read_images(cloud.source.layout, path):
        corner_uv = _get_corner_uv(cloud, records, faces, polygon_indices, corners)
        if corner_uv is not None:
            numbers = face_attributes.get("texnumber", np.zeros(element.count, int))[polygon_indices]
            return replace(
                mesh, faces=faces, colors=None, texture=_create_texture(corner_uv, numbers, images)
            )
    if mesh.colors is None and (face_colors := fields.get_byte_colours(face_attributes)) is not None:
        return replace(mesh, faces=faces, texture=Texture.from_face_colors(face_colors[polygon_indices]))
    return replace(mesh, faces=faces)


def _read_images(header: Header, path: Path) -> dict[int, TextureImage]:
    """Return the images of MeshLab's "comment TextureFile NAME" lines that can be read, by line index."""
    comments = (comment.split(maxsplit=2) for comment in header.comments)
    names = [tokens[2] for tokens in comments if len(tokens) == 3 and tokens[1].lower() == "texturefile"]
    images = {}
    for index, name in enumerate(names):
        image_path = find_referenced_file(name.strip(), path)
        if image_path and (pixels := read_pixels(image_path, path)) is not None:
            images[index] = TextureImage(pixels)
    return images


def _get_corner_uv(
    cloud: Cloud, records: np.ndarray, faces: np.ndarray, polygon_indices: np.ndarray, corners: np.ndarray
) -> np.ndarray | None:
    if "texcoord" in (records.dtype.names or ()):
        starts = np.cumsum([0, *(len(row) // 2 for row in records["texcoord"])])
        uv = np.concatenate(list(records["texcoord"])).reshape(-1, 2)
        return uv[starts[polygon_indices, None] + corners] if len(uv) >= 3 * len(records) else None
    for names in _UV_NAMES:
        if actual_names := fields.find_fields(cloud.attributes, *names):
            return fields.stack_fields(cloud.attributes, actual_names)[faces]
    return None


def _create_texture(corner_uv: np.ndarray, numbers: np.ndarray, images: dict[int, TextureImage]) -> Texture:
    image_indices = np.full(len(numbers), NO_IMAGE)
    for index, number in enumerate(images):
        image_indices[numbers == number] = index
    corner_colors = np.broadcast_to(np.uint8(255), (len(numbers), 3, 3))
    top_left_uv = (corner_uv * [1, -1] + [0, 1]).astype(np.float32)
    return Texture(corner_colors, top_left_uv, image_indices, list(images.values()))


def write_ply(mesh: Mesh, path: Path) -> None:
    columns = dict(zip(("x", "y", "z"), mesh.vertices.T, strict=True))
    if mesh.colors is not None:
        columns.update(zip(("red", "green", "blue"), mesh.colors.T, strict=True))
    # CloudCompare loads the properties that are named scalar_*.
    if mesh.synthetic is not None:
        columns["scalar_synthetic"] = mesh.synthetic.astype(np.uint8)
    if mesh.confidence is not None:
        columns["scalar_confidence"] = mesh.confidence
    record_type = [(name, values.dtype.newbyteorder("<")) for name, values in columns.items()]
    vertex_records = np.rec.fromarrays(list(columns.values()), dtype=record_type)
    face_records = np.empty(len(mesh.faces), [("length", "u1"), ("corners", "<i4", 3)])
    face_records["length"] = 3
    face_records["corners"] = mesh.faces
    elements = [
        Element("vertex", len(mesh.vertices), [Property(name, dtype.str[1:]) for name, dtype in record_type]),
        Element("face", len(mesh.faces), [Property("vertex_indices", "i4", "u1")]),
    ]
    record = {metadata.CRS: mesh.crs.to_wkt() if mesh.crs else ""}
    comments = [f"comment {line}" for line in metadata.format_comments(record)]
    with path.open("wb") as stream:
        stream.write(Header("binary_little_endian", comments, elements).to_bytes())
        stream.writelines([vertex_records.data, face_records.data])
