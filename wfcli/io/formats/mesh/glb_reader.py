"""Reads the default scene of a GLB file as one mesh, with node transforms applied.

trimesh is not used: it ignores normalised positions and returns zeros for compressed ones.
"""

import io
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wfcli.io.errors import FormatError
from wfcli.io.formats.mesh.container import Mesh, concatenate_meshes
from wfcli.io.formats.mesh.glb_accessors import COMPONENT_TYPES, DISPLAY_TRANSFORM_KEY, GlbFile
from wfcli.io.formats.mesh.texture import (
    NO_IMAGE,
    Texture,
    TextureImage,
    WrapMode,
    convert_unit_colors,
    decode_srgb,
    encode_srgb,
    read_pixels,
)

log = logging.getLogger(__name__)

_TRIANGLES = 4
_TRIANGLE_STRIP = 5
_TRIANGLE_FAN = 6
_WRAP_MODES: dict[int, WrapMode] = {33071: "clamp", 33648: "mirror"}
# Required extensions with these prefixes do not change the geometry, or are implemented here.
_SUPPORTED_EXTENSIONS = (
    "KHR_mesh_quantization",
    "EXT_mesh_gpu_instancing",
    "KHR_materials_",
    "KHR_lights_",
    "KHR_texture_",
    "EXT_texture_",
)


def read_glb(path: Path) -> Mesh:
    file = GlbFile(path)
    for extension in file.document.get("extensionsRequired", []):
        if not extension.startswith(_SUPPORTED_EXTENSIONS):
            cause = (
                "is compressed with Draco" if "draco" in extension else "requires an unsupported extension"
            )
            raise FormatError(f"{cause} ({extension}); export it without that extension")
    images: dict[int, TextureImage | None] = {}
    primitives = []
    part_names: list[str] = []
    face_parts = []
    for node, transform in _iterate_mesh_nodes(file):
        definition = file.get_entry("meshes", node["mesh"])
        weights = node.get("weights", definition.get("weights", []))
        for primitive in definition["primitives"]:
            if "POSITION" in primitive["attributes"]:
                primitives.append(_read_primitive(file, primitive, transform, weights, images))
                face_parts.append(np.full(len(primitives[-1].faces), len(part_names)))
        part_names.append(str(node.get("name", "")))
    if not primitives:
        raise FormatError("its scene has no mesh and no points")
    mesh = replace(concatenate_meshes(primitives), texture=_concatenate_textures(primitives))
    if any(part_names) or len(part_names) > 1:
        mesh = replace(mesh, part_names=tuple(part_names), face_parts=np.concatenate(face_parts))
    for index in _get_root_indices(file):
        if display := _get_display_settings(file.get_entry("nodes", index)):
            up = None if display["up"] is None else np.array(display["up"], np.float64)
            mesh = replace(mesh, up=up, metres_per_unit=display["metres_per_unit"])
    return mesh


def _get_root_indices(file: GlbFile) -> list[int]:
    if file.document.get("scenes"):
        return file.get_entry("scenes", file.document.get("scene", 0)).get("nodes", [])
    nodes = file.document.get("nodes", [])
    children = {child for node in nodes for child in node.get("children", [])}
    return [index for index in range(len(nodes)) if index not in children]


def _get_display_settings(node: dict[str, Any]) -> dict[str, Any] | None:
    extras = node.get("extras")
    return extras.get(DISPLAY_TRANSFORM_KEY) if isinstance(extras, dict) else None


