"""Looks through one scene for spots where a vehicle can be made at every level, by making it there on trial."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from boxplace.augmenting.filling import Filler
from boxplace.augmenting.job import Job
from boxplace.augmenting.shard import Advance, set_stage
from boxplace.drafts import staged
from boxplace.edits.types import Declined, Edit, Painted, Shard, Slot, Spot, Track
from boxplace.files import seeded
from boxplace.suites.factors import FACTORS, Draft
from boxplace.suites.manifest import Shortfall
from boxplace.suites.spec import Level, Spec

MIN_DRAWS, MAX_DRAWS, MAX_PAINTINGS = 60, 1000, 60  # Per group. Drawing is cheap; painting a level is not.
OCCLUSION_SLACK_PERCENT = 10.0


@dataclass(frozen=True)
class Search:
    spec: Spec
    scene_number: int
    samples: tuple[str, ...]  # The frames that may carry cases, from the last.
    spacing: int  # The least number of key frames from one that does to the next.
    groups: tuple[Slot, ...]  # Each one's name, class and band of ranges.
    file: Path  # For the findings.


class Findings(BaseModel):
    slots: list[Slot] = []  # Of whole groups.
    shortfall: list[Shortfall] = []
    bad_frames: list[str] = []


def scout(job: Job, search: Search, advance: Advance = lambda _: None) -> None:
    scene = _Scene(job, search)
    for group in search.groups:
        scene.find(group)
        advance(1)
    with staged(search.file) as draft:
        draft.write_text(scene.findings.model_dump_json())


class _Scene:
    def __init__(self, job: Job, search: Search) -> None:
        self._spec, self._seed = search.spec, job.settings.seed
        probes = tuple(replace(search.groups[0], spot=Spot(s, 0, 0, 0), range_m=None) for s in search.samples)
        filler = set_stage(job, Shard("", search.scene_number, probes)).filler
        self._planner, self._studio = filler.planner, filler.studio
        self.findings = Findings(bad_frames=list(self._planner.bad_frames.values()))
        self._places = {
            sample: place
            for place, sample in enumerate(search.samples)
            if all(frame.token in self._planner.sites for frame in self._planner.clip(sample, self._spec.history))
        }
        self._spacing, self._counts = search.spacing, Counter[str]()  # Of groups, by sample.
        self._failures, self._paintings = Counter[Level](), 0
        # By level: what the groups so far have put into its variant.
        self._tracks: dict[Level, list[Track]] = defaultdict(list)
        self._painted: dict[Level, dict[str, list[Painted]]] = defaultdict(dict)

    def find(self, group: Slot) -> None:
        reasons, trials, self._paintings = Counter[str](), Counter[str](), 0
        roomy = list(filter(self._has_room, self._places))
        # Evenly spaced frames leave room for the most clips, so they are tried first.
        tidy = [sample for sample in roomy if self._places[sample] % self._spacing == 0] or roomy
        # Each group that found no spot at these ranges says that there may be none.
        draws = max(MAX_DRAWS >> sum(short.range_m == group.range_m for short in self.findings.shortfall), MIN_DRAWS)
        for draw in range(draws if roomy else 0):
            try:
                sample, slots = self._draw(group, tidy if draw < draws // 4 else roomy, draw)
                tracks = {level: self._plan(level, own) for level, own in slots.items()}
            except Declined as declined:
                reasons[str(declined)] += 1
                continue
            try:
                self._painted |= self._trial(tracks)
            except Declined as declined:
                trials[str(declined)] += 1
                if self._paintings < MAX_PAINTINGS:
                    continue
                break
            self._counts[sample] += 1
            for level, own in tracks.items():
                self._tracks[level] += own
                self.findings.slots += slots[level]
            return
        no_room = "every frame is full" if self._places else "every frame is skipped"
        reason = (trials or reasons or Counter([no_room])).most_common(1)[0][0]
        self.findings.shortfall.append(Shortfall(group=group.edit_id, range_m=group.range_m, reason=reason))

    def _has_room(self, sample: str) -> bool:
        gaps = (abs(self._places[sample] - self._places[other]) for other in self._counts if other != sample)
        return self._counts[sample] < self._spec.per_frame and all(gap >= self._spacing for gap in gaps)

    def _draw(self, group: Slot, samples: Sequence[str], draw: int) -> tuple[str, dict[Level, list[Slot]]]:
        rng = seeded(self._seed, group.edit_id, draw)
        spot = self._planner.draw_spot_in(samples[int(rng.integers(len(samples)))], group, rng)
        slot = replace(group, twin=f"{group.edit_id}/{draw}", range_m=None)
        draft, slots = Draft(self._planner, slot, spot, int(rng.choice([-1, 1]))), {}
        for level in self._spec.levels:
            slots[level] = [
                replace(s, variant=self._spec.variant(level)) for s in FACTORS[self._spec.factor](draft, level)
            ]
            # Most draws fail here, before any track is followed.
            for edit in map(draft.stood, slots[level]):
                if any(_overlap(edit, other[0]) for other in self._tracks[level]):
                    raise Declined("in line with another group's vehicle")
        return spot.sample, slots

    def _plan(self, level: Level, slots: Sequence[Slot]) -> list[Track]:
        """All variants share the planner, which is left empty again."""
        for track in self._tracks[level]:
            self._planner.place(track)
        filler = Filler(self._planner, self._studio, {})
        tracks = filler.plan(slots, lambda _: None)
        for track in self._tracks[level] + tracks:
            self._planner.withdraw(track)
        if filler.given_up:
            raise Declined(filler.rejects()[0]["reason"])
        return tracks

    def _trial(self, tracks: dict[Level, list[Track]]) -> dict[Level, dict[str, list[Painted]]]:
        """The level that has failed most goes first, which spares painting the others."""
        painted = {}
        for level in sorted(tracks, key=self._failures.__getitem__)[::-1]:
            self._paintings += 1
            try:
                painted[level] = self._paint(level, tracks[level])
            except Declined:
                self._failures[level] += 1
                raise
        return painted

    def _paint(self, level: Level, tracks: Sequence[Track]) -> dict[str, list[Painted]]:
        """Gives all that the level's variant would then hold."""
        self._studio.kept = kept = defaultdict(list, {token: [*own] for token, own in self._painted[level].items()})
        for track in tracks:
            if reason := self._studio.paint([track])[0]:
                raise Declined(reason)
        case = next(painted for painted in kept[tracks[0][0].frame.token] if painted.edit is tracks[0][0])
        hidden_percent = 100 * (1 - case.visible_share)
        if self._spec.factor == "occlusion" and abs(hidden_percent - float(level)) > OCCLUSION_SLACK_PERCENT:
            raise Declined("more or less of it is hidden than its level says")
        return kept


def _overlap(edit: Edit, other: Edit) -> bool:
    return edit.frame is other.frame and any(
        own.channel == view.channel and own.outline.intersects(view.outline)
        for own in edit.views
        for view in other.views
    )
