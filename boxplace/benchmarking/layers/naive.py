"""The paper's sampler, written as it reads: the peer that the product's is timed against."""

from dataclasses import dataclass
from itertools import permutations

import torch
from torch import Tensor

from boxplace.models.layers.model import Guide
from boxplace.models.layers.ordering import composite
from boxplace.models.layers.sampler import LayerSampler


def order_by_compositing(layers: Tensor, masks: Tensor, pictures: Tensor) -> Tensor:
    orders = torch.tensor(list(permutations(range(masks.shape[1]))), device=masks.device)
    errors = [
        (composite(layers[:, [*order, -1]], masks[:, order].float()) - pictures).square().sum((1, 2, 3))
        for order in orders.tolist()
    ]
    return orders[torch.stack(errors).argmin(0)]


@dataclass(frozen=True)
class NaiveSampler(LayerSampler):
    """One seed after the other, guidance back through the UNet, and a composite for each order."""

    @property
    def batch(self) -> int:
        return 1

    def _denoised(self, noisy: Tensor, timestep: Tensor, guide: Guide, picture: Tensor) -> Tensor:
        model = self.model
        with torch.enable_grad():
            noisy = noisy.requires_grad_()
            clean, plain = (model.clean_of(model.predict(noisy, timestep, g), noisy, timestep) for g in (guide, None))
            loss = self.composite_weight * self.composite_error(clean, guide, picture)
            (slope,) = torch.autograd.grad(loss + self.prior_weight / 2 * (clean - plain).square().sum(), noisy)
        return clean.detach() - slope / model.shares(timestep, noisy)[0]

    def _order(self, layers: Tensor, masks: Tensor, picture: Tensor) -> Tensor:
        return order_by_compositing(layers, masks, picture)
