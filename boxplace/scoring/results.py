"""A detector's results in the nuScenes submission format, and the devkit's way of matching them to labels."""

import codecs
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from boxplace.datasets.catalogue import vehicle_class
from boxplace.datasets.nuscenes.tables import Triple, Wxyz, json_errors
from boxplace.errors import BoxplaceError, suggest
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose

MAX_RESULTS_BYTES = 2_000_000_000
# The next four are the devkit's `detection_cvpr_2019`.
MAX_BOXES_PER_SAMPLE = 500
MATCH_DISTANCE_M = 2.0
CLASS_RANGES_M = (
    dict.fromkeys(("car", "truck", "bus", "trailer", "construction_vehicle"), 50.0)
    | dict.fromkeys(("pedestrian", "motorcycle", "bicycle"), 40.0)
    | dict.fromkeys(("traffic_cone", "barrier"), 30.0)
)
_OTHER_CLASSES = {
    f"human.pedestrian.{who}": "pedestrian" for who in ("adult", "child", "construction_worker", "police_officer")
} | {"movable_object.trafficcone": "traffic_cone", "movable_object.barrier": "barrier"}


def detection_class(category: str) -> str:
    """Empty for a category that is not scored."""
    return _OTHER_CLASSES.get(category) or vehicle_class(category)


class Detection(msgspec.Struct, frozen=True, gc=False):
    """In the world frame. Velocity and attribute are not read."""

    sample_token: str
    translation: Triple
    size: tuple[float, float, float]  # Width, length, height. A detector can predict any.
    rotation: Wxyz
    detection_name: str
    detection_score: float

    @property
    def box(self) -> Box:
        return Box(Pose.from_wxyz(self.rotation, self.translation), np.array(self.size)[[1, 0, 2]])


class _Submission(msgspec.Struct):
    results: dict[str, msgspec.Raw]


_SAMPLE = msgspec.json.Decoder(Annotated[list[Detection], msgspec.Meta(max_length=MAX_BOXES_PER_SAMPLE)])


def read_results(
    path: Path, known: Collection[str] | None = None, wanted: Collection[str] | None = None
) -> dict[str, list[Detection]]:
    """By sample token. The file may have only `known` samples and must have the `wanted` ones, which alone are kept."""
    samples = _submission(path).results
    if unknown := [token for token in samples if known is not None and token not in known]:
        raise BoxplaceError(
            f"{path}: {len(unknown):,} of its sample tokens are unknown, such as '{unknown[0]}'; "
            "are these the results for another dataroot?"
        )
    if missing := sorted(set(wanted or ()) - samples.keys()):
        raise BoxplaceError(
            f"{path}: lacks {len(missing):,} of the samples to score, such as '{missing[0]}'; "
            "a sample without detections needs an empty list"
        )
    checked = ((token, _detections(path, token, raw)) for token, raw in samples.items())
    return {token: detections for token, detections in checked if wanted is None or token in wanted}


def _submission(path: Path) -> _Submission:
    with json_errors(path, "not in the nuScenes submission format", "JSON in UTF-8"):
        if path.stat().st_size > MAX_RESULTS_BYTES:
            raise BoxplaceError(f"{path}: larger than the limit of {MAX_RESULTS_BYTES // 10**9} GB for results")
        # Python writes an unknown velocity as NaN, which the devkit takes and JSON does not.
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"NaN", b"null")
        return msgspec.json.decode(content, type=_Submission)


def _detections(path: Path, token: str, raw: msgspec.Raw) -> list[Detection]:
    where = f"{path}, sample {token}"
    try:
        detections: list[Detection] = _SAMPLE.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BoxplaceError(f"{where}: not in the nuScenes submission format ({error})") from None
    for number, detection in enumerate(detections):
        if (name := detection.detection_name) not in CLASS_RANGES_M:
            raise BoxplaceError(f"{where}, box {number}: no detection class '{name}'; {suggest(name, CLASS_RANGES_M)}")
        if detection.sample_token != token:
            raise BoxplaceError(f"{where}, box {number}: its sample_token is '{detection.sample_token}'")
        if sum(map(abs, detection.rotation)) < 1e-6:
            raise BoxplaceError(f"{where}, box {number}: its rotation is all zeros, which is no quaternion")
    return detections


def match(
    labels: Sequence[tuple[str, Box]], detections: Sequence[Detection], within_m: float = MATCH_DISTANCE_M
) -> list[Detection | None]:
    """For each label of one sample, given as its class and box, the detection that takes it.

    From the highest score down, each detection takes the nearest free label of its class, by level distance.
    """
    found: list[Detection | None] = [None] * len(labels)
    if not labels:
        return found
    names, centres_m = np.array([name for name, _ in labels]), np.array([box.centre_m[:2] for _, box in labels])
    is_free = np.ones(len(labels), bool)
    for detection in sorted(detections, key=lambda d: d.detection_score)[::-1]:  # Of equal scores, the last goes first.
        distances_m = np.hypot(*(centres_m - detection.translation[:2]).T)
        distances_m[~is_free | (names != detection.detection_name)] = np.inf
        if distances_m[nearest := int(distances_m.argmin())] < within_m:
            found[nearest], is_free[nearest] = detection, False
    return found
