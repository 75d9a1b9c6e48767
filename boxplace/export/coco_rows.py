"""COCO's rows, with the amodal fields that KINS and COCOA add."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
from pycocotools import mask as rle

from boxplace.arrays import Mask
from boxplace.export.files import write_file
from boxplace.store.tables import Row


def mask_fields(mask: Mask, prefix: str = "") -> Row:
    code = rle.encode(np.asfortranarray(mask, np.uint8))
    return {
        f"{prefix}bbox": rle.toBbox(code).tolist(),
        f"{prefix}area": int(mask.sum()),
        f"{prefix}segmentation": {"size": code["size"], "counts": code["counts"].decode()},
    }


def covers(nearer: Row, farther: Row) -> bool:
    """Whether the one shows within the other's whole mask, where both masks are known."""
    codes = [nearer.get("segmentation"), farther.get("amodal_segmentation")]
    return all(codes) and bool(rle.area(rle.merge(codes, intersect=True)))


class Coco:
    def __init__(self, categories: Iterable[str]) -> None:
        self._categories = {name: number for number, name in enumerate(sorted(set(categories)), 1)}
        self._images, self._annotations = defaultdict[str, list[Row]](list), defaultdict[str, list[Row]](list)

    def add(self, split: str, image: Row, objects: Mapping[int, Row], overlaps: Sequence[tuple[int, int]]) -> None:
        """Each object has a `category`. `overlaps` are pairs of their keys, the one behind first."""
        image_id, first_id = (sum(map(len, rows.values())) + 1 for rows in (self._images, self._annotations))
        self._images[split].append({"id": image_id} | image)
        ids, orders = {key: first_id + place for place, key in enumerate(objects)}, dict.fromkeys(objects, 0)
        nearer = {key: [b for a, b in overlaps if a == key and b in objects] for key in objects}
        for _ in objects:  # Bounded, since three long vehicles can hide each other in a ring.
            before, orders = orders, {key: max((orders[b] + 1 for b in nearer[key]), default=0) for key in objects}
            if orders == before:
                break
        for key, row in objects.items():
            own = {"id": ids[key], "image_id": image_id, "category_id": self._categories[row.pop("category")]}
            depth = {"order": orders[key], "occluded_by": [ids[b] for b in nearer[key]]}
            self._annotations[split].append(own | row | {"iscrowd": 0} | depth)

    def write(self, folder: Path) -> None:
        listed = [{"id": number, "name": name} for name, number in self._categories.items()]
        for split, rows in self._images.items():
            content = {"info": {}, "images": rows, "annotations": self._annotations[split], "categories": listed}
            write_file(folder / "annotations" / f"instances_{split}.json", msgspec.json.encode(content))