def _iterate_mesh_nodes(file: GlbFile) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Yield each instance of a mesh with its 4 x 4 transform to the scene's frame."""
    stack = [(index, np.eye(4)) for index in reversed(_get_root_indices(file))]
    visited = set()
    while stack:
        index, transform = stack.pop()
        if index in visited:
            raise FormatError(f"damaged: nodes[{index}] has several parents or is its own ancestor")
        visited.add(index)
        node = file.get_entry("nodes", index)
        if not _get_display_settings(node):
            transform = transform @ _get_local_transform(node)
        stack += [(child, transform) for child in reversed(node.get("children", []))]
        if "mesh" not in node:
            continue
        if "skin" in node:
            log.warning("%s: a skinned mesh is read in its bind pose", file.path)
            yield node, np.eye(4)
        elif instancing := node.get("extensions", {}).get("EXT_mesh_gpu_instancing"):
            arrays = {
                key.lower(): file.read_accessor(value) for key, value in instancing["attributes"].items()
            }
            for row in zip(*arrays.values(), strict=True):
                yield node, transform @ _get_local_transform(dict(zip(arrays, row, strict=True)))
        else:
            yield node, transform


def _get_local_transform(node: dict[str, Any]) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    transform = np.eye(4)
    if "rotation" in node:
        from scipy.spatial.transform import Rotation

        transform[:3, :3] = Rotation.from_quat(node["rotation"]).as_matrix()
    transform[:3, :3] *= node.get("scale", 1)
    transform[:3, 3] = node.get("translation", 0)
    return transform


def _assemble_triangles(indices: np.ndarray, mode: int) -> np.ndarray:
    """Return the (F, 3) faces of a primitive. Points and lines have none."""
    if mode == _TRIANGLES:
        if len(indices) % 3:
            raise FormatError(f"damaged: a triangle list has {len(indices):,} indices, not a multiple of 3")
        return indices.reshape(-1, 3)
    if mode not in (_TRIANGLE_STRIP, _TRIANGLE_FAN) or len(indices) < 3:
        return np.empty((0, 3), np.int64)
    faces = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    if mode == _TRIANGLE_FAN:
        faces[:, 0] = indices[0]
    else:
        faces[1::2] = faces[1::2][:, [0, 2, 1]]
    # Degenerate triangles only connect one strip to the next.
    return faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _read_primitive(
    file: GlbFile,
    primitive: dict[str, Any],
    transform: np.ndarray,
    morph_weights: list[float],
    images: dict[int, TextureImage | None],
) -> Mesh:
    attributes = primitive["attributes"]
    positions = file.read_accessor(attributes["POSITION"]).astype(np.float64)
    for weight, target in zip(morph_weights, primitive.get("targets", []), strict=False):
        if weight and "POSITION" in target:
            positions += weight * file.read_accessor(target["POSITION"])
    if "indices" in primitive:
        indices = file.read_accessor(primitive["indices"])[:, 0].astype(np.int64)
    else:
        indices = np.arange(len(positions))
    faces = _assemble_triangles(indices, primitive.get("mode", _TRIANGLES))
    if np.linalg.det(transform[:3, :3]) < 0:
        faces = faces[:, ::-1]
    mesh = Mesh(positions @ transform[:3, :3].T + transform[:3, 3], faces)
    if "_SYNTHETIC" in attributes:
        mesh = replace(mesh, synthetic=file.read_accessor(attributes["_SYNTHETIC"])[:, 0] > 0.5)
    if "_CONFIDENCE" in attributes:
        mesh = replace(mesh, confidence=file.read_accessor(attributes["_CONFIDENCE"])[:, 0])
    mesh = _add_colors(file, primitive, mesh, images)
    if "indices" not in primitive or file.position_use_counts[attributes["POSITION"]] == 1:
        return mesh
    # Primitives may share one vertex array, of which each uses a part.
    is_used = np.zeros(len(positions), bool)
    is_used[indices] = True
    return mesh.select_vertices(is_used)


