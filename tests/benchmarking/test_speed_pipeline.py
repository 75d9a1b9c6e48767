import pytest

from boxplace import progress
from boxplace.benchmarking.speed.pipeline import pipeline_rows
from boxplace.preparing.scene_cache import prepare_here
from boxplace.progress import Stopwatch, timed


def test_each_moment_goes_to_the_innermost_part(monkeypatch):
    monkeypatch.setattr(progress.time, "perf_counter", iter([0, 1, 3, 7, 15, 31]).__next__)
    with Stopwatch() as watch, timed("generator"), pytest.raises(OSError), timed("reading"):
        raise OSError
    assert watch.parts_s == {"other": 1 + 16, "generator": 2 + 8, "reading": 4}


def test_the_rows_cover_a_run_from_its_settings_to_its_export(town):
    rows = {row.key: row for row in pipeline_rows(town.dataroot, None, 3, prepare_here)}
    assert [key for key, row in rows.items() if row.is_met is not None] == ["overhead", "augmenting_wait"]
    assert "transplant, 3 edits" in rows["overhead"].detail
    for part in ("job", "reading", "planning", "generator", "checker", "lidar", "labels", "store", "gate", "export"):
        assert f" {part} " in rows["overhead"].detail
    # Each is a part of the next.
    assert 0 < rows["overhead_in_shards"].value < rows["overhead"].value
    assert 0 < rows["augmenting_reading"].value < rows["augmenting_wait"].value < rows["augmenting_idle"].value < 1
