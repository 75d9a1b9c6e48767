"""On the town, whose walls, posts and trees are known exactly: how much of those in front was painted over."""

from boxplace.errors import BoxplaceError
from boxplace.export.source import scene_number, source_of
from boxplace.locations import Location
from boxplace.meshes.caster import RayCaster
from boxplace.meshes.mesh import Mesh
from boxplace.store.store import Store
from boxplace.store.tables import boxes_of
from boxplace.town.layout import LOCATION, layout_of


def measure_occlusion(path: str | Location) -> dict[str, int]:
    """Counts only the pixels where such a thing and a new vehicle overlap."""
    store = Store(path)
    dataset, counts = source_of(store), dict.fromkeys(("views", "pixels", "painted_over"), 0)
    for key in store.provenance.shards:
        shard, scene = store.read(key), dataset.catalogue.scenes[scene_number(key)]
        if scene.location != LOCATION:
            raise BoxplaceError(f"{path}: was not made from the town, whose layout the judge needs")
        caster = RayCaster(Mesh.join(layout_of(int(scene.name.split("-")[1])).structures[1:]))
        frames, rows = (
            {frame.token: frame for frame in dataset.frames(scene)},
            shard.patches[shard.patches["token"] != ""],
        )
        boxes = boxes_of(shard.annotations.set_index("token").loc[rows["token"]])
        for sample, patch, box in zip(rows["sample"], shard.patches_of(rows), boxes, strict=True):
            camera = frames[sample].picture(patch.channel).camera
            rays = camera.rays(patch.window.pixels()[patch.silhouette])
            in_front = caster.cast(camera.position_m, rays)[1] < camera.box_depth_m(box, rays)
            counts["views"] += bool(in_front.any())
            counts["pixels"] += int(in_front.sum())
            counts["painted_over"] += int((in_front & patch.visible[patch.silhouette]).sum())
    return counts
