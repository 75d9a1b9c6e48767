"""Whether a calibration describes a pinhole camera, the only kind that vehicles are projected through."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from boxplace.arrays import Floats

# No format has a field for these, so each converter has its own name.
_COEFFICIENTS = re.compile(r"(?<!un)distort|dist_?coef|^dist$|^d(_?0?2)?$|^k\d$", re.IGNORECASE)
_MODEL = re.compile("model|type|projection", re.IGNORECASE)
_CURVED = re.compile("fish.?eye|equi(dist|rect)|kannala|omni|theta|spher|cylind", re.IGNORECASE)
_FOCAL_PX = (1.0, 1e6)


def lens_fault(intrinsic: Floats, fields: Mapping[str, Any]) -> str:
    """Empty for a pinhole camera. `fields` are all else that its calibration says."""
    for name, value in fields.items():
        is_curved = _MODEL.search(name) and isinstance(value, str) and _CURVED.search(value)
        if is_curved or (_COEFFICIENTS.search(name) and _is_set(value)):
            return f"has lens distortion ({name}); undistort its pictures first"
    if intrinsic.shape != (3, 3):
        return "has no 3x3 camera_intrinsic"
    (fx_px, _, _), (below, fy_px, _), last = intrinsic.tolist()
    is_focused = all(_FOCAL_PX[0] <= focal_px <= _FOCAL_PX[1] for focal_px in (fx_px, fy_px))
    if not (is_focused and np.abs([below, last[0], last[1], last[2] - 1]).max() < 1e-6):
        return "has no pinhole matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels"
    return ""


def _is_set(value: Any) -> bool:
    """Whether it holds a number other than zero, at any depth."""
    left = [value]
    while left:
        value = left.pop()
        if isinstance(value, dict | list):
            left += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str):
            if _CURVED.search(value) or re.search(r"(?<![\w+-])[+-]?[0.]*[1-9]", value):
                return True
        elif value:
            return True
    return False
