"""The bank as a contact sheet."""

import cv2
import numpy as np
import pyarrow as pa

from boxplace.arrays import Pixels
from boxplace.bank.donors import Donor

MAX_DONORS = 400
_COLUMNS, _CELL_PX = 10, (190, 120)
_BACKDROP = (150, 190, 150)  # No road's colour, so that borrowed background shows.


def contact_sheet(bank: pa.Table) -> Pixels:
    """By class and vehicle; an even sample of a large bank."""
    order = np.lexsort([bank[name].to_numpy() for name in ("instance", "vehicle_class")])
    shown = order[np.linspace(0, len(order) - 1, min(len(order), MAX_DONORS)).astype(int)]
    width_px, height_px = _CELL_PX
    sheet = np.full((max(-(-len(shown) // _COLUMNS), 1) * height_px, _COLUMNS * width_px, 3), _BACKDROP, np.uint8)
    for place, number in enumerate(shown.tolist()):
        donor = Donor.from_table(bank, number)
        height, width, _ = (cutout := donor.cutout).shape
        scale = min((width_px - 8) / width, (height_px - 16) / height)
        rgba = cv2.resize(cutout, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        x, y = place % _COLUMNS * width_px + 4, place // _COLUMNS * height_px + 14
        cell, alpha = sheet[y : y + rgba.shape[0], x : x + rgba.shape[1]], rgba[..., 3:] / 255
        cell[:] = alpha * rgba[..., :3] + (1 - alpha) * cell
        caption = f"{donor.vehicle_class} {bank['instance'][number].as_py()[:4]} {height} px"
        cv2.putText(sheet, caption, (x, y - 3), cv2.FONT_HERSHEY_SIMPLEX, 0.38, (0, 0, 0), 1, cv2.LINE_AA)
    return sheet
