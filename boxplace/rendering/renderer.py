"""Draws one vehicle with pyrender, headless on EGL."""

import os
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from boxplace.arrays import Floats
from boxplace.blending.blend import spread_colours
from boxplace.blending.sun import Sun
from boxplace.errors import BoxplaceError
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.meshes.mesh import COLOURS, LAMPS, Material
from boxplace.rendering.assets import Asset

INSTALL = "apt-get install libegl1 libgl1 libgl1-mesa-dri libglu1-mesa"
_DEPTH_RANGE_M = (0.5, 300)  # A nearer start costs the precision that keeps lamps in front of the body.
_OVERSAMPLING = 2
_CANVAS_PX = 1024  # One size for all, since each new size costs new buffers.
_GL_FROM_CAMERA = np.diag([1.0, -1, -1, 1])
_ROUGHNESS = {Material.PAINT: 0.35, Material.GLASS: 0.15, Material.METAL: 0.4}
_AMBIENT, _SKY, _SUN = 0.25, 0.9, 1.8


@dataclass(frozen=True, eq=False)
class Drawing:
    colour: Floats
    alpha: Floats
    depth_m: Floats  # 0 beside the vehicle.


@cache
def _offscreen() -> tuple[Any, Any]:
    os.environ.setdefault("PYOPENGL_PLATFORM", "egl")
    # The segmenter will need it, and it loads Triton, whose LLVM crashes if Mesa's was loaded first.
    import_module("torchvision")
    try:
        import pyrender
        from OpenGL.arrays.ctypesparameters import CtypesParameterHandler

        # pyrender pins a PyOpenGL that knows `byref` by an old name, and so could load no texture.
        CtypesParameterHandler().register(CtypesParameterHandler.HANDLED_TYPES)
        return pyrender, pyrender.OffscreenRenderer(_CANVAS_PX, _CANVAS_PX)
    except Exception as error:  # A missing library shows as one of many errors, from PyOpenGL, pyglet or ctypes.
        cause = " ".join(str(error).split())[:80]
        raise BoxplaceError(
            f"render needs EGL, which does not start ({cause}); on Debian or Ubuntu: {INSTALL}"
        ) from None


@cache
def _numbered_node(pyrender: Any) -> Any:
    """pyrender draws in the order of a set, which by default goes by address and changes pixels from run to run."""
    return type("NumberedNode", (pyrender.Node,), {"__hash__": lambda node: int(node.name)})


def check_egl() -> None:
    _offscreen()


def draw(asset: Asset, paint: Floats, stance: Box, camera: Camera, sun: Sun | None) -> Drawing:
    """`paint` is a built-in vehicle's body colour, from 0 to 1."""
    pyrender, renderer = _offscreen()
    scale = min(_OVERSAMPLING, _CANVAS_PX / max(camera.width_px, camera.height_px))
    fine = camera.cropped(camera.window, scale)
    scene = pyrender.Scene(bg_color=[0, 0, 0, 0], ambient_light=[_AMBIENT] * 3)

    def add(**part: Any) -> None:
        scene.add_node(_numbered_node(pyrender)(name=str(len(scene.nodes)), **part))

    # The scene is the vehicle's own frame, where float32 is fine enough.
    for mesh in _meshes(pyrender, asset, paint, stance.size_lwh_m):
        add(mesh=mesh)
    pose = np.eye(4)
    seen_from = stance.world_from_box.inverse() @ fine.world_from_camera
    pose[:3] = np.column_stack([seen_from.rotation, seen_from.translation_m])
    (focal_x, _, centre_x), (_, focal_y, centre_y), _ = fine.intrinsic
    scene.add(
        pyrender.IntrinsicsCamera(focal_x, focal_y, centre_x + 0.5, centre_y + 0.5, *_DEPTH_RANGE_M),
        pose=pose @ _GL_FROM_CAMERA,
    )
    lights = [(np.array([x, y, 1.1]), _SKY) for x, y in ((1, 0.3), (-0.75, 0.7), (-0.25, -1))]
    for towards, intensity in [
        *lights,
        (sun.towards @ stance.world_from_box.rotation, _SUN) if sun else (np.array([0.1, 0, 1]), _SKY),
    ]:
        add(light=pyrender.DirectionalLight(intensity=intensity), matrix=_shining_from(towards))
    colour, depth_m = (
        image[: fine.height_px, : fine.width_px]
        for image in renderer.render(scene, pyrender.RenderFlags.SKIP_CULL_FACES)
    )
    inside = (depth_m > 0).astype(np.uint8)
    colour = spread_colours(colour, cv2.erode(inside, np.ones((3, 3), np.uint8)))
    size_px = camera.width_px, camera.height_px
    colour, alpha = (
        cv2.resize(image.astype(np.float32), size_px, interpolation=cv2.INTER_AREA) for image in (colour, inside)
    )
    return Drawing(colour, alpha, cv2.resize(depth_m, size_px, interpolation=cv2.INTER_NEAREST_EXACT))


def _shining_from(towards: Floats) -> Floats:
    pose = np.eye(4)
    pose[:3, :3] = Rotation.align_vectors([towards], [[0, 0, 1]])[0].as_matrix()  # pyrender's lights shine along -z.
    return pose


def _meshes(pyrender: Any, asset: Asset, paint: Floats, size_lwh_m: Floats) -> list[Any]:
    stretch = size_lwh_m / asset.mesh.size_m
    shift_m = -asset.mesh.triangles_m.min((0, 1)) * stretch - size_lwh_m / 2
    if asset.parts:
        parts = (part.copy().apply_scale(stretch).apply_translation(shift_m) for part in asset.parts)
        return [pyrender.Mesh.from_trimesh(part, smooth=part.visual.kind != "face") for part in parts]
    meshes = []
    for material in map(Material, np.unique(asset.mesh.materials)):
        faces = asset.mesh.materials == material
        linear = (paint if material == Material.PAINT else COLOURS[material]) ** 2.2
        surface = pyrender.MetallicRoughnessMaterial(
            baseColorFactor=[*linear.tolist(), 1.0],
            metallicFactor=0.1,
            roughnessFactor=_ROUGHNESS.get(material, 0.8),
            emissiveFactor=linear * 0.5 * (material in LAMPS),
        )
        positions_m = asset.mesh.triangles_m[faces].reshape(-1, 3) * stretch + shift_m
        meshes.append(
            pyrender.Mesh([pyrender.Primitive(positions_m, asset.mesh.normals[faces].repeat(3, 0), material=surface)])
        )
    return meshes
