"""Reads a user's plan: a CSV file with one row per edit, as a person or a spreadsheet saves it."""

import csv
import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from boxplace.datasets.catalogue import Catalogue, vehicle_class
from boxplace.edits.types import ACTIONS, DEFAULT_VARIANT, Slot, Spot
from boxplace.errors import BoxplaceError, suggest
from boxplace.progress import log
from boxplace.settings import MAX_SIZE_LWH_M, MIN_SIZE_M, VEHICLE_CLASSES

ROW_TOLERANCE_DEG = 3.0
MAX_PLAN_BYTES, MAX_PLAN_LINES, MAX_LINE_LENGTH = 500_000_000, 2_000_000, 50_000
_TITLE_LINES = 50
_SEPARATORS = ",;\t|"
_UNITS = {"m": "m$", "m_s": "m/s$", "deg": "(deg|\N{DEGREE SIGN})$"}  # By the end of a column's name.
_Position = Annotated[float, Field(ge=-200, le=200)]
_PLACE, _LOOK = ("x_m", "y_m", "yaw_deg"), ("category", "length_m", "width_m", "height_m")
# By action: the cells that it needs, and those that must be empty.
_CELLS = {
    "insert": (("category", *_PLACE), ("target",)),
    "remove": (("target",), (*_PLACE, *_LOOK, "speed_m_s", "exemplar")),
    "replace": (("target",), (*_PLACE, "speed_m_s")),
    "flip": (("target",), (*_PLACE, "speed_m_s")),
    "move": (("target", "x_m", "y_m"), ("speed_m_s",)),
}


