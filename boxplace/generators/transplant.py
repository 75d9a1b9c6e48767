"""Puts in a real vehicle from the user's own data, seen from the same angle, relit and with a shadow."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from boxplace.arrays import Floats, Ints, Mask
from boxplace.bank.carrying import carry
from boxplace.bank.donors import angles_rad
from boxplace.bank.matching import Bank, covers, match, of_kind
from boxplace.blending.blend import Blend, Sprite, blended
from boxplace.blending.ground_samples import ground_view
from boxplace.blending.light import Light
from boxplace.blending.sun import Daylight
from boxplace.edits.protocol import PaintRequest, Refit
from boxplace.edits.types import Declined, Edit, Layer, Look
from boxplace.meshes.standins import stand_in

MAX_LIGHT_RATIO = 1.8  # Between the ground around the donor and that around the spot.
_NO_COVER = "no one donor is seen from all the angles of its track"
_TRIED_DONORS = 3
# What one earlier use of a vehicle in the scene costs, against a misfit of the light or the angle of 1.
_USE_COST = 0.15


class Transplant:
    batch = 1

    def __init__(self, bank: Bank, daylight: Daylight) -> None:
        self.bank, self.daylight = bank, daylight

    def cast(self, edit: Edit, placed: Sequence[Edit], refit: Refit) -> Edit:
        bank, frame, shown = self.bank, edit.frame, _shown(edit, placed)
        fit = match(bank, edit, math.radians(edit.slot.tolerance_deg))
        usable: Mask = np.ones(len(bank.side), bool)
        for wanted, reason in (
            (of_kind(bank, edit), "no donor is of that kind and size"),
            (bank.night == self.daylight.is_night(frame), "no donor is from that time of day"),
            (~np.isin(bank.instance, shown), "the frame already shows every donor"),
            (fit.right_angle, "no donor is seen from that angle"),
            (fit.large_enough, "no donor at that angle is large enough"),
        ):
            if not (usable := usable & wanted).any():
                raise Declined(reason)
        view = max(edit.views, key=lambda view: view.outline.area)
        misfit = np.abs(np.log(bank.road / Light.around(edit.stance, ground_view(frame, view.channel)).road))
        entries = np.flatnonzero(usable & (misfit <= math.log(MAX_LIGHT_RATIO)))
        uses = Counter(other.look.instance for other in placed)
        costs = misfit[entries] + self._sun_misfit(edit, entries) + np.abs(fit.turn_rad[entries])
        costs += _USE_COST * np.array([uses[name] for name in bank.instance[entries]])
        costs += np.random.default_rng(edit.seed).uniform(0, _USE_COST, len(entries))
        failure = Declined(_NO_COVER if len(entries) else "no donor at that angle is in like light")
        ranked = entries[np.argsort(costs, kind="stable")].tolist()
        for entry in islice((n for n in ranked if covers(bank, n, edit, fit.turn_rad[n])), _TRIED_DONORS):
            try:
                return self._with_donor(refit(bank.size_lwh_m[entry], float(fit.turn_rad[entry])), entry)
            except Declined as declined:
                failure = declined
        raise failure

    def _sun_misfit(self, edit: Edit, entries: Ints) -> Floats:
        """A vehicle that is lit from the wrong side cannot be mended by exposure."""
        theirs_rad, sun = self.bank.sun_azimuth_rad[entries], self.daylight.sun(edit.frame)
        if sun is None:
            return np.asarray(np.where(np.isfinite(theirs_rad), 0.2, 0))
        ours_rad = angles_rad(sun.towards @ edit.stance.world_from_box.rotation)[0]
        return np.asarray(np.where(np.isfinite(theirs_rad), 0.3 * (1 - np.cos(theirs_rad - ours_rad)), 0.2))

    def _with_donor(self, edit: Edit, entry: int) -> Edit:
        bank, fit = self.bank, match(self.bank, edit, 0)
        # With its true size and heading it may reach into another camera.
        if not (fit.right_angle[entry] and fit.large_enough[entry]):
            raise Declined("no donor is seen from that angle")
        name = bank.text("name", entry) + ("" if bank.side[entry] > 0 else "/mirrored")
        attribute = bank.text("attribute", entry)  # The pixels show whether there is a rider.
        return replace(
            edit,
            look=Look(name, bank.text("instance", entry), entry),
            category=bank.text("category", entry),
            attribute=attribute if attribute.startswith("cycle.") else edit.attribute,
        )

    def follow(self, edit: Edit, neighbours: Sequence[Edit]) -> Edit:
        if edit.look.instance in _shown(edit, neighbours):
            raise Declined("along its track: a frame already shows its donor")
        fit = match(self.bank, edit, 0)
        entries = np.flatnonzero((self.bank.instance == edit.look.instance) & fit.right_angle & fit.large_enough)
        if not len(entries):
            raise Declined(_NO_COVER)
        # The anchor's own view if it fits, or else one from the same side.
        entry = min(
            entries.tolist(),
            key=lambda n: (n != edit.look.number, self.bank.side[n] != self.bank.side[edit.look.number]),
        )
        return self._with_donor(edit, entry)

    def paint(self, requests: Sequence[PaintRequest]) -> list[Layer]:
        return blended(
            requests, self._sprite, lambda edit: stand_in(edit.slot.vehicle_class, edit.stance), self.daylight
        )

    def _sprite(self, edit: Edit, blend: Blend) -> Sprite:
        return carry(self.bank.donor(edit.look.number), edit.stance, blend.camera, blend.optics.blur_px)


def _shown(edit: Edit, placed: Sequence[Edit]) -> list[str]:
    """A target may be its own donor only in another pose."""
    own = [] if edit.slot.action in ("flip", "move") else [edit.slot.target]
    others = [other.look.instance for other in placed if other.frame is edit.frame]
    return [annotation.instance for annotation in edit.frame.annotations] + others + own
