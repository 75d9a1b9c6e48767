"""One ray caster for cameras, shadows and lidar. It needs no OpenGL."""

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene

from boxplace.arrays import Floats, Ints
from boxplace.meshes.mesh import Mesh


class RayCaster:
    def __init__(self, mesh: Mesh) -> None:
        # Embree works in float32, which is too coarse kilometres from the origin.
        self._origin_m = mesh.triangles_m.mean((0, 1))
        self._scene = EmbreeScene()
        TriangleMesh(self._scene, (mesh.triangles_m - self._origin_m).astype(np.float32))

    def cast(self, origins_m: Floats, directions: Floats) -> tuple[Ints, Floats]:
        """Each ray's first face (-1 for none), and how many lengths of its direction away it is (infinite)."""
        starts, ways = np.broadcast_arrays(origins_m - self._origin_m, directions)
        hits = self._scene.run(np.ascontiguousarray(starts, "f4"), np.ascontiguousarray(ways, "f4"), output=1)
        return hits["primID"], np.where(hits["primID"] >= 0, hits["tfar"], np.float32(np.inf))
