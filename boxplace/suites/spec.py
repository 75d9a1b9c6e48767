"""What a suite varies and what it holds fixed, from a short YAML file as a person types it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from boxplace.config import Config, as_key
from boxplace.errors import BoxplaceError, suggest
from boxplace.settings import TWO_WHEELERS, VEHICLE_CLASSES, Settings, make_settings
from boxplace.suites.settings import BUILT_IN, MAX_GROUPS

Level = float | str
LANE_WIDTH_M = 3.5
MAX_LEVELS = 72
# A little inside the ranges in which the devkit scores these classes.
_RANGES_M, _TWO_WHEELER_RANGE_M = (6.0, 49.0), 39.0
# By factor: the names that a level can be, or its bounds and how its unit may be written.
_NAMED = {"direction": ("with", "against"), "class": VEHICLE_CLASSES}
_MEASURED = {
    "heading": (-360.0, 360.0, "deg(rees)?|\N{DEGREE SIGN}"),
    "range": (*_RANGES_M, "m"),
    "occlusion": (0.0, 80.0, "%"),
    "cut-in": (0.0, LANE_WIDTH_M, "m"),
}
_SAID_BY_LEVELS = {"range": "range_m", "class": "classes", "occlusion": "min_visible_share"}
_DRIVING = ("direction", "cut-in")


class Spec(Settings):
    factor: str
    levels: tuple[Level, ...] = Field(min_length=2, max_length=MAX_LEVELS)
    groups: int = Field(24, ge=1, le=MAX_GROUPS)
    classes: tuple[str, ...] = Field(("car",), min_length=1)
    range_m: tuple[float, float] = (10.0, 40.0)
    speed_m_s: float = 0
    history: int = Field(4, ge=4, le=39)
    per_frame: int = Field(3, ge=1, le=8)
    min_visible_share: float = Field(0.7, gt=0, le=1)

    @field_validator("factor", mode="before")
    @classmethod
    def _known_factor(cls, value: Any) -> str:
        return _one_of(value, [*_MEASURED, *_NAMED])

    @field_validator("levels", mode="before")
    @classmethod
    def _levels_of_the_factor(cls, value: Any, info: ValidationInfo) -> Any:
        if not (factor := info.data.get("factor")):
            return value
        levels: list[Level] = [
            _one_of(part, _NAMED[factor]) if factor in _NAMED else _number(part, *_MEASURED[factor])
            for part in _listed(value)
        ]
        if factor == "heading":
            levels = [float(level) % 360 for level in levels]
        if factor == "occlusion" and any(0 < float(level) < 1 for level in levels):
            raise ValueError("are percent, so write 25 for a quarter")
        if repeated := [name for name in map(level_name, levels) if [*map(level_name, levels)].count(name) > 1]:
            raise ValueError(f"has {repeated[0]} twice")
        return levels

    @field_validator("classes", mode="before")
    @classmethod
    def _known_classes(cls, value: Any) -> list[str]:
        return [_one_of(part, VEHICLE_CLASSES) for part in _listed(value)]

    @field_validator("range_m", mode="before")
    @classmethod
    def _from_and_to(cls, value: Any) -> list[float]:
        parts = _listed(re.sub("-|to", ",", value) if isinstance(value, str) else value)
        if len(bounds_m := [_number(part, *_MEASURED["range"]) for part in parts]) != 2:
            raise ValueError("give from and to, such as [10, 40]")
        return sorted(bounds_m)

    @field_validator("speed_m_s", mode="before")
    @classmethod
    def _with_its_unit(cls, value: Any) -> float:
        return _number(value, 0, 30, "m/s")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.factor in _DRIVING and self.speed_m_s < 2:
            raise ValueError(f"the factor {self.factor} needs a speed_m_s of 2 or more")
        classes = self.levels if self.factor == "class" else self.classes
        if set(classes) & set(TWO_WHEELERS) and self.bands_m[-1][1] > _TWO_WHEELER_RANGE_M:
            raise ValueError(f"two-wheelers are scored only nearby; keep ranges within {_TWO_WHEELER_RANGE_M:g} m")
        return self

    @property
    def bands_m(self) -> list[tuple[float, float]]:
        """Groups take turns at these, and keep theirs through every redraw. A range sweep starts from its far end."""
        if self.factor == "range":
            return [(far_m := max(map(float, self.levels)), far_m)]
        near_m, step_m = self.range_m[0], (self.range_m[1] - self.range_m[0]) / 4
        return [(near_m + n * step_m, near_m + (n + 1) * step_m) for n in range(4)]

    def variant(self, level: Level) -> str:
        return f"{self.factor}-{level_name(level)}"


def level_name(level: Level) -> str:
    return level if isinstance(level, str) else f"{level:g}"


def read_spec(name: str) -> Spec:
    """A built-in one, or a file."""
    path = BUILT_IN.get(as_key(name).replace("_", "-"), Path(name).expanduser())
    if not (path.is_file() or path.suffix):
        raise BoxplaceError(f"{name}: neither a file nor a built-in spec; {suggest(name, BUILT_IN)}")
    spec = make_settings(Spec, {}, path)
    if (unused := _SAID_BY_LEVELS.get(spec.factor, "")) in spec.model_fields_set:
        raise Config(path).error([unused], f"{unused}: the levels already say that; leave it out")
    return spec


def _listed(value: Any) -> Sequence[Any]:
    parts = value if isinstance(value, list | tuple) else list(filter(str.strip, re.split("[,;]", _text(value))))
    if len(parts) > MAX_LEVELS:
        raise ValueError(f"has more than {MAX_LEVELS} values")
    return parts


def _text(value: Any) -> str:
    if value is None or isinstance(value, list | dict):
        raise ValueError("is empty" if value is None else "has a list or settings in the place of a value")
    return str(value)


def _one_of(value: Any, names: Sequence[str]) -> str:
    if name := next((name for name in names if as_key(name) == as_key(_text(value))), None):
        return name
    raise ValueError(f"'{value}' is unknown; {suggest(str(value), names)}")


def _number(value: Any, low: float, high: float, unit: str) -> float:
    text = _text(value).strip().lower().replace("\N{MINUS SIGN}", "-")
    try:
        number = float(re.sub(f"({unit})$", "", text))
    except ValueError:
        raise ValueError(f"'{value}' is no number") from None
    if not low <= number <= high:
        raise ValueError(f"{value} is not between {low:g} and {high:g}")
    return number
