import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxplace.bank.carrying import carry
from boxplace.bank.cutting import cut_donors
from boxplace.bank.donors import Donor
from boxplace.bank.matching import Bank
from boxplace.bank.screening import agreed, screen
from boxplace.bank.sheet import contact_sheet
from boxplace.blending.light import Light, Optics
from boxplace.edits.types import Declined
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.meshes.caster import RayCaster
from boxplace.meshes.standins import likely_silhouette
from boxplace.meshes.vehicles import shapes
from boxplace.town.sensors import MOUNTS

FRONT = MOUNTS[1].camera(Pose.from_yaw(0, [0, 0, 0]))
SALOON = shapes()["car"][0]


def seen_at(range_m, bearing_deg, azimuth_deg):
    """A saloon that the camera sees from this azimuth, wherever it stands, and its true silhouette."""
    spot = range_m * np.exp(1j * math.radians(bearing_deg))
    box = Box.standing([1.7 + spot.real, spot.imag, 0], SALOON.size_m, math.radians(bearing_deg + 180 - azimuth_deg))
    faces, _ = RayCaster(SALOON.fitted(box)).cast(FRONT.position_m, FRONT.rays(FRONT.window.pixels().reshape(-1, 2)))
    return box, (faces >= 0).reshape(FRONT.height_px, FRONT.width_px)


@given(st.floats(15, 165), st.floats(-22, 22), st.floats(12, 18), st.sampled_from([1, -1]))
def test_a_carried_donor_covers_what_the_vehicle_itself_would_even_mirrored_and_near_the_edge(
    azimuth_deg, bearing_deg, range_m, side
):
    box, mask = seen_at(13, 5, azimuth_deg)
    camera = Camera(
        box.world_from_box.inverse() @ FRONT.world_from_camera, FRONT.intrinsic, FRONT.width_px, FRONT.height_px
    )
    rgba = np.dstack([mask * np.uint8(255)] * 4)
    donor = Donor(rgba, camera, SALOON.size_m, "car", Light(100, np.ones(3), 0), Optics(0.6, 0))
    target, truth = seen_at(range_m, bearing_deg, side * azimuth_deg)
    carried = carry(donor if side > 0 else donor.mirrored(), target, FRONT, 0.6).alpha > 0.5
    assert (carried & truth).sum() / (carried | truth).sum() > 0.9


def spoilt(fault):
    box, mask = seen_at(10, 0, 60)
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    middle, bottom = left + width // 2, top + height
    if fault == "pole":
        mask[:, middle : middle + 6] = False
    elif fault == "hole":
        mask[top + 20 : top + 40, middle - 15 : middle + 15] = False
    elif fault == "bumper":
        mask[bottom - 40 : bottom - 15, left + width - 20 : left + width + 45] = True
    elif fault == "wheel":
        mask[bottom - 20 :, middle:] = False
    elif fault == "moving":
        mask = np.roll(mask, 15, 1)
    expected, hull = (FRONT.window.fill(shape) for shape in (likely_silhouette("car", box, FRONT), FRONT.hull(box)))
    return mask, expected, hull, "car", 50.5


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("pole", "in pieces"), ("hole", "holes"), ("bumper", "size|out of"), ("wheel", "wheel|ragged")],
)
def test_masks_that_disagree_with_their_box_are_dropped(fault, reason):
    with pytest.raises(Declined, match=reason):
        screen(*spoilt(fault))


def test_a_good_mask_is_kept_and_one_that_lies_beside_its_box_is_brought_back():
    assert screen(*spoilt("moving"))[1] - screen(*spoilt(None))[1] == pytest.approx([15, 0])


def test_a_mask_that_changes_in_the_mirror_image_is_dropped():
    with pytest.raises(Declined, match="unsure"):
        agreed(spoilt(None)[0] - 0.5, spoilt("hole")[0] - 0.5)


def test_the_bank_keeps_one_view_per_vehicle_and_angle_and_is_cut_once(town):
    parts = [cut_donors(town, scene) for scene in town.catalogue.scenes]
    made_ns = parts[0].path.stat().st_mtime_ns
    assert cut_donors(town, town.catalogue.scenes[0]) == parts[0] and parts[0].path.stat().st_mtime_ns == made_ns
    bank = Bank([part.path for part in parts])
    own = bank.side > 0
    angles_deg = np.degrees([np.abs(bank.azimuth_rad[own]), bank.elevation_rad[own]]).T
    same = (bank.instance[own] == bank.instance[own, None]) & (np.abs(angles_deg - angles_deg[:, None]) < [4, 1]).all(2)
    assert same.sum() == own.sum() > 15
    assert contact_sheet(bank.table).shape[0] >= 240
