"""On drawn cases of the default heading sweep, which need no pictures."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from boxplace.scoring.cells import suspects
from boxplace.scoring.intervals import mean_angle, rate
from boxplace.scoring.score import find_weaknesses
from boxplace.suites.manifest import Manifest
from boxplace.suites.spec import Spec, read_spec

SPEC = read_spec("heading-sweep")
CELLS = suspects(Manifest.model_construct(spec=SPEC, levels={SPEC.variant(v): v for v in SPEC.levels}, cases=[]))


def sweep(rng, groups=SPEC.groups):
    places = [(n, rng.uniform(*SPEC.bands_m[n % 4]), rng.uniform(-180, 180)) for n in range(groups)]
    rows = [
        (group, SPEC.variant(yaw_deg), yaw_deg, range_m, (yaw_deg - bearing_deg + 180) % 360 - 180)
        for group, range_m, bearing_deg in places
        for yaw_deg in SPEC.levels
    ]
    return pd.DataFrame(rows, columns=["group", "variant", "yaw_deg", "range_m", "view_deg"])


def weak(cases, missed, flipped=False):
    flips = pd.Series(flipped, cases.index).astype(float).mask(missed)
    faults = cases.assign(missed=np.asarray(missed, float), flipped=flips, askew=0.0)
    return [(weakness.fault, weakness.cell.name) for weakness in find_weaknesses(CELLS, faults)]


@pytest.mark.parametrize("noise", [0, 0.1])
def test_planted_weaknesses_are_found_and_nothing_else(noise):
    cases = sweep(rng := np.random.default_rng(0))
    is_far, by_chance = cases["range_m"] > 25, rng.random(len(cases)) < noise
    side_on, across = cases["view_deg"].abs().between(60, 120), cases["yaw_deg"].isin([90, 270])
    assert weak(cases, side_on & is_far | by_chance) == [("missed", "side-on, beyond 25 m")]
    assert weak(cases, across & is_far | by_chance, flipped=cases["yaw_deg"] == 180) == [
        ("missed", "heading 90 or 270 deg, beyond 25 m"),
        ("flipped", "heading 180 deg"),
    ]


def test_flips_do_not_seem_to_gather_where_more_is_found():
    cases = sweep(rng := np.random.default_rng(1))
    assert weak(cases, cases["range_m"] > 25, flipped=rng.random(len(cases)) < 0.5) == [("missed", "beyond 25 m")]


@pytest.mark.parametrize("by_group", [False, True])
def test_misses_at_random_make_no_weak_cell(by_group):
    alarms = 0
    for rng in map(np.random.default_rng, range(12)):
        cases = sweep(rng)
        chances = rng.random(SPEC.groups)[cases["group"]] if by_group else rng.random(len(cases))
        alarms += bool(weak(cases, pd.Series(chances < 0.3)))
    assert alarms == 0


def test_intervals_cover_the_truth_when_groups_fail_together():
    rng, groups, covered = np.random.default_rng(0), np.arange(24).repeat(8), []
    for _ in range(400):
        flags = rng.random(len(groups)) < rng.beta(1.4, 0.6, 24)[groups]
        angles_deg = 20 + rng.normal(0, 5, 24)[groups] + rng.normal(0, 1, len(groups))
        recall, error = rate(flags, groups), mean_angle(angles_deg, groups)
        naive = binomtest(flags.sum(), len(flags)).proportion_ci(method="wilson")
        covered.append([recall.low < 0.7 < recall.high, error.low < 20 < error.high, naive.low < 0.7 < naive.high])
    recall, error, naive = np.mean(covered, 0)
    assert 0.92 < recall < 0.99 and 0.92 < error < 0.99 and naive < 0.8
    assert rate(np.ones(192), groups).low < 0.9


def test_each_level_of_a_range_suite_is_a_suspect():
    spec = Spec(factor="range", levels=[6, 9, 12])
    manifest = Manifest.model_construct(spec=spec, levels={spec.variant(v): v for v in spec.levels}, cases=[])
    assert {"range 6 m", "range 9 m"} <= {cell.name for cell in suspects(manifest)}
