"""Reads a user's plan: a CSV file with one row per edit, as a person or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from boxplace.datasets.catalogue import Catalogue
from boxplace.datasets.nuscenes.indexer import vehicle_class
from boxplace.edits.types import DEFAULT_VARIANT, Slot, Spot
from boxplace.errors import BoxplaceError, suggest
from boxplace.progress import log
from boxplace.settings import MAX_SIZE_LWH_M, MIN_SIZE_M, VEHICLE_CLASSES

ROW_TOLERANCE_DEG = 3.0
MAX_PLAN_BYTES = 200_000_000
_TITLE_LINES = 50
_SEPARATORS = ",;\t|"
_Position = Annotated[float, Field(ge=-200, le=200)]


class PlanRow(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    sample: str
    category: str
    x_m: _Position
    y_m: _Position
    yaw_deg: float = Field(ge=-720, le=720)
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

    @field_validator("x_m", "y_m", "yaw_deg", "length_m", "width_m", "height_m", "tolerance_deg", mode="before")
    @classmethod
    def _as_typed(cls, text: str) -> str:
        # No value here reaches a thousand, so a comma can only be a decimal mark.
        return text.replace(",", ".").replace("\N{MINUS SIGN}", "-").removesuffix("\N{DEGREE SIGN}")

    @field_validator("category")
    @classmethod
    def _known_class(cls, text: str) -> str:
        if vehicle_class(_as_name(text)):
            return _as_name(text)
        raise ValueError(f"no such class; {suggest(text, VEHICLE_CLASSES)}")

    @field_validator("action")
    @classmethod
    def _insert(cls, text: str) -> str:
        if text.lower() != "insert":
            raise ValueError("the only action so far is insert")
        return "insert"

    @field_validator("target", "exemplar")
    @classmethod
    def _unused(cls, _: str) -> str:
        raise ValueError("an insert takes none; leave it empty")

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
    is_kitti = catalogue.format == "kitti"
    first_lines: dict[tuple[object, ...], int] = {}
    slots: list[tuple[int, Slot]] = []
    for line, values in records:
        where = place(source, line)
        row = _parse(values, where)
        if _sample_key(row.sample) not in samples:
            raise BoxplaceError(f"{where}: {catalogue.version} has no sample '{row.sample}'")
        number, token = samples[_sample_key(row.sample)]
        edit_id, spot = row.edit_id or f"edit-{len(slots):06}", Spot(token, row.x_m, row.y_m, row.yaw_deg)
        unique = {"edit_id": edit_id, "spot": spot, "track, and tracks of several rows cannot be made yet": row.track}
        for what, value in unique.items():
            if value and (first := first_lines.setdefault((row.variant, what, value), line)) != line:
                raise BoxplaceError(f"{where}: repeats line {first}'s {what}")
        slot = Slot(edit_id, vehicle_class(row.category), row.variant, row.track, tolerance_deg=row.tolerance_deg)
        # Where a class has several categories, as KITTI's Car and Van are, a row that names one means it.
        is_exact = row.category.count(".") > 1 or row.category == "van" or (is_kitti and row.category == "car")
        size_lwh_m, kind = (row.length_m, row.width_m, row.height_m), row.category if is_exact else ""
        slots.append((number, replace(slot, spot=spot, size_lwh_m=size_lwh_m, category=kind, line=line)))
    if not slots:
        raise BoxplaceError(f"{source}: has a header but no rows")
    return slots


def place(source: object, line: int) -> str:
    return f"{source}, line {line}" if line else str(source)


def _sample_key(token: str) -> str:
    return token.lower().lstrip("0")  # Spreadsheets turn KITTI's frame 000042 into 42.


def _parse(values: dict[str, Any], where: str) -> PlanRow:
    try:
        return PlanRow.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        column = str(problem["loc"][0])
        if column not in values:
            raise BoxplaceError(f"{where}: {column} is empty") from None
        raise BoxplaceError(
            f"{where}: {column} '{values[column]}': {problem['msg'].removeprefix('Value error, ')}"
        ) from None


def _as_name(text: str) -> str:
    return re.sub(r"[\s()\[\]_-]+", "_", text.lower()).strip("_")


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells that are not empty, by column."""
    try:
        if path.stat().st_size > MAX_PLAN_BYTES:
            raise BoxplaceError(f"{path}: larger than the limit of {MAX_PLAN_BYTES // 10**6} MB for a plan")
        lines = io.StringIO(path.read_text("utf-8-sig"))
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


def _header(path: Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    known = PlanRow.model_fields
    required = [name for name, field in known.items() if field.is_required()]
    for line, text in zip(range(1, _TITLE_LINES + 1), lines, strict=False):
        for separator in _SEPARATORS:
            columns = [_as_name(cell.strip(' "#')) for cell in text.rstrip("\n").split(separator)]
            if len(known.keys() & columns) < 3:
                continue
            for column in filter(None, columns):
                if columns.count(column) > 1:
                    raise BoxplaceError(f"{path}, line {line}: has the column '{column}' twice")
                if column not in known:
                    if close := get_close_matches(column, known.keys() - columns, n=1, cutoff=0.7):
                        raise BoxplaceError(
                            f"{path}, line {line}: no such column '{column}'; did you mean '{close[0]}'?"
                        )
                    log.warning(f"{path}: the column '{column}' is not used")
            if missing := [name for name in required if name not in columns]:
                raise BoxplaceError(f"{path}, line {line}: the header lacks {', '.join(missing)}")
            return line, separator, columns
    raise BoxplaceError(f"{path}: no header with the columns {', '.join(required)} in its first {_TITLE_LINES} lines")
