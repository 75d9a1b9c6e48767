"""The encoders that turn a box's corners, or a picture of a vehicle, into tokens for the UNet."""

from typing import Any

import torch
from diffusers.models.embeddings import get_fourier_embeds_from_boundingbox
from torch import Tensor, nn
from torch.nn import functional

from boxplace.models.card import ModelCard
from boxplace.models.eyes import MEAN, SPREAD

EXEMPLAR_TOKENS = 4
_FREQUENCIES = 8
_HIDDEN = 256


class CornerTokens(nn.Module):
    """As in GLIGEN: for the UNet's gated attention layers, whose own MLP makes the token from these arguments."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.corners, self.classes = nn.Linear(8 * 2 * 2 * _FREQUENCIES, width), nn.Embedding(1 + classes, width)

    def forward(self, corners: Tensor, classes: Tensor) -> dict[str, Tensor]:
        points = corners[..., :2]
        waves = get_fourier_embeds_from_boundingbox(_FREQUENCIES, points.reshape(-1, 4, 4)).flatten(1)
        return {
            "boxes": torch.cat([points.amin(1), points.amax(1)], 1)[:, None],
            "masks": torch.ones_like(points[:, :1, 0]),
            "positive_embeddings": (self.corners(waves) + self.classes(classes))[:, None],
        }


class PoseTokens(nn.Module):
    """As in Neural Assets: one more token beside the prompt's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers = nn.Linear(8 * 3 + 1, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, width), nn.LayerNorm(width)
        self.layers = nn.Sequential(*layers)

    def forward(self, corners: Tensor) -> Tensor:
        # Each part is brought to a spread of about 1: raw depths would drown the rest.
        range_m = corners[..., 2].mean(1, keepdim=True)
        parts = [(corners[..., :2].flatten(1) - 0.5) * 4, (corners[..., 2] - range_m) / 2, range_m / 20 - 1]
        token: Tensor = self.layers(torch.cat(parts, 1))[:, None]
        return token


class ExemplarTokens(nn.Module):
    """A frozen encoder feeds two transformer blocks, whose first four tokens take the prompt's place."""

    def __init__(self, card: ModelCard, width: int, dino: Any) -> None:
        super().__init__()
        assert card.exemplar
        self.dino, self.patch_px, own = dino and dino.requires_grad_(False), card.exemplar.patch_px, card.exemplar.width
        self.entry = nn.Linear(dino.config.hidden_size if dino else 3 * self.patch_px**2, own)
        # Bare patches have neither places nor a class token, as DINO's tokens have.
        count = EXEMPLAR_TOKENS + (card.exemplar.side_px // self.patch_px) ** 2
        self.places = None if dino else nn.Parameter(0.02 * torch.randn(count, own))
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(own, 1, 4 * own, 0, "gelu", batch_first=True, norm_first=True) for _ in (1, 2))
        )
        self.exit = nn.Sequential(nn.LayerNorm(own), nn.Linear(own, width))
        self.dropped = nn.Parameter(torch.zeros(width))

    def forward(self, pictures: Tensor, is_dropped: Tensor) -> Tensor:
        """The pictures are in levels, from 0 to 255."""
        mean, spread = (pictures.new_tensor(values)[:, None, None] for values in (MEAN, SPREAD))
        pictures = (pictures - mean) / spread
        if self.places is None:
            tokens = self.entry(self.dino.eval()(pictures).last_hidden_state)
        else:
            patches = self.entry(functional.pixel_unshuffle(pictures, self.patch_px).flatten(2).mT)
            tokens = functional.pad(patches, (0, 0, EXEMPLAR_TOKENS, 0)) + self.places
        tokens = self.exit(self.blocks(tokens)[:, :EXEMPLAR_TOKENS])
        return torch.where(is_dropped[:, None, None], self.dropped, tokens)


def token_encoders(card: ModelCard, width: int, dino: Any = None) -> nn.ModuleDict:
    encoders = nn.ModuleDict()
    if card.conditioning == "corner-tokens":
        encoders["corners"] = CornerTokens(len(card.classes), width)
    if card.conditioning == "pose-tokens":
        encoders["pose"] = PoseTokens(width)
    if card.exemplar:
        encoders["exemplar"] = ExemplarTokens(card, width, dino)
    return encoders
