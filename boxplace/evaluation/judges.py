"""Two pretrained networks that have never seen our pictures."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou
from transformers import AutoModel, DetrForObjectDetection

from boxplace.arrays import Floats, Pixels
from boxplace.geometry.windows import Window
from boxplace.models.device import best_device, fast_precision
from boxplace.models.eyes import ENCODER, normalised, pretrained

DETECTOR = "facebook/detr-resnet-50"
MIN_OVERLAP = 0.5
_VEHICLES = ("car", "truck", "bus", "motorcycle", "bicycle")
_DETECTOR_SIDES_PX, _ENCODER_PX, _CROP_MARGIN = (800, 1333), 224, 0.1


class Detector:
    def __init__(self) -> None:
        self.model = pretrained(DetrForObjectDetection, DETECTOR)
        self.labels = [int(number) for number, name in self.model.config.id2label.items() if name in _VEHICLES]

    @torch.inference_mode()
    def scores(self, picture: Pixels, windows: Sequence[Window]) -> list[float]:
        """For each window the best score of a vehicle found there, in the whole picture; 0 for none."""
        height_px, width_px = picture.shape[:2]
        scale = min(
            side_px / own_px for side_px, own_px in zip(_DETECTOR_SIDES_PX, sorted((height_px, width_px)), strict=True)
        )
        with fast_precision(best_device()):
            output = self.model(
                normalised(cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)[None])
            )
        scores = output.logits[0].float().softmax(1)[:, self.labels].max(1).values.cpu()
        centres, sizes = (
            output.pred_boxes[0].float().cpu().view(-1, 2, 2) * torch.tensor([width_px, height_px])
        ).unbind(1)
        wanted = torch.tensor([[w.left, w.top, w.left + w.width, w.top + w.height] for w in windows])
        overlaps = box_iou(wanted.float(), torch.cat([centres - sizes / 2, centres + sizes / 2], 1))
        return list((scores * (overlaps >= MIN_OVERLAP)).max(1).values.tolist())


class Encoder:
    def __init__(self) -> None:
        self.model = pretrained(AutoModel, ENCODER)

    @torch.inference_mode()
    def features(self, picture: Pixels, windows: Sequence[Window]) -> Floats:
        """The class token of each window, with a margin that shows its edge and its shadow."""
        whole, crops = Window(0, 0, *picture.shape[1::-1]), []
        for window in windows:
            crop = picture[(window.padded(_CROP_MARGIN) & whole).slices()]
            crops.append(cv2.resize(crop, (_ENCODER_PX, _ENCODER_PX), interpolation=cv2.INTER_CUBIC))
        return np.asarray(self.model(normalised(np.stack(crops))).pooler_output.float().cpu())
