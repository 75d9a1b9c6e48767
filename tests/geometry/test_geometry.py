import math

import numpy as np
import pytest
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st
from nuscenes.utils.data_classes import Box as DevkitBox
from nuscenes.utils.geometry_utils import points_in_box, transform_matrix
from pyquaternion import Quaternion

from boxplace.datasets.nuscenes.tables import box_fields
from boxplace.edits.views import Sightlines
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window
from boxplace.meshes.caster import RayCaster
from boxplace.meshes.mesh import Material, Mesh
from boxplace.town.sensors import MOUNTS

rngs = st.integers(0, 2**32).map(np.random.default_rng)
CAMERA = MOUNTS[1].camera(Pose.from_yaw(0, [0, 0, 0]))


def any_box(rng, reach_m=20):
    return Box(Pose.from_wxyz(rng.normal(size=4), rng.uniform(-reach_m, reach_m, 3)), rng.uniform(1, 8, 3))


@given(rngs)
def test_poses_compose_and_invert_like_the_devkits_matrices(rng):
    rows = [(rng.normal(size=4), rng.uniform(-2000, 2000, 3)) for _ in range(2)]
    a, b = (Pose.from_wxyz(*row) for row in rows)
    first, second = (transform_matrix(translation, Quaternion(wxyz)) for wxyz, translation in rows)
    point = rng.normal(size=3)
    assert (a.inverse() @ b).apply(point) == pytest.approx((np.linalg.inv(first) @ second @ [*point, 1])[:3], abs=1e-6)


@given(rngs)
def test_a_written_box_is_the_same_box_to_the_devkit(rng):
    box = any_box(rng)
    fields = box_fields(box)
    theirs = DevkitBox(fields["translation"], fields["size"], Quaternion(fields["rotation"]))
    points = box.centre_m + rng.uniform(-4, 4, (200, 3))
    assert (box.contains(points) == points_in_box(theirs, points.T)).all()
    assert box.corners_m[4:].mean(0) == pytest.approx(theirs.corners()[:, :4].mean(1))  # The front face.


@given(rngs)
def test_rays_enter_a_box_where_the_caster_meets_its_mesh(rng):
    box, origin = any_box(rng), np.array([40.0, 0, 0])
    rays = box.centre_m + rng.uniform(-4, 4, (100, 3)) - origin
    _, lengths = RayCaster(Mesh.solid(box.corners_m, Material.PAINT)).cast(origin, rays)
    assert np.isclose(lengths, box.entry(origin, rays), atol=1e-4).mean() >= 0.99


@given(rngs)
def test_an_outline_holds_the_pixels_whose_rays_meet_the_box_even_with_corners_behind_the_camera(rng):
    box = any_box(rng, reach_m=6)
    assume(not box.grown(0.3, 0.3, 0.3).contains(CAMERA.position_m))
    pixels = rng.uniform(0, [CAMERA.width_px - 1, CAMERA.height_px - 1], (300, 2))
    met = np.isfinite(box.entry(CAMERA.position_m, CAMERA.rays(pixels)))
    assert (shapely.contains_xy(CAMERA.outline(box), *pixels.T) == met).all()


@given(*[st.integers(-12, 12)] * 2, *[st.integers(1, 14)] * 2)
def test_a_window_cuts_zeros_past_the_edge(left, top, width, height):
    picture = np.arange(1, 49).reshape(6, 8)
    expected = np.pad(picture, 30)[30 + top : 30 + top + height, 30 + left : 30 + left + width]
    assert (Window(left, top, width, height).cut(picture) == expected).all()


def test_depth_decides_what_is_in_front_not_the_centres_distance():
    bus = Box.standing([13, 1.5, 0], [14, 2.5, 3], math.radians(25))
    car = Box.standing([12.5, -1.9, 0], [2, 1, 1.5], math.radians(25))
    assert not bus.footprint.intersects(car.footprint)
    assert CAMERA.depth_m(car.centre_m) < CAMERA.depth_m(bus.centre_m)
    assert Sightlines("", CAMERA, [bus]).view(car).occluders == (0,)
    assert Sightlines("", CAMERA, [car]).view(bus).occluders == ()


@given(st.tuples(*[st.floats(-1, 1)] * 4))
def test_a_rotation_gives_its_quaternion_back(wxyz):
    assume(math.hypot(*wxyz) > 1e-3)
    back = Pose.from_wxyz(wxyz, [0, 0, 0]).wxyz
    assert Quaternion.absolute_distance(Quaternion(back), Quaternion(wxyz).normalised) < 1e-9
