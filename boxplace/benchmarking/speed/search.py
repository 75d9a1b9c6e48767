"""The cheapest way to sample a model with stock solvers that is still as good as a reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from boxplace.arrays import Pixels
from boxplace.benchmarking.quality import VARIETY, Quality, Trial
from boxplace.models.batching import Batcher
from boxplace.models.sampler import Solver
from boxplace.progress import log

_STEPS = (1, 2, 3, 4, 6, 8, 10, 12, 15, 20)
_TRAILING = {"timestep_spacing": "trailing"}  # Few steps must still start from pure noise.
_SOLVERS = (
    Solver(1, config=_TRAILING),
    Solver(1, eta=1, config=_TRAILING),
    Solver(1, kind="DPMSolverMultistepScheduler", config=_TRAILING),
    Solver(1, kind="DPMSolverMultistepScheduler", config=_TRAILING | {"use_karras_sigmas": True}),
    Solver(1, kind="UniPCMultistepScheduler", config=_TRAILING),
)


@dataclass(frozen=True)
class Sampling:
    solver: Solver
    sides_px: tuple[int, ...]
    quality: Quality  # At full size.


class Search:
    """It remembers every painting and verdict, since several searches try the same solvers."""

    def __init__(self, trial: Trial, model: Batcher) -> None:
        self.trial, self._model, self._full_px = trial, model, model.model.card.side_px
        self._paintings: dict[tuple[str, int], list[Pixels]] = {}
        self._qualities: dict[tuple[str, int, int], Quality] = {}

    def quality(self, solver: Solver, judged_px: int, painted_px: int = 0) -> Quality:
        """Painted at full size, unless another is given."""
        painted_px = painted_px or self._full_px
        if (key := (repr(solver), painted_px, judged_px)) not in self._qualities:
            self._qualities[key] = self.trial.judge(self._painted(solver, painted_px), judged_px)
            log.info(f"{solver}, painted at {painted_px} px and judged at {judged_px}: {self._qualities[key]}")
        return self._qualities[key]

    def cheapest(self, reference: Solver, names: Sequence[str], sides_px: Sequence[int]) -> Sampling:
        """Without guidance, at the fewest steps and at each of these sizes at which the named figures hold."""
        # All solvers take the same first step.
        tries = (replace(one, steps=steps) for steps in _STEPS for one in _SOLVERS[: 1 if steps == 1 else None])
        solver = next((one for one in tries if self._holds(one, reference, names, self._full_px)), reference)
        smaller = [px for px in sides_px if px < self._full_px and self._holds(solver, reference, names, px)]
        return Sampling(solver, (*smaller, self._full_px), self.quality(solver, self._full_px))

    def _holds(self, solver: Solver, reference: Solver, names: Sequence[str], side_px: int) -> bool:
        usual = self.quality(reference, side_px)
        if VARIETY in names and self.trial.variety(self._painted(solver, side_px), side_px).shortfalls(
            usual, [VARIETY]
        ):
            return False
        return not self.quality(solver, side_px, side_px).shortfalls(usual, names)

    def _painted(self, solver: Solver, side_px: int) -> list[Pixels]:
        if (key := (repr(solver), side_px)) not in self._paintings:
            self._paintings[key] = self.trial.paint(partial(self._model.paint, solver=solver), side_px)
        return self._paintings[key]
