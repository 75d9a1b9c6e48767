import shutil

import numpy as np

from boxplace.conditioning.example import Example
from boxplace.datasets.opening import open_dataset
from boxplace.preparing.crops import Crops, prepare_crops
from boxplace.preparing.masks import PictureMasks
from boxplace.progress import Stopwatch


def test_crops_are_made_once_and_their_masks_leave_out_what_is_in_front(town):
    made = [prepare_crops(town, scene) for scene in town.catalogue.scenes]
    made_ns = made[0].path.stat().st_mtime_ns
    assert prepare_crops(town, town.catalogue.scenes[0]) == made[0] and made[0].path.stat().st_mtime_ns == made_ns
    crops = Crops([scene.path for scene in made])
    examples = [Example.of(crops[number], "box-map", 256) for number in range(len(crops))]
    shares = np.array([example.mask.sum() / example.hint.any(2).sum() for example in examples])
    assert len(shares) > 50 and shares.max() < 1.05 and np.median(shares) > 0.85 and shares.min() < 0.7


def test_depth_is_the_towns_own_and_else_a_depth_models(town, town_copy, request):
    scene = town.catalogue.scenes[0]
    crops = Crops([prepare_crops(town, scene, with_depth=True).path])
    tops = [(crop.nearness[crop.mask].mean(), crop.nearness[:4].mean()) for crop in map(crops.__getitem__, range(20))]
    assert np.mean([vehicle > above for vehicle, above in tops]) > 0.9

    shutil.rmtree(town_copy / "depth")
    request.getfixturevalue("tiny_depth_model")  # Only now, since its name is part of the cache's key.
    guessed = Crops([prepare_crops(open_dataset(town_copy), scene, with_depth=True).path])[0].nearness
    assert guessed.shape == crops[0].nearness.shape and guessed.max() == 255 and (guessed != crops[0].nearness).any()


def test_an_unreadable_image_costs_only_its_frame(town, town_copy):
    scene = town.catalogue.scenes[0]
    path = town_copy / town.frames(scene)[1].pictures[0].file
    path.write_bytes(path.read_bytes()[:4000])
    crops = prepare_crops(open_dataset(town_copy), scene)
    assert 0 < crops.count < prepare_crops(town, scene).count
    assert len(crops.bad_frames) == 1 and f"{path}: unreadable image" in crops.bad_frames[0]


def test_an_object_is_segmented_once(real):
    frame = real.frames(real.catalogue.scenes[0])[5]
    picture = frame.picture("CAM_FRONT")
    first, second = PictureMasks(frame, picture), PictureMasks(frame, picture)
    number = int(
        np.argmax(
            [
                o.area * (a.vehicle_class == "car")
                for o, a in zip(first.sightlines.outlines, frame.annotations, strict=True)
            ]
        )
    )
    mask = first.mask(number, picture.camera.window)
    assert 0.5 < mask.sum() / first.sightlines.outlines[number].area < 1
    with Stopwatch() as watch:
        assert (second.mask(number, picture.camera.window) == mask).all()
    assert "segmenter" not in watch.parts_s
