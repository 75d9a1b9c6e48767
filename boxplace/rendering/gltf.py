"""Reads a glTF file, once its header shows that it keeps to its own folder and to the limits."""

import io
import math
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
import trimesh
from PIL import Image

from boxplace.datasets.pictures import MAX_PICTURE_PX, TOO_MANY_PIXELS
from boxplace.errors import BoxplaceError

MAX_MESH_BYTES, MAX_TRIANGLES, MAX_PARTS, MAX_DEPTH = 500_000_000, 5_000_000, 10_000, 100
MAX_TEXTURES_PX = 1_000_000_000  # Each part has a copy of its own.
TEXTURES = ("baseColorTexture", "emissiveTexture", "metallicRoughnessTexture", "normalTexture", "occlusionTexture")
_TEXTURE_SIDE_PX = 2048  # No vehicle is drawn larger.
_ELEMENT_NUMBERS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
_STRIP = 5
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _File(msgspec.Struct):
    uri: str = "data:"  # Without one it lies in the .glb.


class _View(msgspec.Struct, rename="camel"):
    byte_length: _Count


class _Accessor(msgspec.Struct):
    count: _Count
    type: str


class _Primitive(msgspec.Struct):
    attributes: dict[str, _Count]
    indices: _Count | None = None
    mode: int = 4


class _Mesh(msgspec.Struct):
    primitives: list[_Primitive]


class _Node(msgspec.Struct):
    mesh: _Count | None = None
    children: list[_Count] = []


class _Header(msgspec.Struct, rename="camel"):
    buffers: list[_File] = []
    images: list[_File] = []
    buffer_views: list[_View] = []
    accessors: list[_Accessor] = []
    meshes: list[_Mesh] = []
    nodes: list[_Node] = []


def read_scene(path: Path) -> Any:
    """As trimesh's scene. On a damaged file it raises whatever the parsers do."""
    _limit(path, path.stat().st_size, MAX_MESH_BYTES, "bytes")
    content = path.read_bytes()
    is_binary = content.startswith(b"glTF")
    text = content[20 : 20 + int.from_bytes(content[12:16], "little")] if is_binary else content
    header = msgspec.json.decode(text.decode("utf-8-sig"), type=_Header)
    _check_amounts(path, header)
    _check_tree(path, header.nodes)
    # trimesh would pass over a texture that it cannot find, and would not decode a URI's %20.
    files = {file.uri: _beside(path, file.uri) for file in (*header.buffers, *header.images) if file.uri[:5] != "data:"}
    sizes = (files[file.uri].stat().st_size for file in (*header.buffers, *header.images) if file.uri in files)
    _limit(path, len(content) + sum(sizes), MAX_MESH_BYTES, "bytes, with the files that it names")
    resolver = {uri: file.read_bytes() for uri, file in files.items()}
    scene = trimesh.load_scene(io.BytesIO(content), "glb" if is_binary else "gltf", resolver)
    _shrink_textures(path, scene)
    return scene


def _limit(path: Path, amount: int, most: int, what: str) -> None:
    if amount > most:
        raise BoxplaceError(f"{path}: has more than the limit of {most:,} {what}")


def _check_amounts(path: Path, header: _Header) -> None:
    """A few bytes can name the same data many times over, or an array of zeros of any length."""
    numbers = sum(accessor.count * _ELEMENT_NUMBERS[accessor.type] for accessor in header.accessors)
    viewed_bytes = sum(view.byte_length for view in header.buffer_views)
    _limit(path, max(4 * numbers, viewed_bytes), MAX_MESH_BYTES, "bytes, once unpacked")
    used = [header.meshes[node.mesh] for node in header.nodes if node.mesh is not None]
    for meshes in (header.meshes, used):
        _limit(path, max(len(header.nodes), sum(len(mesh.primitives) for mesh in meshes)), MAX_PARTS, "nodes or parts")
        triangles = sum(_triangles(part, header.accessors) for mesh in meshes for part in mesh.primitives)
        _limit(path, triangles, MAX_TRIANGLES, "triangles")


def _triangles(part: _Primitive, accessors: list[_Accessor]) -> int:
    corners = max(accessors[n].count for n in (part.attributes["POSITION"], part.indices) if n is not None)
    return corners if part.mode == _STRIP else corners // 3


def _check_tree(path: Path, nodes: list[_Node]) -> None:
    children = [child for node in nodes for child in node.children]
    level, depth, reached = set(range(len(nodes))) - set(children), 0, 0
    while level and len(set(children)) == len(children):
        depth, reached = depth + 1, reached + len(level)
        _limit(path, depth, MAX_DEPTH, "levels of nodes")
        level = {child for number in level for child in nodes[number].children}
    if reached < len(nodes):
        raise BoxplaceError(f"{path}: its nodes are no tree: one has two parents, or is its own ancestor")


def _beside(path: Path, uri: str) -> Path:
    name = Path(unquote(uri).replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts or ":" in name.parts[0]:
        raise BoxplaceError(f"{path}: '{uri}' leads out of its folder")
    if not (path.parent / name).is_file():
        raise BoxplaceError(f"{path}: names the file '{uri}', which is missing")
    return path.parent / name


def _shrink_textures(path: Path, scene: Any) -> None:
    """Until now only their headers have been read."""
    parts = (scene.geometry[scene.graph[node][1]] for node in scene.graph.nodes_geometry)
    materials = [getattr(part.visual, "material", None) for part in parts]
    images: list[Image.Image] = [image for m in materials for name in TEXTURES if (image := getattr(m, name, None))]
    if any(math.prod(image.size) > MAX_PICTURE_PX for image in images):
        raise BoxplaceError(f"{path}: has a texture that is {TOO_MANY_PIXELS}")
    kept_px = sum(min(math.prod(image.size), _TEXTURE_SIDE_PX**2) for image in images)
    _limit(path, kept_px, MAX_TEXTURES_PX, "texture pixels over all its parts")
    for image in images:
        image.thumbnail((_TEXTURE_SIDE_PX, _TEXTURE_SIDE_PX))
