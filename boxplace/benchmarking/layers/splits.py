"""How well a layer model splits town scenes that no model has seen, and what each part of it adds."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from boxplace.benchmarking.layers.naive import NaiveSampler, order_by_compositing
from boxplace.benchmarking.layers.scores import HEADINGS, Score, means, score
from boxplace.files import seeded
from boxplace.layering.making import town_scene
from boxplace.layering.recipe import Brief
from boxplace.layering.town_set import Town
from boxplace.models.layers.ordering import best_order, composite
from boxplace.models.layers.sampler import Draws, LayerSampler, agreement
from boxplace.progress import Progress
from boxplace.splitting.splitter import SEEDS, Splitter, open_splitter
from boxplace.stacks import Stack

SIZE_PX = (192, 96)
_TIMED_SCENES = 8
_SCENES_IN_A_TOWN = 10


@dataclass(frozen=True)
class Trial:
    scores: list[Score]  # By seed.
    agreements: list[float]
    composite_errors: list[float]
    is_crowded: bool

    @property
    def chosen(self) -> Score:
        return self.scores[np.argmax(self.agreements)]


def unseen_scenes(purpose: str, count: int, vehicles: Sequence[int] = (2, 3, 4)) -> Iterator[Stack]:
    """In towns whose seeds lie above all that `layered-scenes` draws."""
    rng = seeded("benchmark", purpose)
    for number in range(count):
        if number % _SCENES_IN_A_TOWN == 0:
            town = Town(int(rng.integers(1 << 30, 1 << 31)), rng)
        yield town_scene(town.set, Brief(vehicles[number % len(vehicles)], *SIZE_PX, must_overlap=True), rng)


def trial(splitter: Splitter, truth: Stack, seeds: int) -> Trial:
    picture = truth.composite()[..., :3]
    window, is_crowded = splitter.look(picture)
    draws = splitter.draw(picture, window, seeds, 0)
    errors = (
        (composite(draws.layers, draws.logits.sigmoid()) - splitter.shrunk(picture, window)).square().sum((1, 2, 3))
    )
    scores = [score(truth, splitter.stack(picture, window, draws, number)) for number in range(seeds)]
    return Trial(scores, agreement(draws.logits > 0).tolist(), errors.tolist(), is_crowded)


@dataclass(frozen=True)
class _Sketcher(LayerSampler):
    @torch.no_grad()
    def draw(self, picture: torch.Tensor, seeds: Sequence[int]) -> Draws:
        logits = self.model.read(picture).sketches[:, :, 0].repeat(len(seeds), 1, 1, 1)
        return Draws(picture[:, None].repeat(len(seeds), logits.shape[1] + 1, 1, 1, 1), logits)


def measure_splits(model: Path, count: int) -> str:
    splitter = open_splitter(model)
    sampler, scenes = splitter.sampler, list(unseen_scenes("test", count))
    variants = {
        "without lateral blocks": replace(sampler, is_lateral=False),
        "without guidance": replace(sampler, composite_weight=0, prior_weight=0),
        "without permute, erase and sort": replace(sampler, moves=False),
        "the reader's sketch alone": _Sketcher(sampler.model),
    }
    progress = Progress("Splitting", (len(variants) + 1) * count + count // 2, "pictures")

    def trials(own: LayerSampler, truths: Sequence[Stack], seeds: int = SEEDS) -> list[Trial]:
        return [trial(Splitter(own), truth, seeds) for truth in progress.over(truths)]

    tests, others = trials(sampler, scenes), trials(sampler, list(unseen_scenes("choice", count // 2)))
    parts = {name: [one.chosen for one in trials(own, scenes, 1)] for name, own in variants.items()}
    objects = sampler.model.card.objects
    full = list(unseen_scenes("crowds", count // 2, (objects + 1, objects + 2)))
    crowded = np.mean([splitter.look(truth.composite()[..., :3])[1] for truth in full])
    return "\n\n".join(
        [
            _table(f"{count} scenes", _choices(tests)),
            _table(f"{len(others)} other scenes", _choices(others)),
            _table("First seed", {"everything": [one.scores[0] for one in tests]} | parts),
            f"Reported as crowded: {crowded:.0%} of {len(full)} scenes with {objects + 1} or {objects + 2} vehicles, "
            f"and {np.mean([one.is_crowded for one in tests]):.1%} of those with 2 to 4.",
            _times(splitter, scenes[:_TIMED_SCENES]),
        ]
    )


def _choices(trials: Sequence[Trial]) -> dict[str, list[Score]]:
    return {
        "mean seed": [own for one in trials for own in one.scores],
        "chosen by agreement": [one.chosen for one in trials],
        "chosen by composite error": [one.scores[np.argmin(one.composite_errors)] for one in trials],
        "best seed, by the truth's ARI": [max(one.scores) for one in trials],
    }


def _table(title: str, rows: dict[str, list[Score]]) -> str:
    lines = [(title, *HEADINGS), ("---",) * (1 + len(HEADINGS))]
    lines += [(name, *(f"{value:.3f}" for value in means(scores))) for name, scores in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _times(splitter: Splitter, truths: Sequence[Stack]) -> str:
    """The two take turns, so that a busy machine slows both."""
    peers = [(splitter, SEEDS), (naive := Splitter(NaiveSampler(splitter.model)), SEEDS), (splitter, 1), (naive, 1)]
    seconds, scores = np.zeros(len(peers)), list[Score]()
    for truth in truths:
        for number, (peer, seeds) in enumerate(peers):
            started_s = time.perf_counter()
            split = peer.split(truth.composite()[..., :3], seeds)
            seconds[number] += (time.perf_counter() - started_s) / len(truths)
            scores.append(score(truth, split))
    aris = [means(scores[number :: len(peers)])[0] for number in range(2)]
    layers = torch.rand(1, 7, 3, 512, 512, generator=torch.Generator().manual_seed(0)).to(splitter.model.device)
    searches_s = []
    for search in (best_order, order_by_compositing):
        started_s = time.perf_counter()
        search(layers, layers[:, :-1, 0] > 0.7, layers[:, 0]).tolist()
        searches_s.append(time.perf_counter() - started_s)
    return (
        f"A picture takes {seconds[0]:.2f} s, and {seconds[1]:.2f} s with the naive sampler: "
        f"{seconds[1] / seconds[0]:.1f}x, at an ARI of {aris[0]:.3f} and {aris[1]:.3f}. "
        f"With one seed: {seconds[2]:.2f} s and {seconds[3]:.2f} s, {seconds[3] / seconds[2]:.1f}x.\n"
        f"Ordering 6 objects at 512 px takes {searches_s[0]:.2f} s, and {searches_s[1]:.1f} s by 720 composites: "
        f"{searches_s[1] / searches_s[0]:.0f}x."
    )
