import ctypes.util
import os

import numpy as np
import pytest
import trimesh
from diffusers import ControlNetModel, UNet2DConditionModel

from boxplace.errors import BoxplaceError
from boxplace.evaluation.facing import judge_store
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window
from boxplace.meshes.caster import RayCaster
from boxplace.models.twin import write_twin
from boxplace.rendering.assets import Assets, load_gltf
from boxplace.rendering.renderer import draw
from boxplace.rendering.repaint import load_repainter
from boxplace.report.outcome import Outcome
from boxplace.store.store import Store
from boxplace.town.sensors import MOUNTS

needs_egl = pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="EGL is not installed")
CAMERA = MOUNTS[1].camera(Pose.from_yaw(0, [0, 0, 0]))


@needs_egl
def test_pyrender_draws_the_pixels_and_depths_that_rays_find():
    asset, box = Assets(None).get("truck", 1), Box.standing([13, 4, 0], [6, 2.2, 2.9], 2.0)
    camera = CAMERA.cropped(Window.around(CAMERA.outline(box), 9))
    drawing = draw(asset, np.ones(3), box, camera, None)
    _, depth_m = RayCaster(asset.mesh.fitted(box)).cast(
        camera.position_m, camera.rays(camera.window.pixels().reshape(-1, 2))
    )
    hit, drawn = np.isfinite(depth_m), drawing.alpha.ravel() > 0.5
    assert (hit & drawn).sum() / (hit | drawn).sum() > 0.98
    assert np.median(np.abs(depth_m - drawing.depth_m.ravel())[hit & drawn]) < 0.02


@needs_egl
def test_a_gltf_file_faces_its_label_and_keeps_its_proportions(meshes, town, augment, tmp_path):
    drawing = draw(
        Assets(meshes).get("car", 0), np.ones(3), Box.standing([12, 0, 0], [5, 2, 1.8], np.pi / 2), CAMERA, None
    )
    red, green, blue = np.moveaxis(drawing.colour * (drawing.alpha > 0.9)[..., None], -1, 0)
    assert np.nonzero(green > red + 40)[1].mean() < 250 < np.nonzero(blue > red + 40)[1].mean()  # It faces left.
    edits = Outcome.of_store(augment(town.dataroot, tmp_path / "store", meshes=meshes, edits=3)).edits
    assert list(edits["look"]) == ["Car/van.glb"] * 3 and list(edits["width_m"] / edits["length_m"]) == pytest.approx(
        [0.4] * 3
    )


@needs_egl
def test_the_towns_judge_confirms_it(town, augment, tmp_path):
    augment(town.dataroot, tmp_path / "store", generator="render", edits=20, headings="uniform")
    new = judge_store(tmp_path / "store")["new vehicles"]
    assert new.judged == 20 and new.wrong_way == 0
    assert Outcome.of_store(Store(tmp_path / "store")).edits["cameras"].max() == 2


@needs_egl
@pytest.mark.slow
def test_repainting_changes_the_colours_and_is_verified(town, augment, tmp_path):
    base = write_twin(tmp_path / "base", tiny=True, in_channels=4)
    unet = UNet2DConditionModel.from_pretrained(base / "unet")
    ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(8, 16)).save_pretrained(tmp_path / "depth")
    values = {"repaint": True, "repaint_base": str(base), "repaint_controlnet": str(tmp_path / "depth")}
    # Random weights paint noise, which is no vehicle.
    outcome = Outcome.of_store(augment(town.dataroot, tmp_path / "store", edits=1, attempts=200, **values))
    assert outcome.edits.empty and {"the checker sees no vehicle there", "its heading is not clear"} & set(
        outcome.reasons
    )
    box = Box.standing([12, 0, 0], [4.5, 1.9, 1.5], 1.0)
    drawing = draw(
        Assets(None).get("car", 0), np.ones(3), box, CAMERA.cropped(Window.around(CAMERA.outline(box), 9)), None
    )
    colour = load_repainter(values["repaint_base"], values["repaint_controlnet"]).repaint(drawing, "car", 0)
    assert colour.shape == drawing.colour.shape and np.abs(colour - drawing.colour)[drawing.alpha > 0.9].mean() > 20


@needs_egl
def test_the_same_drawing_twice_has_the_same_pixels():
    box = Box.standing([12, 0, 0], [4.5, 1.9, 1.5], 1.0)
    drawings = [draw(Assets(None).get("car", 0), np.ones(3), box, CAMERA, None).colour for _ in range(6)]
    assert all(np.array_equal(drawings[0], other) for other in drawings)


def test_without_egl_the_error_gives_the_install_command(town, cli, tmp_path):
    no_driver = os.environ | {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json")}
    pose = (town.catalogue.scenes[0].samples[0], tmp_path / "a.png", "--x", 14, "--y", 3.5, "--yaw-deg", 180)
    output = cli("edit", town.dataroot, *pose, "--generator", "render", env=no_driver, fails=True)
    assert "apt-get install libegl1" in output


def test_bad_meshes_are_named(meshes, tmp_path):
    (meshes / "Car" / "cut.glb").write_bytes((meshes / "Car" / "van.glb").read_bytes()[:300])
    trimesh.creation.box([5, 1.5, 2]).export(meshes / "Car" / "sideways.glb")
    for name, message in (("cut", "unreadable glTF"), ("sideways", "is wider or taller than long")):
        with pytest.raises(BoxplaceError, match=f"{name}.glb: {message}"):
            load_gltf(meshes / "Car" / f"{name}.glb")
    (meshes / "Car").rename(meshes / "cars")
    with pytest.raises(BoxplaceError, match="did you mean 'car'"):
        Assets(meshes)


@needs_egl
def test_a_two_wheeler_gets_a_cycles_attribute_and_never_drives_without_a_rider(meshes, town_copy, augment, edit_table):
    edit_table(town_copy, "category", lambda rows: rows.append({"token": "m", "name": "vehicle.motorcycle"}))
    (meshes / "Car").rename(meshes / "motorcycle")
    store = augment(town_copy, meshes.parent / "store", meshes=meshes, edits=1, tracks=True, moving_share=1)
    new = store.table(store.provenance.shards[0], "annotations").query("edit_id != ''")
    assert len(new) > 1 and set(new["attribute"]) == {"cycle.without_rider"} and new["world_x_m"].std() < 1e-6
