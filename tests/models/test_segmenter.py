import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from transformers import SamModel, SamProcessor

from boxplace.errors import BoxplaceError
from boxplace.geometry.windows import Window
from boxplace.models.prompts import HUB_ID
from boxplace.models.sam_weights import load_sam
from boxplace.models.segmenter import Segmenter
from boxplace.preparing.masks import PictureMasks


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.slow
def test_masks_agree_with_transformers_sam_on_a_real_picture(real):
    frame = real.frames(real.catalogue.scenes[1])[25]
    picture = frame.picture("CAM_BACK")
    sightlines, pixels, whole = PictureMasks(frame, picture).sightlines, picture.read(), picture.camera.window
    cars = [(n, sightlines.view(a.box)) for n, a in enumerate(frame.annotations) if a.vehicle_class == "car"]
    views = [(n, view) for n, view in cars if view and view.outline.area > 5000 and not view.occluders]
    windows = [Window.around(view.outline) & whole for _, view in views]
    masks, segmenter = PictureMasks(frame, picture), Segmenter()
    features = segmenter.encode(cv2.resize(pixels, (1024, 576), interpolation=cv2.INTER_AREA))
    processor, boxes = (
        SamProcessor.from_pretrained(HUB_ID),
        [[w.left, w.top, w.left + w.width, w.top + w.height] for w in windows],
    )
    inputs = processor(Image.fromarray(pixels), input_boxes=[boxes], return_tensors="pt")
    with torch.inference_mode():
        logits = SamModel.from_pretrained(HUB_ID)(**inputs, multimask_output=False).pred_masks
    theirs = processor.post_process_masks(logits, inputs["original_sizes"], inputs["reshaped_input_sizes"])[0]
    assert len(views) >= 2
    for (number, _), box, other in zip(views, boxes, theirs[:, 0].numpy(), strict=True):
        logits = segmenter.decode(features, np.array(box) * 0.64, np.zeros((0, 3)))[0][0]
        assert overlap(cv2.resize(logits, (1600, 900)) > 0, other) > 0.95  # Given the same picture and prompt.
        assert overlap(masks.mask(number, whole), other) > 0.8  # From a crop, with prompts of our own.


def test_weights_that_cannot_be_had_give_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXPLACE_SAM", str(tmp_path))
    with pytest.raises(BoxplaceError, match="cannot load Segment Anything"):
        load_sam()
