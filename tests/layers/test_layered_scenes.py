import shutil

import numpy as np
import pytest
from diffusers import ControlNetModel, UNet2DConditionModel
from PIL import Image
from pycocotools.coco import COCO

from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.layer_settings import LayeredSettings
from boxplace.layering.recipe import Brief, make_scene
from boxplace.layering.town_set import Town
from boxplace.models.twin import write_twin
from boxplace.settings import make_settings
from boxplace.store.stacks import StackStore
from boxplace.town.stage import Stage


def check_order(stacks):
    """Where two objects meet, the later layer is the nearer one."""
    pairs = 0
    for stack in stacks:
        assert stack.visible_masks.any((1, 2)).all() and (stack.layers[0, ..., 3] == 255).all()
        for behind, nearer in stack.overlaps():
            both = stack.masks[behind] & stack.masks[nearer]
            assert np.median(stack.depths_m[1 + behind][both] - stack.depths_m[1 + nearer][both]) > 0
            pairs += 1
    return pairs


def test_the_layers_composite_to_what_the_towns_camera_sees():
    rng, errors = np.random.default_rng(0), []
    town = Town(3, rng)
    while len(errors) < 4:
        place, shots = town.set(rng), []
        shoot = place.shoot
        place.shoot = lambda *arguments, shots=shots, shoot=shoot: shots.append(arguments) or shoot(*arguments)
        if stack := make_scene(place, Brief(3, 192, 96, must_overlap=True), rng):
            actors, window, _ = shots[0]
            whole = Stage(town.stage.layout, town.stage.weather, [actor.vehicle for actor in actors], 0)
            picture, numbers, _ = whole.photograph(place.camera.cropped(window, 192 / window.width))
            errors.append(np.abs(stack.composite()[..., :3] - picture.astype(int)).mean())
            assert (np.where(numbers <= 3, numbers, 0) == stack.owners).mean() > 0.985
            assert stack.shadows[1:].any((1, 2)).all()
    assert max(errors) < 4


def test_a_store_is_in_depth_order_and_mends_itself(scenes, layered, tmp_path):
    assert check_order(scenes) > 30 and len({len(stack.classes) for stack in scenes}) > 3
    copy = shutil.copytree(scenes.path, tmp_path / "copy")
    next(copy.glob("attempts/*/pixels/c/0/0")).write_bytes(b"lost")
    with pytest.raises(BoxplaceError, match="damaged"):
        StackStore(copy).read(0)
    assert layered(copy, count=24, width_px=64, height_px=32).content_digest() == scenes.content_digest()
    with pytest.raises(BoxplaceError, match="was made with another width px"):
        layered(copy, count=24)


def test_coco_has_each_objects_whole_mask_and_what_is_in_front_of_it(scenes, tmp_path):
    count = export(scenes.path, tmp_path / "out")
    coco = COCO(tmp_path / "out" / "annotations" / "instances_train.json")
    assert count == len(coco.anns) > 50
    for stack, image in zip(scenes, coco.imgs.values(), strict=True):
        assert (
            np.asarray(Image.open(tmp_path / "out" / "images" / image["file_name"])) == stack.composite()[..., :3]
        ).all()
        labels = coco.imgToAnns[image["id"]]
        for label, whole, kind in zip(labels, stack.masks, stack.classes, strict=True):
            assert (coco.annToMask(label | {"segmentation": label["amodal_segmentation"]}) == whole).all()
            nearer = coco.loadAnns(label["occluded_by"])
            covered = sum((coco.annToMask(other) for other in nearer), np.zeros_like(whole)) > 0
            assert (coco.annToMask(label) == (whole & ~covered)).all()
            assert label["order"] == max((other["order"] + 1 for other in nearer), default=0)
            assert coco.cats[label["category_id"]]["name"] == kind
    with pytest.raises(BoxplaceError, match="exported whole, and as coco"):
        export(scenes.path, tmp_path / "other", "kitti")


def test_a_users_meshes_stand_on_a_datasets_pictures(town, meshes, layered, tmp_path):
    store = layered(tmp_path / "store", dataroot=town.dataroot, meshes=meshes, count=3)
    assert check_order(store) > 0 and store.provenance.scenes[0] == "town-7-0000"
    colours = np.vstack([stack.layers[1:][stack.masks] for stack in store])
    assert np.mean(colours[:, 1:3].max(1) > colours[:, 0] + 30.0) > 0.9  # The van is blue and green.
    with pytest.raises(BoxplaceError, match="meshes needs a --dataroot"):
        make_settings(LayeredSettings, {"store": "store", "meshes": meshes})


@pytest.mark.slow
def test_repainted_vehicles_stand_in_order(town, layered, tmp_path):
    base = write_twin(tmp_path / "base", tiny=True, in_channels=4)
    unet = UNet2DConditionModel.from_pretrained(base / "unet")
    ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(8, 16)).save_pretrained(tmp_path / "depth")
    values = {"repaint": True, "repaint_base": str(base), "repaint_controlnet": str(tmp_path / "depth")}
    store = layered(tmp_path / "store", dataroot=town.dataroot, count=5, **values)
    assert check_order(store) > 0 and store.provenance.settings["repaint"]


@pytest.mark.slow
def test_the_banks_vehicles_stand_on_real_streets(real, layered, tmp_path):
    store = layered(tmp_path / "store", dataroot=real.dataroot, count=8)
    assert check_order(store) > 0 and sum(store.counts()) >= 4
