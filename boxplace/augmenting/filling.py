"""Fills a shard's slots: draw, cast, paint from far to near, verify, and draw again."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from boxplace.augmenting.studio import Studio
from boxplace.edits.types import Declined, Edit, Slot, Spot
from boxplace.edits.views import is_behind
from boxplace.files import digest
from boxplace.planning.planner import Planner
from boxplace.store.tables import Row

MAX_PAINTINGS = 8  # Per slot. Drawing is cheap; painting is not.
MAX_ROW_ATTEMPTS = 40  # A user's row fixes the spot, so only sizes and looks are left to try.
_WISH_ATTEMPTS, _CLASS_ATTEMPTS = 0.25, 0.4  # Shares of a slot's attempts.


class Filler:
    def __init__(
        self, planner: Planner, studio: Studio, mix: Mapping[str, float], advance: Callable[[int], None]
    ) -> None:
        self.planner, self.studio, self.mix, self.advance = planner, studio, mix, advance
        self._draws: Counter[str] = Counter()
        self._paintings: Counter[str] = Counter()
        self._spots: dict[str, Spot] = {}
        self._rejects: dict[tuple[str, str], Row] = {}
        self._given_up: set[str] = set()

    def fill(self, slots: Sequence[Slot]) -> None:
        pending = self.plan(slots)
        while pending:
            ready = [edit for edit in pending if not self._waits(edit)] or pending[:1]
            # Edits of one frame share a batch, and so one decoding of each picture.
            ready = sorted(ready, key=lambda edit: edit.frame.token)[: self.studio.generator.batch]
            pending = [edit for edit in pending if edit not in ready]
            for edit, reason in zip(ready, self.studio.paint(ready), strict=True):
                self._paintings[edit.slot.edit_id] += 1
                if reason:
                    self.planner.placed[edit.frame.token].remove(edit)
                    self._reject(edit.slot, reason)
                    pending += self.plan([edit.slot])
                else:
                    self.advance(1)

    def plan(self, slots: Sequence[Slot]) -> list[Edit]:
        return [edit for slot in slots if (edit := self._draw(slot))]

    def rejects(self) -> list[Row]:
        """One row per slot and reason, with the last spot that it applied to."""
        return [row | {"gave_up": row["edit_id"] in self._given_up} for row in self._rejects.values()]

    def _draw(self, slot: Slot) -> Edit | None:
        settings, name = self.planner.settings, slot.edit_id
        attempts = min(settings.attempts, MAX_ROW_ATTEMPTS) if slot.spot else settings.attempts
        while self._draws[name] < attempts and self._paintings[name] < MAX_PAINTINGS:
            rng = np.random.default_rng(int(digest(settings.seed, slot.variant, name, self._draws[name]), 16))
            self._draws[name] += 1
            try:
                slot = self._eased(slot, self._draws[name] / attempts, rng)
                spot = self._spots[name] = self.planner.draw_spot(slot, rng)
                draft = self.planner.propose(slot, spot, rng)
                placed = [edit for group in self.planner.placed.values() for edit in group]
                edit = self.studio.generator.cast(draft, placed, partial(self.planner.refit, draft, spot))
                self.planner.approve(edit)
                if any(_is_behind(edit, painted.edit) for painted in self.studio.kept[edit.frame.token]):
                    raise Declined("behind a vehicle that is already painted")
            except Declined as declined:
                self._reject(slot, str(declined))
            else:
                self.planner.placed[edit.frame.token].append(edit)
                return edit
        self._given_up.add(name)
        self.advance(1)
        return None

    def _eased(self, slot: Slot, spent: float, rng: np.random.Generator) -> Slot:
        """Gives up what the user did not ask for, as the attempts run out."""
        if spent > _WISH_ATTEMPTS:
            slot = replace(slot, wants_cover=False, wants_seam=False)
        if spent > _CLASS_ATTEMPTS and slot.any_class:
            shares = np.array(list(self.mix.values()))
            slot = replace(slot, vehicle_class=str(rng.choice(list(self.mix), p=shares / shares.sum())))
        return slot

    def _waits(self, edit: Edit) -> bool:
        """Whether an edit behind it has yet to be painted."""
        done = [painted.edit for painted in self.studio.kept[edit.frame.token]]
        return any(other not in done and _is_behind(other, edit) for other in self.planner.placed[edit.frame.token])

    def _reject(self, slot: Slot, reason: str) -> None:
        row = self._rejects.setdefault(
            (slot.edit_id, reason), {"edit_id": slot.edit_id, "line": slot.line, "reason": reason, "draws": 0}
        )
        row["draws"] += 1
        if spot := self._spots.get(slot.edit_id, slot.spot):
            row |= vars(spot)


def _is_behind(edit: Edit, other: Edit) -> bool:
    return any(is_behind(view, edit.box, other_view, other.box) for view in edit.views for other_view in other.views)
