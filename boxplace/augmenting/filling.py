"""Fills a shard's slots: draw, cast, paint from far to near, verify, and draw again."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from boxplace.augmenting.studio import Studio
from boxplace.edits.types import Declined, Edit, Slot, Spot, Track
from boxplace.edits.views import is_behind
from boxplace.files import seeded
from boxplace.planning.planner import Planner
from boxplace.progress import timed
from boxplace.store.tables import Row

MAX_PAINTINGS = 16  # Per slot. Drawing is cheap; painting is not.
MAX_ROW_ATTEMPTS, MAX_ROW_PAINTINGS = 40, 4  # A user's row fixes the spot, so only sizes and looks are left to try.
_WISH_ATTEMPTS, _CLASS_ATTEMPTS, _MOTION_ATTEMPTS = 0.25, 0.4, 0.6  # Shares of a slot's attempts.


class Filler:
    def __init__(self, planner: Planner, studio: Studio, mix: Mapping[str, float]) -> None:
        self.planner, self.studio, self.mix = planner, studio, mix
        self._draws: Counter[str] = Counter()
        self._paintings: Counter[str] = Counter()
        self._slots: dict[str, Slot] = {}
        self._spots: dict[str, Spot] = {}
        self._rejects: dict[tuple[str, str], Row] = {}
        self.given_up: set[str] = set()

    def fill(self, slots: Sequence[Slot], advance: Callable[[int], None] = lambda _: None) -> None:
        pending = self.plan(slots, advance)
        while pending:
            anchors = [track[0] for track in pending]
            ready = [track for track in pending if not _waits(track[0], anchors)] or pending[:1]
            # Edits of one frame share a batch, and so one decoding of each picture.
            ready = sorted(ready, key=lambda track: track[0].frame.token)[: self.studio.generator.batch]
            pending = [track for track in pending if track not in ready]
            for track, reason in zip(ready, self.studio.paint(ready), strict=True):
                slot = self._slots[track[0].slot.edit_id]
                self._paintings[slot.edit_id] += 1
                if reason:
                    self.planner.withdraw(track)
                    self._reject(slot, reason)
                    pending += self.plan([slot], advance)
                else:
                    advance(1)

    def plan(self, slots: Sequence[Slot], advance: Callable[[int], None]) -> list[Track]:
        """`advance` counts the slots that are given up."""
        self._slots |= {slot.edit_id: slot for slot in slots}
        tracks = [track for slot in slots if (track := self._draw(slot))]
        advance(len(slots) - len(tracks))
        return tracks

    def rejects(self) -> list[Row]:
        """One row per slot and reason, with the last spot that it applied to."""
        return [row | {"gave_up": row["edit_id"] in self.given_up} for row in self._rejects.values()]

    @timed("planning")
    def _draw(self, slot: Slot) -> Track | None:
        settings, name = self.planner.settings, slot.edit_id
        attempts = min(settings.attempts, MAX_ROW_ATTEMPTS) if slot.spot else settings.attempts
        if slot.spot and slot.twin:  # Nothing is left to draw.
            attempts = 1
        if slot.lasts and not slot.spot:  # A scene has room for few tracks. Each that found none says that it is full.
            attempts = max(attempts >> len(self.given_up), min(attempts, MAX_ROW_ATTEMPTS))
        while self._draws[name] < attempts and self._paintings[name] < (
            MAX_ROW_PAINTINGS if slot.spot else MAX_PAINTINGS
        ):
            rng = seeded(settings.seed, slot.variant, name, self._draws[name])
            self._draws[name] += 1
            try:
                slot = self._eased(slot, self._draws[name] / attempts, rng)
                spot = self._spots[name] = self.planner.draw_spot(slot, rng)
                draft = self.planner.propose(self.planner.with_speed(slot, spot, rng), spot, rng)
                placed = list(dict.fromkeys([*self.planner.anchors, *self.planner.placed[spot.sample]]))
                with timed("casting"):
                    edit = self.studio.generator.cast(draft, placed, partial(self.planner.refit, draft, spot))
                self.planner.approve(edit)
                track = self.planner.track(edit, timed("casting")(self.studio.generator.follow))
            except Declined as declined:
                self._reject(slot, str(declined))
            else:
                self.planner.place(track)
                return track
        self.given_up.add(name)
        return None

    def _eased(self, slot: Slot, spent: float, rng: np.random.Generator) -> Slot:
        """Gives up what the user did not ask for, as the attempts run out."""
        if spent > _WISH_ATTEMPTS or slot.lasts:  # A track comes by both on its way.
            slot = replace(slot, wants_cover=False, wants_seam=False)
        if spent > _MOTION_ATTEMPTS:
            slot = replace(slot, wants_motion=False)
        if spent > _CLASS_ATTEMPTS and slot.any_class:
            shares = np.array(list(self.mix.values()))
            slot = replace(slot, vehicle_class=str(rng.choice(list(self.mix), p=shares / shares.sum())))
        return slot

    def _reject(self, slot: Slot, reason: str) -> None:
        row = self._rejects.setdefault(
            (slot.edit_id, reason), {"edit_id": slot.edit_id, "line": slot.line, "reason": reason, "draws": 0}
        )
        row["draws"] += 1
        if spot := self._spots.get(slot.edit_id, slot.spot):
            row |= vars(spot)


def _waits(edit: Edit, pending: Sequence[Edit]) -> bool:
    """Whether an edit behind it has yet to be painted."""
    return any(other.frame is edit.frame and _is_behind(other, edit) for other in pending)


def _is_behind(edit: Edit, other: Edit) -> bool:
    return any(is_behind(view, edit.box, other_view, other.box) for view in edit.views for other_view in other.views)
