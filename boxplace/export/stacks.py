"""A store of layers as COCO: each stack's picture, and each object's visible and whole mask."""

from pathlib import Path

from PIL import Image

from boxplace.destinations import refuse_inside, refuse_occupied
from boxplace.drafts import resumed
from boxplace.errors import BoxplaceError
from boxplace.export.coco_rows import Coco, mask_fields
from boxplace.export.files import new_file
from boxplace.progress import Progress
from boxplace.settings import VEHICLE_CLASSES
from boxplace.stacks import UNKNOWN_CLASS
from boxplace.store.stacks import StackStore


def export_stacks(store: StackStore, destination: Path) -> int:
    """Gives the number of objects."""
    if isinstance(store.path, Path):
        refuse_inside(destination, store.path)
    refuse_occupied(destination, "export")
    provenance, count = store.provenance, 0
    if not (pictures := sum(store.counts())):
        raise BoxplaceError(f"{store.path}: holds no picture")
    coco = Coco([UNKNOWN_CLASS] if provenance.is_split else VEHICLE_CLASSES)
    with resumed(destination.resolve(), store.content_digest()) as draft:
        for number, stack in enumerate(Progress("Export", pictures, "pictures").over(store)):
            picture = Image.fromarray(stack.composite()).convert("RGB")
            with new_file(draft / "images" / (name := f"{number:07}.png")) as file:
                picture.save(file, "PNG")
            image = {"file_name": name, "width": picture.width, "height": picture.height}
            objects = {
                place: {"category": kind} | mask_fields(visible) | mask_fields(whole, "amodal_")
                for place, (kind, visible, whole) in enumerate(
                    zip(stack.classes, stack.visible_masks, stack.masks, strict=True)
                )
            }
            marks = {"name": stack.name, "crowded": stack.is_crowded, "model_labelled": provenance.is_split}
            coco.add("val" if stack.is_held_out else "train", image | marks, objects, stack.overlaps())
            count += len(objects)
        coco.write(draft)
    return count
