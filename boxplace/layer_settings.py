"""The settings of the commands that make layered scenes, train a layer model and split a dataset."""

from typing import Self

from pydantic import Field, model_validator

from boxplace.settings import (
    MAX_EDITS,
    BankSettings,
    LocalPath,
    LoopSettings,
    PathOrUrl,
    RenderSettings,
    Settings,
    SourceSettings,
)


class LayeredSettings(RenderSettings, BankSettings):
    store: PathOrUrl
    """The Zarr store to write: a folder or a URL. The same command again resumes it."""
    dataroot: LocalPath | None = None
    """A dataset that gives the backgrounds and, unless --meshes or --repaint is given, its bank's vehicles."""
    count: int = Field(12_800, ge=1, le=MAX_EDITS)
    """How many scenes to make."""
    width_px: int = Field(96, ge=16, le=1024, multiple_of=16)
    """The scenes' width, which becomes that of the model; for sd2, 512."""
    height_px: int = Field(48, ge=16, le=1024, multiple_of=16)
    """Their height."""
    seed: int = Field(0, ge=0)
    """Seeds places, vehicles and framing."""

    @model_validator(mode="after")
    def _has_backgrounds(self) -> Self:
        needing = [name for name in ("meshes", "repaint", "version", "split", "scenes") if getattr(self, name)]
        if needing and not self.dataroot:
            raise ValueError(f"{needing[0]} needs a --dataroot; `boxplace town` writes one")
        return self


class _FromScenes(Settings):
    store: PathOrUrl
    """The layered scenes to learn from, which `boxplace layered-scenes` makes."""


class TrainLayersSettings(LoopSettings, _FromScenes):
    base_steps: int | None = Field(None, ge=1)
    """For small: steps of training the base, which paints single layers; by default the preset's."""
    reader_steps: int | None = Field(None, ge=1)
    """Steps of training the reader, which sketches the objects; by default the preset's."""
    steps: int | None = Field(None, ge=1)
    """Steps of training the adapter, the lateral blocks and the segmenter; by default the preset's."""


class SplittingSettings(Settings):
    model: PathOrUrl | None = None
    """A layer model's folder, its URL, or models:/NAME/latest; by default the shipped one, made for the town."""
    seeds: int = Field(4, ge=1, le=32)
    """How many splits to draw and choose from."""
    seed: int = Field(0, ge=0)
    """Seeds their noise."""


class SplitSettings(SplittingSettings, SourceSettings):
    store: PathOrUrl
    """The Zarr store to write: a folder or a URL. The same command again resumes it."""