def _add_colors(
    file: GlbFile, primitive: dict[str, Any], mesh: Mesh, images: dict[int, TextureImage | None]
) -> Mesh:
    """The base colour is the product of the vertex colour, the material's factor and its texture."""
    attributes = primitive["attributes"]
    material = file.get_entry("materials", primitive["material"]) if "material" in primitive else {}
    parameters = material.get("pbrMetallicRoughness", {})
    legacy_parameters = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    factor = parameters.get("baseColorFactor") or legacy_parameters.get("diffuseFactor")
    reference = parameters.get("baseColorTexture") or legacy_parameters.get("diffuseTexture")
    colors = np.ones(mesh.vertices.shape) * (factor[:3] if factor else 1)
    if "COLOR_0" in attributes:
        colors *= _read_linear_colors(file, attributes["COLOR_0"])
    vertex_colors = convert_unit_colors(encode_srgb(colors))
    if reference and len(mesh.faces):
        if reference["index"] not in images:
            images[reference["index"]] = _read_image(file, reference["index"])
        image = images[reference["index"]]
        uv = _read_uv(file, attributes, reference)
        if image is not None and uv is not None:
            image_indices = np.zeros(len(mesh.faces), np.intp)
            texture = Texture(vertex_colors[mesh.faces], uv[mesh.faces], image_indices, [image])
            return replace(mesh, texture=texture)
    return replace(mesh, colors=vertex_colors) if factor or "COLOR_0" in attributes else mesh


def _read_linear_colors(file: GlbFile, accessor_index: int) -> np.ndarray:
    """glTF defines them as linear. But 8 bits are too few for that, and trimesh stores sRGB in them."""
    colors = file.read_accessor(accessor_index)[:, :3]
    component_type = COMPONENT_TYPES[file.get_entry("accessors", accessor_index)["componentType"]]
    return decode_srgb(colors) if np.dtype(component_type).itemsize == 1 else colors


def _read_uv(file: GlbFile, attributes: dict[str, int], reference: dict[str, Any]) -> np.ndarray | None:
    transform = reference.get("extensions", {}).get("KHR_texture_transform", {})
    name = f"TEXCOORD_{transform.get('texCoord', reference.get('texCoord', 0))}"
    if name not in attributes:
        return None
    angle = transform.get("rotation", 0)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    scaled = file.read_accessor(attributes[name]) * np.array(transform.get("scale", 1.0))
    return (scaled @ rotation.T + transform.get("offset", 0)).astype(np.float32)


def _read_image(file: GlbFile, texture_index: int) -> TextureImage | None:
    texture = file.get_entry("textures", texture_index)
    sources = [
        entry["source"] for entry in (texture, *texture.get("extensions", {}).values()) if "source" in entry
    ]
    if not sources:
        return None
    image = file.get_entry("images", sources[0])
    try:
        data = file.read_uri(image["uri"]) if "uri" in image else file.read_buffer_view(image["bufferView"])
    except FormatError as error:
        log.warning("%s: %s, so that texture's colours are omitted", file.path, error)
        return None
    pixels = read_pixels(io.BytesIO(data), file.path)
    if pixels is None:
        return None
    sampler = file.get_entry("samplers", texture["sampler"]) if "sampler" in texture else {}
    wrap_u, wrap_v = (_WRAP_MODES.get(sampler.get(key, 0), "repeat") for key in ("wrapS", "wrapT"))
    return TextureImage(pixels, (wrap_u, wrap_v))


def _concatenate_textures(primitives: list[Mesh]) -> Texture | None:
    if all(primitive.texture is None for primitive in primitives):
        return None
    images: dict[TextureImage, int] = {}
    corner_colors = []
    corner_uv = []
    image_indices = []
    for primitive in primitives:
        face_count = len(primitive.faces)
        texture = primitive.texture
        image_index = NO_IMAGE
        if texture is not None:
            image_index = images.setdefault(texture.images[0], len(images))
        else:
            texture = Texture.from_face_colors(np.full((face_count, 3), 255, np.uint8))
            if primitive.colors is not None:
                texture = replace(texture, corner_colors=primitive.colors[primitive.faces])
        corner_colors.append(texture.corner_colors)
        corner_uv.append(texture.corner_uv)
        image_indices.append(np.full(face_count, image_index))
    return Texture(
        np.concatenate(corner_colors), np.concatenate(corner_uv), np.concatenate(image_indices), list(images)
    )
