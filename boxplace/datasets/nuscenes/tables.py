"""The nuScenes tables: finding them, parsing them, and their conventions (w-x-y-z, width-length-height)."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec

from boxplace.datasets.frames import VISIBILITY_NAMES
from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose

Fields = dict[str, Any]
Coordinate = Annotated[float, msgspec.Meta(ge=-1e7, le=1e7)]  # UTM's reach that far.
Triple = tuple[Coordinate, Coordinate, Coordinate]
Wxyz = tuple[Coordinate, Coordinate, Coordinate, Coordinate]
_Side = Annotated[float, msgspec.Meta(ge=0, le=1000)]
_Count = Annotated[int, msgspec.Meta(ge=-1, le=10**9)]
_Microseconds = Annotated[float, msgspec.Meta(ge=0, le=1e16)]  # Nanoseconds since 1970 lie above that.
TABLES = (
    "attribute",
    "calibrated_sensor",
    "category",
    "ego_pose",
    "instance",
    "log",
    "map",
    "sample",
    "sample_annotation",
    "sample_data",
    "scene",
    "sensor",
    "visibility",
)
SIDE_TABLE = "boxplace_edits"  # In an export: the new annotations.
NO_MAP = "maps/none.png"  # In an export of frames that have none: the devkit wants a file.
_T4_VISIBILITY_NAMES = ("none", "partial", "most", "full")


class Row(msgspec.Struct, gc=False):
    token: str


class Named(Row):
    name: str


class File(Row):
    filename: str


class Visibility(Row):
    level: str


class Sensor(Row):
    channel: str
    modality: str


class Posed(Row):
    translation: Triple
    rotation: Wxyz


class Calibration(Posed):
    sensor_token: str
    camera_intrinsic: list[Triple] = []


class Log(Row):
    location: str = ""


class Map(Row):
    filename: str
    log_tokens: list[str]


class Scene(Named):
    log_token: str


class Sample(Row):
    scene_token: str
    timestamp: _Microseconds


class SampleData(Row):
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    filename: str
    is_key_frame: bool
    timestamp: _Microseconds
    width: _Count = 0
    height: _Count = 0


class Instance(Row):
    category_token: str


class SampleAnnotation(Posed):
    sample_token: str
    instance_token: str
    size: tuple[_Side, _Side, _Side]
    visibility_token: str = ""
    attribute_tokens: list[str] = []
    num_lidar_pts: _Count = 0
    num_radar_pts: _Count = 0


class ByToken[R: Row](dict[str, R]):
    """A table's rows, with a clear error for a link that leads nowhere."""

    def __init__(self, path: Path, rows: Iterable[R]) -> None:
        super().__init__((row.token, row) for row in rows)
        self.path = path

    def __missing__(self, token: str) -> R:
        raise no_such_row(self.path, token)


def no_such_row(table: Path, token: str) -> BoxplaceError:
    return BoxplaceError(f"{table}: has no row with the token '{token}', which another table refers to")


def read_json[T](path: Path, kind: type[T]) -> T:
    with json_errors(path):
        return msgspec.json.decode(path.read_bytes(), type=kind)


@contextmanager
def json_errors(path: Path, unexpected: str = "unexpected content", expected: str = "JSON") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BoxplaceError(f"{path}: cannot be read ({error.strerror})") from None
    except msgspec.ValidationError as error:
        raise BoxplaceError(f"{path}: {unexpected} ({error})") from None
    except RecursionError:
        raise BoxplaceError(f"{path}: nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BoxplaceError(f"{path}: cut off or not {expected} ({error})") from None


def read_table[R: Row](folder: Path, name: str, row: type[R]) -> ByToken[R]:
    path = folder / f"{name}.json"
    return ByToken(path, read_json(path, list[row]))  # type: ignore[valid-type]


def visibility_levels(folder: Path) -> dict[str, int]:
    """By token, from 1 to 4. A level of another name is left out."""
    known = {name: n for names in (VISIBILITY_NAMES, _T4_VISIBILITY_NAMES) for n, name in enumerate(names, 1)}
    rows = read_table(folder, "visibility", Visibility).values()
    return {row.token: known[row.level] for row in rows if row.level in known}


def find_tables(dataroot: Path, version: str | None = None) -> Path:
    if not dataroot.is_dir():
        raise BoxplaceError(f"{dataroot}: no such folder")
    found = sorted(
        {path.parent.name for name in ("scene", "sample", "sample_data") for path in dataroot.glob(f"*/{name}.json")}
    )
    if not found:
        hint = "; name the folder above it" if (dataroot / "sample.json").exists() else ""
        raise BoxplaceError(
            f"{dataroot}: not a dataset (no nuScenes tables such as v1.0-trainval/, no KITTI label_2/){hint}"
        )
    if version is None and len(found) > 1:
        raise BoxplaceError(f"{dataroot}: holds several versions ({', '.join(found)}); choose one with --version")
    if version is not None and version not in found:
        raise BoxplaceError(f"{dataroot}: has no version '{version}', only {', '.join(found)}")
    folder = dataroot / (version or found[0])
    for name in TABLES:
        if not (folder / f"{name}.json").is_file():
            raise BoxplaceError(f"{folder / f'{name}.json'}: this table is missing")
    return folder


def checked_file(name: str, table: Path) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise BoxplaceError(f"{table}: the file name '{name}' leads out of the dataroot")
    if "\0" in name:
        raise BoxplaceError(f"{table}: {name!r} is no file name")
    return name


def pose_fields(pose: Pose) -> Fields:
    return {"translation": pose.translation_m.tolist(), "rotation": pose.wxyz}


def box_fields(box: Box) -> Fields:
    return pose_fields(box.world_from_box) | {"size": box.size_lwh_m[[1, 0, 2]].tolist()}


def linked(rows: list[Fields]) -> list[Fields]:
    """With `prev` and `next`, in this order."""
    tokens = ["", *(row["token"] for row in rows), ""]
    return [row | {"prev": before, "next": after} for row, before, after in zip(rows, tokens, tokens[2:], strict=False)]


def span(kind: str, rows: list[Fields]) -> Fields:
    return {f"nbr_{kind}s": len(rows), f"first_{kind}_token": rows[0]["token"], f"last_{kind}_token": rows[-1]["token"]}


def fixed_tables(
    log: str,
    location: str,
    map_file: str,
    modalities: dict[str, str],
    categories: Iterable[str],
    attributes: Iterable[str],
) -> dict[str, list[Fields]]:
    """For a dataset that is written from nothing. A row's token is the digest of its name."""

    def named(names: Iterable[str]) -> list[Fields]:
        return [{"token": digest(name), "name": name, "description": ""} for name in names]

    return {
        "category": [row | {"index": index} for index, row in enumerate(named(categories))],
        "attribute": named(attributes),
        "visibility": [
            {"token": str(n), "level": name, "description": ""} for n, name in enumerate(VISIBILITY_NAMES, 1)
        ],
        "log": [{"token": digest(log), "logfile": log, "vehicle": "ego", "date_captured": "", "location": location}],
        "map": [
            {"token": digest(log), "category": "semantic_prior", "filename": map_file, "log_tokens": [digest(log)]}
        ],
        "sensor": [{"token": digest(name), "channel": name, "modality": kind} for name, kind in modalities.items()],
    }
