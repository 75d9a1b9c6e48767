"""SIGKILL at seeded moments, each followed by the same command. `-m slow` has 20 moments or more for each command."""

import json
import os
import re
from contextlib import suppress

import psutil
import pytest

from boxplace.export.exporting import export
from boxplace.files import digest_files
from boxplace.models.card import model_digest
from boxplace.store.store import Store

IN_A_ROW = 5


def slow(seeds):
    return [pytest.param(seed, IN_A_ROW, marks=pytest.mark.slow) for seed in seeds]


def count_files(folder):
    return sum(len(names) for _, _, names in os.walk(folder))


def contents(folder, pattern="*"):
    return {path.relative_to(folder): digest_files([path]) for path in folder.rglob(pattern) if path.is_file()}


def attempts(store):
    return {path: json.loads(path.read_text())["attributes"]["attempt"] for path in store.glob("shards/*/*/zarr.json")}


def stamps(paths):
    return {path: path.stat().st_mtime_ns for path in paths}


class Augmenting:
    def __init__(self, town, undisturbed, start, tmp_path):
        (self._flags, self._whole), self._town, self._start = undisturbed, town, start
        self.store, self._finished = tmp_path / "here" / "store", {}

    def share_written(self):
        return count_files(self.store) / count_files(self._whole.path)

    def start(self, *flags):
        self._finished |= attempts(self.store)
        return self._start("boxplace", "augment", self._town.dataroot, "store", *self._flags, *flags)

    def check(self):
        made = Store(self.store)
        assert made.content_digest() == self._whole.content_digest() and made.verdict() == []
        assert self._finished.items() <= attempts(self.store).items(), "a finished shard was made again"
        assert len(list(self.store.glob("attempts/*/"))) == len(made.provenance.shards) + 1


@pytest.fixture
def augmenting(town, undisturbed, start, tmp_path):
    return Augmenting(town, undisturbed, start, tmp_path)


@pytest.mark.parametrize(("seed", "count"), [(0, 1), *slow([1, 2])])
def test_augment_after_its_flow_is_killed_and_with_three_workers_for_one(augmenting, moments, seed, count):
    for has_come in moments(seed, count, augmenting.share_written, 10):
        run = augmenting.start("--workers", 1)
        assert run.until(has_come), run.output
        run.process.kill()
        run.ended(None)
    done = len(attempts(augmenting.store))
    assert (f"Resuming: {done} of 3" in augmenting.start("--workers", 3).ended()) == bool(done)
    augmenting.check()


@pytest.mark.parametrize(("seed", "count"), slow([3]))
def test_augment_goes_on_when_local_workers_are_killed(augmenting, moments, seed, count):
    run = augmenting.start("--workers", 2)
    for number, has_come in enumerate(moments(seed, count, augmenting.share_written, 10)):
        assert run.until(has_come) and run.until(run.local_workers), run.output
        with suppress(psutil.NoSuchProcess):
            (workers := run.local_workers())[number % len(workers)].kill()
    assert "has gone" in run.ended()
    augmenting.check()


@pytest.mark.parametrize(("seed", "count"), slow([4, 6]))
def test_augment_after_its_scheduler_is_killed(augmenting, cluster, moments, seed, count):
    for has_come in moments(seed, count, augmenting.share_written, 10):
        worker = cluster.hire()
        run = augmenting.start("--scheduler", cluster.address)
        assert run.until(has_come), run.output
        cluster.scheduler.stop()
        assert "scheduler" in run.ended(fails=True).splitlines()[-1]
        worker.stop()
        cluster.open()
    cluster.hire()
    augmenting.start("--scheduler", cluster.address).ended()
    augmenting.check()


@pytest.mark.parametrize(("seed", "count"), [(0, 2), *slow([1, 2, 3, 4])])
def test_export(store, start, moments, tmp_path, seed, count):
    export(store.path, tmp_path / "whole", copy=True)
    here, kept = tmp_path / "here", {}
    for has_come in moments(seed, count, lambda: count_files(here) / count_files(tmp_path / "whole"), 1):
        run = start("boxplace", "export", store.path, "out", "--copy")
        assert run.until(has_come), run.output
        run.process.kill()
        run.ended(None)
        assert not (here / "out").exists()
        kept = {path.name: stamp for path, stamp in stamps(here.glob(".*/samples/*/[!.]*")).items()} | kept
    start("boxplace", "export", store.path, "out", "--copy").ended()
    assert contents(here / "out") == contents(tmp_path / "whole") and list(here.iterdir()) == [here / "out"]
    assert kept and kept.items() <= {p.name: stamp for p, stamp in stamps(here.glob("out/samples/*/*")).items()}.items()


@pytest.fixture(scope="module")
def prepared(town, cli, tmp_path_factory):
    home = tmp_path_factory.mktemp("prepared")
    cli("prepare", town.dataroot, env=os.environ | {"BOXPLACE_HOME": str(home)})
    return home / "cache"


@pytest.mark.parametrize(("seed", "count"), slow([1, 2, 3, 4]))
def test_prepare(town, prepared, start, moments, tmp_path, seed, count):
    """With a new home each time, so also while Prefect's database is made."""
    cache, kept, whole = tmp_path / "home" / "cache", {}, contents(prepared, "*.arrow")
    homes = {"BOXPLACE_HOME": cache.parent, "PREFECT_HOME": tmp_path / "prefect"}
    for has_come in moments(seed, count, lambda: len(list(cache.glob("*/*.arrow"))) / (len(whole) - 3), 15):
        run = start("boxplace", "prepare", town.dataroot, **homes)
        assert run.until(has_come), run.output
        run.process.kill()
        run.ended(None)
        kept = stamps(cache.glob("*/[!.]*.arrow")) | kept
    start("boxplace", "prepare", town.dataroot, **homes).ended()
    assert whole.items() <= contents(cache, "*.arrow").items() and stamps(kept) == kept


STEPS = 30
TRAINING = ("--steps", STEPS, "--batch", 2, "--previews", 0, "--checkpoint-minutes", 1e-6, "--workers", 1)


@pytest.fixture(scope="module")
def trained(town, cli, tmp_path_factory):
    cli("train", town.dataroot, folder := tmp_path_factory.mktemp("trained") / "model", *TRAINING)
    return folder


@pytest.mark.parametrize(("seed", "count"), slow([1, 2, 3, 4]))
def test_train(town, trained, start, moments, tmp_path, seed, count):
    """It writes a checkpoint at each step, so most kills fall into one."""
    model, seen = tmp_path / "here" / "model", [0]

    def share_written():
        with suppress(FileNotFoundError):
            seen.append(json.loads((model / "model.json").read_text())["trained_steps"])
        return max(seen) / STEPS

    for has_come in moments(seed, count, share_written, 15):
        run = start("boxplace", "train", town.dataroot, "model", *TRAINING)
        assert run.until(has_come), run.output
        run.process.kill()
        run.ended(None)
    output = start("boxplace", "train", town.dataroot, "model", *TRAINING).ended()
    assert int(re.search(r"at step (\d+)", output)[1]) >= max(seen) > 0
    assert model_digest(model) == model_digest(trained) and contents(model).keys() == contents(trained).keys()
