import numpy as np
import pytest

from boxplace.benchmarking.speed import mix
from boxplace.benchmarking.speed.rows import Row, table
from boxplace.benchmarking.speed.samplers import agreement_row, quality_rows, small_rows, twin_rows
from boxplace.benchmarking.speed.stock import Options, fastest_options
from boxplace.benchmarking.vouching import trial_for
from boxplace.models.card import TOWN_MODEL
from boxplace.preparing.scene_cache import prepare_here


@pytest.fixture(scope="module")
def crops(town):
    return mix.planned_crops(town.dataroot, None, 4, prepare_here)


@pytest.mark.slow
def test_each_model_is_raced_against_the_recipe_and_both_tuned_peers(town, crops, tmp_path):
    rows, vouched = quality_rows(trial_for(TOWN_MODEL, town, 3, prepare_here, cases=8))
    assert {"quality/96/maoe_rad", "quality/96/flips", "quality/96/fid"} <= {row.key for row in rows}
    # One step paints every vehicle grey, which only the stricter bar minds.
    assert vouched.stocks["stock"].solver.steps > vouched.stocks["stock_by_paper"].solver.steps
    assert agreement_row(crops).is_met
    raced = small_rows(crops, vouched, False) + twin_rows(crops, vouched, tmp_path, False)
    targets = {row.key: row.at_least for row in raced if row.at_least}
    peers = {"recipe": 10, "stock": 2, "stock_by_paper": 2}
    assert targets == {f"{model}/{peer}": least for model in ("small", "twin") for peer, least in peers.items()}
    assert all("random weights" in row.what for row in raced if row.key.startswith("twin/"))


def test_each_size_weighs_as_much_as_it_is_needed(crops, monkeypatch):
    now_s = [0]

    def paint(examples, seeds):
        now_s[0] += sum(len(example.picture) for example in examples)

    monkeypatch.setattr("time.perf_counter", lambda: now_s[0])
    sized = [crops[0].resized(side_px) for side_px in (30, 40, 48, 200)]
    assert mix.seconds_each(paint, sized, [48, 96], count=2) == np.mean([48, 48, 48, 96])


def test_the_peer_keeps_each_option_that_gains():
    def seconds(options):
        return abs(options.batch - 8) + 5 * options.compiled + 2 * (not options.channels_last) + (not options.half)

    assert fastest_options(seconds, (8, 32), may_compile=True) == Options(batch=8, channels_last=True)


def test_a_miss_shows_in_the_table():
    rows = [Row("a", "Ratio", 1.96, "{:.1f}x", at_least=2), Row("b", "Wait", 0.1, "{:.0%}", at_most=0.1)]
    assert table(rows).splitlines()[2:] == [
        "| Ratio | 2.0x | at least 2.0x | **no** |  |",
        "| Wait | 10% | at most 10% | yes |  |",
    ]
