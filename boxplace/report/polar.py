"""Recall by an angle and by range, as a wheel of cells."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from boxplace.arrays import Pixels
from boxplace.scoring.cells import BANDS_M, EDGES_M

_SECTORS = 8
_HEADINGS = [f"{360 * n // _SECTORS}\N{DEGREE SIGN}" for n in range(_SECTORS)]
_VIEWS = ["tail-on", "", "its left\nside", "", "head-on", "", "its right\nside", ""]


def polar_plot(cases: pd.DataFrame) -> Pixels:
    figure = Figure((11, 5.2), dpi=110, layout="constrained")
    wheels = figure.subplots(1, 2, subplot_kw={"projection": "polar"})
    figure.supxlabel(f"Each sector is {360 // _SECTORS}\N{DEGREE SIGN} wide", size=9)
    _wheel(wheels[0], cases, "yaw_deg", "By heading in the ego frame", _HEADINGS)
    _wheel(wheels[1], cases, "view_deg", "By viewing angle", _VIEWS)
    figure.colorbar(wheels[0].collections[0], ax=wheels, shrink=0.7, label="Recall")
    figure.savefig(file := io.BytesIO(), format="png")
    return np.asarray(Image.open(file).convert("RGB"))


def _wheel(axes: Any, cases: pd.DataFrame, column: str, title: str, names: Sequence[str]) -> None:
    step_rad, smooth = 2 * np.pi / _SECTORS, 12
    sectors = np.round(np.radians(cases[column]) / step_rad).astype(int) % _SECTORS
    bands = np.searchsorted(EDGES_M, cases["range_m"], side="right") - 1
    recall = np.full((len(BANDS_M), _SECTORS), np.nan)
    for (band, sector), own in cases.groupby([bands, sectors]):
        recall[band, sector] = share = 1 - own["missed"].mean()
        style = {"ha": "center", "va": "center", "size": 8, "color": "black" if share > 0.6 else "white"}
        axes.text(
            sector * step_rad, np.mean(BANDS_M[band]) + 3 * (band == 0), f"{share * len(own):.0f}/{len(own)}", **style
        )
    edges_rad = (np.arange(_SECTORS * smooth + 1) / smooth - 0.5) * step_rad
    axes.grid(False)
    axes.pcolormesh(edges_rad, EDGES_M, recall.repeat(smooth, 1), cmap="viridis", vmin=0, vmax=1)
    axes.set_theta_zero_location("N")
    axes.set_xticks(np.arange(_SECTORS) * step_rad, names)
    axes.set_xticks(edges_rad[smooth::smooth], minor=True)
    axes.set_rgrids(
        EDGES_M[1:], [f"{edge_m:g} m" for edge_m in EDGES_M[1:]], angle=-22.5, size=7, ha="center", va="center"
    )
    axes.set(title=title, xlim=(0, 2 * np.pi), ylim=(0, EDGES_M[-1]), axisbelow=False)
    axes.tick_params(axis="x", pad=12)
    axes.grid(axis="y", color="0.7")
    axes.grid(axis="x", which="minor", color="0.7")
