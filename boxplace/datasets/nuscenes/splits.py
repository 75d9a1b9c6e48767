"""Which lists a scene is on: the devkit's official ones, and the user's own in `splits.json`."""

from collections import defaultdict
from pathlib import Path

from boxplace.datasets.nuscenes.devkit import devkit_function
from boxplace.datasets.nuscenes.tables import read_json


class Splits:
    def __init__(self, tables: Path) -> None:
        lists = devkit_function("utils.splits", "create_splits_scenes")()
        # Two scenes of mini_train are in val, so the mini set goes by its own lists, as trainers do.
        prefix, names = ("mini_", ("train", "val")) if "mini" in tables.name else ("", ("train", "val", "test"))
        self._official = {
            scene: (*dict.fromkeys([name, prefix + name]),) for name in names for scene in lists[prefix + name]
        }
        self._own: dict[str, list[str]] = defaultdict(list)
        if (path := tables / "splits.json").exists():
            for name, scenes in read_json(path, dict[str, list[str]]).items():
                for scene in scenes:
                    self._own[scene].append(name)

    def of(self, scene: str) -> tuple[str, ...]:
        return (*self._official.get(scene, ()), *self._own[scene])