class PlanRow(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    sample: str
    category: str = ""
    x_m: _Position = math.nan
    y_m: _Position = math.nan
    yaw_deg: float = Field(math.nan, ge=-720, le=720)
    speed_m_s: float | None = Field(None, ge=0, le=60)
    action: str = "insert"
    length_m: float | None = Field(None, ge=MIN_SIZE_M, le=MAX_SIZE_LWH_M[0])
    width_m: float | None = Field(None, ge=MIN_SIZE_M, le=MAX_SIZE_LWH_M[1])
    height_m: float | None = Field(None, ge=MIN_SIZE_M, le=MAX_SIZE_LWH_M[2])
    tolerance_deg: float = Field(ROW_TOLERANCE_DEG, ge=0, le=45)
    edit_id: str = ""
    track: str = ""
    variant: str = DEFAULT_VARIANT
    target: str = ""
    exemplar: str = ""

    @field_validator(
        "x_m", "y_m", "yaw_deg", "length_m", "width_m", "height_m", "tolerance_deg", "speed_m_s", mode="before"
    )
    @classmethod
    def _as_typed(cls, text: str, info: ValidationInfo) -> str:
        text = re.sub(_UNITS[str(info.field_name).partition("_")[2]], "", text)
        # No value here reaches a thousand, so a comma can only be a decimal mark.
        return text.replace(",", ".").replace("\N{MINUS SIGN}", "-")

    @field_validator("category")
    @classmethod
    def _known_class(cls, text: str) -> str:
        if vehicle_class(_as_name(text)):
            return _as_name(text)
        raise ValueError(f"no such class; {suggest(text, VEHICLE_CLASSES)}")

    @field_validator("action")
    @classmethod
    def _known_action(cls, text: str) -> str:
        if text.lower() not in ACTIONS:
            raise ValueError(f"no such action; {suggest(text, ACTIONS)}")
        return text.lower()

    @field_validator("variant")
    @classmethod
    def _folder_name(cls, text: str) -> str:
        if not re.fullmatch(r"[^\W_][\w.+-]{0,63}", text) or text == "zarr.json":
            raise ValueError("use up to 64 letters, digits and . _ + -, since it names a folder")
        return text


def read_plan(path: Path, catalogue: Catalogue) -> list[tuple[int, Slot]]:
    """Slots with their scenes' numbers."""
    return to_slots(path, _records(path), catalogue)


def to_slots(
    source: object, records: Iterable[tuple[int, dict[str, str]]], catalogue: Catalogue
) -> list[tuple[int, Slot]]:
    """`records` are line numbers, or 0, with the cells of each."""
    samples = {_sample_key(token): (scene.number, token) for scene in catalogue.scenes for token in scene.samples}
    tracks: dict[tuple[str, str], int] = {}  # By variant and name: the place of its slot.
    first_lines: dict[tuple[object, ...], int] = {}
    slots: list[tuple[int, Slot]] = []
    for line, values in records:
        where = place(source, line)
        row = _parse(values, where)
        if _sample_key(row.sample) not in samples:
            raise BoxplaceError(f"{where}: {catalogue.version} has no sample '{row.sample}'")
        number, token = samples[_sample_key(row.sample)]
        edit_id, spot = row.edit_id or f"edit-{len(slots):06}", Spot(token, row.x_m, row.y_m, row.yaw_deg)
        slot = Slot(
            edit_id,
            vehicle_class(row.category),
            row.variant,
            row.track,
            row.action,
            row.target,
            speed_m_s=row.speed_m_s,
            exemplar=row.exemplar.lower(),
        )
        # Where a class has several categories, as KITTI's Car and Van are, a row that names one means it.
        is_exact = (
            row.category.count(".") > 1
            or row.category == "van"
            or (catalogue.format == "kitti" and row.category == "car")
        )
        size_lwh_m, kind = (row.length_m, row.width_m, row.height_m), row.category if is_exact else ""
        slot = replace(
            slot, tolerance_deg=row.tolerance_deg, spot=spot, size_lwh_m=size_lwh_m, category=kind, line=line
        )
        if row.track and (first := tracks.setdefault((row.variant, row.track), len(slots))) < len(slots):
            if not catalogue.has_sequences or slots[first][0] != number:
                raise BoxplaceError(f"{where}: is not in the same drive as line {slots[first][1].line} of its track")
            slots[first] = number, _extended(slots[first][1], slot, spot, where)
            continue
        for what, value in {"edit_id": edit_id, "spot": None if row.target else spot}.items():
            if value and (first := first_lines.setdefault((row.variant, what, value), line)) != line:
                raise BoxplaceError(f"{where}: repeats line {first}'s {what}")
        slots.append((number, slot))
    if not slots:
        raise BoxplaceError(f"{source}: has a header but no rows")
    return slots


def _extended(first: Slot, later: Slot, spot: Spot, where: str) -> Slot:
    """A track is one edit, and its first row names it."""
    if first.target or later.target or first.speed_m_s is not None or later.speed_m_s is not None:
        raise BoxplaceError(f"{where}: shares line {first.line}'s track, so both must be inserts without a speed")
    sizes_differ = any(new not in (None, old) for new, old in zip(later.size_lwh_m, first.size_lwh_m, strict=True))
    if sizes_differ or (later.vehicle_class, later.category) != (first.vehicle_class, first.category):
        raise BoxplaceError(f"{where}: has another category or size than line {first.line}, the first of its track")
    if any(other and other.sample == spot.sample for other in (first.spot, *first.waypoints)):
        raise BoxplaceError(f"{where}: its track, from line {first.line}, already has a row for this sample")
    return replace(first, waypoints=(*first.waypoints, spot), tolerance_deg=0)


def place(source: object, line: int) -> str:
    return f"{source}, line {line}" if line else str(source)


def _sample_key(token: str) -> str:
    return token.lower().lstrip("0")  # Spreadsheets turn KITTI's frame 000042 into 42.


def _parse(values: dict[str, Any], where: str) -> PlanRow:
    try:
        row = PlanRow.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        column = str(problem["loc"][0])
        if column not in values:
            raise BoxplaceError(f"{where}: {column} is empty") from None
        raise BoxplaceError(
            f"{where}: {column} '{values[column]}': {problem['msg'].removeprefix('Value error, ')}"
        ) from None
    needed, barred = _CELLS[row.action]
    if missing := [column for column in needed if column not in values]:
        raise BoxplaceError(f"{where}: {missing[0]} is empty, and {row.action} needs it")
    if extra := [column for column in barred if column in values]:
        raise BoxplaceError(f"{where}: {row.action} takes no {extra[0]}; leave it empty")
    return row


def _as_name(text: str) -> str:
    return re.sub(r"[\s()\[\]_-]+", "_", text.lower()).strip("_")


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells that are not empty, by column."""
    try:
        deque(_lines(path), maxlen=0)  # Takes a moment, where the rows up to a limit take minutes.
        lines = _lines(path)
        header_line, separator, columns = _header(path, lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
        for cells in reader:
            line, cells = header_line + reader.line_num, [cell.strip() for cell in cells]
            is_comment = any(cells) and cells[0].startswith("#") and columns[0] not in ("edit_id", "track")
            if not any(cells) or is_comment or [_as_name(cell) for cell in cells] == columns:
                continue
            if any(cells[len(columns) :]):
                raise BoxplaceError(
                    f"{path}, line {line}: has more cells than the header; is a decimal comma unquoted?"
                )
            yield line, {column: cell for column, cell in zip(columns, cells, strict=False) if cell}
    except OSError as error:
        raise BoxplaceError(f"{path}: cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise BoxplaceError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    except csv.Error as error:
        raise BoxplaceError(f"{path}: not CSV ({error})") from None


def _lines(path: Path) -> Iterator[str]:
    if path.stat().st_size > MAX_PLAN_BYTES:
        raise BoxplaceError(f"{path}: larger than the limit of {MAX_PLAN_BYTES // 10**6} MB for a plan")
    with path.open(encoding="utf-8-sig") as file:
        for line, text in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
            if len(text) > MAX_LINE_LENGTH:
                raise BoxplaceError(f"{path}, line {line}: longer than the limit of {MAX_LINE_LENGTH:,} characters")
            if line > MAX_PLAN_LINES:
                raise BoxplaceError(f"{path}: has more than the limit of {MAX_PLAN_LINES:,} lines; split the plan")
            yield text


def _header(path: Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    known = PlanRow.model_fields
    required = ["sample", *_CELLS["insert"][0]]
    for line, text in zip(range(1, _TITLE_LINES + 1), lines, strict=False):
        for separator in _SEPARATORS:
            columns = [_as_name(cell.strip(' "#')) for cell in text.rstrip("\n").split(separator)]
            if len(known.keys() & columns) < 3:
                continue
            unnamed = known.keys() - columns
            for column, count in Counter(filter(None, columns)).items():
                if count > 1:
                    raise BoxplaceError(f"{path}, line {line}: has the column '{column}' twice")
                if column not in known:
                    if close := get_close_matches(column, unnamed, n=1, cutoff=0.7):
                        raise BoxplaceError(
                            f"{path}, line {line}: no such column '{column}'; did you mean '{close[0]}'?"
                        )
                    log.warning(f"{path}: the column '{column}' is not used")
            if missing := [
                name for name in (["sample", "action"] if "target" in columns else required) if name not in columns
            ]:
                raise BoxplaceError(f"{path}, line {line}: the header lacks {', '.join(missing)}")
            return line, separator, columns
    raise BoxplaceError(f"{path}: no header with the columns {', '.join(required)} in its first {_TITLE_LINES} lines")
