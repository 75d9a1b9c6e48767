"""The meshes that `render` draws: the user's glTF files, or the built-in vehicles."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from boxplace.arrays import Floats
from boxplace.errors import BoxplaceError, suggest
from boxplace.meshes.mesh import Material, Mesh
from boxplace.meshes.vehicles import shapes
from boxplace.rendering.gltf import TEXTURES, read_scene
from boxplace.settings import VEHICLE_CLASSES

# glTF has y up and an asset's front towards z.
_OURS_FROM_GLTF = np.array([[0.0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
_FLOOR_SHARE = 0.03
_MAX_SQUAT = 1.25  # A vehicle is never much wider or taller than it is long.


@dataclass(frozen=True, eq=False)
class Asset:
    name: str
    mesh: Mesh  # For its shadow and, if it has no parts, for its picture.
    parts: tuple[Any, ...] = ()  # Of a glTF file, as trimesh's, with their own materials.


def mesh_files(folder: Path) -> dict[str, list[Path]]:
    """By class: `folder/car/*.glb` and so on."""
    if not folder.is_dir():
        raise BoxplaceError(f"{folder}: no such folder")
    found: dict[str, list[Path]] = {}
    for path in sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".glb", ".gltf")):
        name = path.relative_to(folder).parts[0].lower()
        if name not in VEHICLE_CLASSES:
            raise BoxplaceError(
                f"{path}: must lie in a folder that is named after its class; {suggest(name, VEHICLE_CLASSES)}"
            )
        found.setdefault(name, []).append(path)
    if not found:
        raise BoxplaceError(f"{folder}: holds no .glb or .gltf file")
    return found


@lru_cache(maxsize=16)
def load_gltf(path: Path) -> Asset:
    try:
        scene = read_scene(path)
        parts = [part.apply_transform(_OURS_FROM_GLTF) for part in scene.dump() if isinstance(part, trimesh.Trimesh)]
        parts = [_drawable(part) for part in _without_floor([part for part in parts if not _is_clear(part)])]
    except BoxplaceError:
        raise
    except Exception as error:  # trimesh lets through whatever its parsers meet.
        raise BoxplaceError(f"{path}: unreadable glTF ({type(error).__name__}: {error})") from None
    triangles_m: Floats = np.concatenate([np.zeros((0, 3, 3)), *(part.triangles for part in parts)])
    mesh = Mesh(triangles_m, np.full(len(triangles_m), Material.PAINT))
    if not len(triangles_m) or not (np.isfinite(mesh.size_m) & (mesh.size_m > 0)).all():
        raise BoxplaceError(f"{path}: holds no solid mesh")
    if mesh.size_m[1:].max() > _MAX_SQUAT * mesh.size_m[0]:
        raise BoxplaceError(f"{path}: is wider or taller than long; a vehicle must face +z, with +y up, as glTF says")
    return Asset(f"{path.parent.name}/{path.name}", mesh, tuple(parts))


def _is_clear(part: Any) -> bool:
    material = getattr(part.visual, "material", None)
    colour = getattr(material, "baseColorFactor", None)
    return colour is not None and colour[3] == 0 and getattr(material, "alphaMode", None) in ("BLEND", "MASK")


def _without_floor(parts: list[Any]) -> list[Any]:
    """Downloaded cars often stand on a shadow plane, which would count towards the label's size."""
    if len(parts) < 2:
        return parts
    floor_m, height_m = min(part.bounds[0, 2] for part in parts), max(part.extents[2] for part in parts)
    return [part for part in parts if part.bounds[1, 2] - floor_m > _FLOOR_SHARE * height_m]


def _drawable(part: Any) -> Any:
    """pyrender takes only RGB and RGBA textures, and only with coordinates."""
    if part.visual.kind == "texture":
        for name in TEXTURES:
            if (image := getattr(part.visual.material, name, None)) is not None:
                setattr(part.visual.material, name, None if part.visual.uv is None else image.convert("RGBA"))
    return part


class Assets:
    def __init__(self, folder: Path | None) -> None:
        self.files = mesh_files(folder) if folder else {}
        self.counts = {name: len(group) for name, group in (self.files or shapes()).items()}

    def get(self, vehicle_class: str, number: int) -> Asset:
        if self.files:
            return load_gltf(self.files[vehicle_class][number])
        return Asset(f"built-in/{vehicle_class}-{number}", shapes()[vehicle_class][number])
