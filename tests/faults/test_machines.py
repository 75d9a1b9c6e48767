"""Disks, signals, MLflow and second runs."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from boxplace.augmenting.validation import validate_store
from boxplace.drafts import claimed
from boxplace.errors import BoxplaceError
from boxplace.store.store import Store

BOXPLACE = Path(sys.executable).with_name("boxplace")
SLOW = pytest.mark.slow


def test_a_shard_that_keeps_failing_is_named_and_the_rest_is_done_without_mlflow(town, undisturbed, start, tmp_path):
    flags, whole = undisturbed
    store = shutil.copytree(whole.path, tmp_path / "here" / "store")
    for name in ("0", "2"):
        shutil.rmtree(store / "shards" / "default" / name)
    (store / "shards" / "default" / "0").touch()
    away = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/here/store/zarr.json/none.db"}
    output = start("boxplace", "augment", town.dataroot, "store", *flags, **away).ended(fails=True)
    assert "Set aside: shard default/0 (town-7-0000)." in output and "MLflow does not answer" in output
    assert Store(store).summary("default/2")
    with pytest.raises(BoxplaceError, match="1 of 3 shards are missing, such as default/0"):
        validate_store(store)


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=SLOW)])
def test_a_stopped_run_leaves_no_process_and_nothing_that_looks_finished(town, start, tmp_path, number):
    run = start(
        "boxplace", "augment", town.dataroot, "store", "--generator", "render", "--export", "out", "--edits", 60
    )
    assert run.until(lambda: (tmp_path / "here" / "store" / "plan").exists() and run.local_workers())
    os.killpg(run.process.pid, number)
    assert "same command" in run.ended(fails=True) and not (tmp_path / "here" / "out").exists()
    with pytest.raises(BoxplaceError, match="unfinished"):
        validate_store(tmp_path / "here" / "store")


@pytest.mark.parametrize(
    ("options", "cause"), [("size=64k", "No space left on device"), ("ro", "Read-only file system")]
)
@pytest.mark.parametrize("command", ["export", pytest.param("augment", marks=SLOW), pytest.param("train", marks=SLOW)])
def test_a_full_or_read_only_disk_is_named_and_holds_nothing_finished(
    town, store, own_disk, start, tmp_path, command, options, cause
):
    (disk := tmp_path / "disk").mkdir()
    words = {
        "export": (store.path, disk / "out"),
        "augment": (town.dataroot, disk / "out", "--generator", "render", "--edits", 12),
        "train": (town.dataroot, disk / "out", "--steps", 2, "--batch", 2),
    }
    output = start(*own_disk(disk, options), BOXPLACE, command, *words[command]).ended(fails=True)
    error, _, left = output.partition("Error: ")[2].partition("\n")
    assert error.startswith(str(disk / "out")) and cause in error, output
    assert "gate" not in left and (command == "augment" or not left)


@SLOW
def test_two_runs_at_once_make_one_right_store(town, undisturbed, start, tmp_path):
    flags, whole = undisturbed
    for run in [start("boxplace", "augment", town.dataroot, "store", *flags, "--workers", 1) for _ in range(2)]:
        run.ended()
    assert validate_store(store := tmp_path / "here" / "store") == 12
    assert Store(store).content_digest() == whole.content_digest()


@SLOW
def test_a_paused_worker_comes_back_after_its_shard_was_done_again(town, undisturbed, start, tmp_path):
    (flags, whole), store = undisturbed, tmp_path / "here" / "store"
    first = start("boxplace", "augment", town.dataroot, "store", *flags, "--workers", 1)
    assert first.until(lambda: store.exists() and first.local_workers())
    paused = first.local_workers() + first.family()
    assert first.until(lambda: any(store.glob("attempts/*/pixels")))
    for process in paused:
        process.suspend()
    assert not any(store.glob("shards/*/*/zarr.json"))
    start("boxplace", "augment", town.dataroot, "store", *flags).ended()
    for process in paused:
        process.resume()
    first.ended()
    assert validate_store(store) == 12 and Store(store).content_digest() == whole.content_digest()
    assert len(list(store.glob("attempts/*/"))) == 4


def test_a_second_export_to_one_place_is_refused(store, tmp_path, monkeypatch):
    from boxplace.export.exporting import export

    monkeypatch.setattr("boxplace.drafts._CLAIM_WAIT_S", 0.1)
    with claimed("out", tmp_path / ".partial-lock-out"), pytest.raises(BoxplaceError, match="another run is writing"):
        export(store.path, tmp_path / "out")


@SLOW
def test_a_run_goes_on_when_its_mlflow_server_is_killed(town, undisturbed, start, free_port, tmp_path):
    port = free_port()
    server = start(
        *("mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1),
        folder="mlflow",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    )
    assert server.until(lambda: "startup complete" in server.output), server.output
    uri, store = f"http://someone:hunter2@127.0.0.1:{port}", tmp_path / "here" / "store"
    run = start("boxplace", "augment", town.dataroot, "store", *undisturbed[0], MLFLOW_TRACKING_URI=uri)
    assert run.until(store.exists) and "MLflow" not in run.output
    server.stop()
    output = run.ended()
    assert "MLflow does not answer" in output and "hunter2" not in output and Store(store).verdict() == []


@SLOW
def test_a_call_that_kills_its_workers_or_has_a_fault_is_set_aside(start, tmp_path):
    program = """
import os
from boxplace_flows.launching import start_server

(server := start_server()).serve()
os.environ["PREFECT_API_URL"] = server.api_url
from boxplace.errors import BoxplaceError
from boxplace.progress import Progress
from boxplace.settings import PrepareSettings
from boxplace_tasks.cluster import Workers, step

def work(name, topic):
    with open(name, "a") as file:
        file.write("x")
    return os._exit(1) if name == "deadly" else 1 / (name == "good")

with Workers(PrepareSettings(dataroot=".", workers=1)) as workers:
    try:
        workers.map(step(work), {name: {"name": name} for name in ("deadly", "faulty", "good")}, Progress("", 1, ""))
    except BoxplaceError as error:
        print(error)
"""
    output = start("python", "-c", program).ended(None)
    assert "keep dying" in output and "Set aside: deadly, faulty. The 1 that" in output and "ZeroDivision" in output
    assert {path.name: len(path.read_text()) for path in (tmp_path / "here").iterdir()} == {
        "deadly": 4,
        "faulty": 3,
        "good": 1,
    }
