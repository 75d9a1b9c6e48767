import numpy as np
import pytest
import torch
from PIL import Image
from transformers import SamModel, SamProcessor

from boxplace.errors import BoxplaceError
from boxplace.geometry.windows import Window
from boxplace.models.prompts import HUB_ID, Prompt
from boxplace.models.sam_weights import load_sam
from boxplace.models.segmenter import Segmenter
from boxplace.preparing.masks import PictureMasks


def test_masks_agree_with_transformers_sam_on_a_real_picture(real):
    frame = real.frames(real.catalogue.scenes[1])[25]
    picture = frame.picture("CAM_BACK")
    sightlines, pixels, whole = PictureMasks(frame, picture).sightlines, picture.read(), picture.camera.window
    views = [sightlines.view(a.box) for a in frame.annotations if a.vehicle_class == "car"]
    windows = [
        Window.around(view.outline) & whole
        for view in views
        if view and view.outline.area > 5000 and not view.occluders
    ]
    prompts = [Prompt(window, np.zeros((0, 2))) for window in windows]
    ours = Segmenter().segment(pixels, prompts)
    processor, boxes = (
        SamProcessor.from_pretrained(HUB_ID),
        [[w.left, w.top, w.left + w.width, w.top + w.height] for w in windows],
    )
    inputs = processor(Image.fromarray(pixels), input_boxes=[boxes], return_tensors="pt")
    with torch.inference_mode():
        logits = SamModel.from_pretrained(HUB_ID)(**inputs, multimask_output=False).pred_masks
    theirs = processor.post_process_masks(logits, inputs["original_sizes"], inputs["reshaped_input_sizes"])[0]
    assert len(prompts) >= 2
    for prompt, mine, other in zip(prompts, ours, theirs[:, 0].numpy(), strict=True):
        other = prompt.reach(whole).cut(other)
        assert (mine & other).sum() / (mine | other).sum() > 0.95


def test_weights_that_cannot_be_had_give_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXPLACE_SAM", str(tmp_path))
    with pytest.raises(BoxplaceError, match="cannot load Segment Anything"):
        load_sam()
