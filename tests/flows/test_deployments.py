"""The services of `make up`, for real."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleUpdate, DeploymentUpdate
from prefect.client.schemas.schedules import IntervalSchedule
from safetensors.numpy import load_file, save_file

from boxplace.augmenting.validation import validate_store
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.models.card import TOWN_MODEL, model_digest
from boxplace.settings import Settings
from boxplace.store.stacks import StackStore
from boxplace.store.store import Store
from boxplace_tasks.registry import fetch, register
from boxplace_tasks.tracking import tracked


@pytest.fixture(scope="module")
def services(free_port, tmp_path_factory):
    folder, prefect_port, mlflow_port = tmp_path_factory.mktemp("services"), free_port(), free_port()
    script = Path(__file__).parents[2] / "infra" / "up.py"
    command = [sys.executable, script, "--prefect-port", str(prefect_port), "--mlflow-port", str(mlflow_port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as up:
        try:
            assert any(line.startswith("Ready.") for line in up.stdout)
            urls = {
                "PREFECT_API_URL": f"http://127.0.0.1:{prefect_port}/api",
                "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{mlflow_port}",
            }
            yield {"cwd": folder, "env": os.environ | urls}
            children = psutil.Process(up.pid).children(recursive=True)
            listening = set()
            for child in children:
                with suppress(psutil.NoSuchProcess):  # The last flow's process may just be ending.
                    listening |= {c.laddr.ip for c in child.net_connections() if c.status == "LISTEN"}
        finally:
            up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
    assert listening == {"127.0.0.1"}
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=10)[1])


@pytest.fixture
def deploy(cli, services):
    def run(flow, fails=False, **values):
        parameters = [word for name, value in values.items() for word in ("-p", f"{name}={value}")]
        watching = ["--watch", "--watch-interval", 1]
        return cli(
            "deployment", "run", f"{flow}/default", *parameters, *watching, program="prefect", fails=fails, **services
        )

    return run


@pytest.mark.slow
def test_with_no_parameters_it_augments_the_town(deploy, services):
    deploy("augment-nuscenes")
    (path,) = (services["cwd"] / "boxplace-output").glob("store-*")
    store = Store(path)
    assert store.verdict() == [] and sum(len(store.table(key, "edits")) for key in store.provenance.shards) == 100


def test_a_run_gives_the_same_annotations_by_deployment_as_by_library(town, augment, deploy, services, check_export):
    folder = services["cwd"]
    deploy("augment-nuscenes", dataroot=town.dataroot, store="again", edits=6, workers=2, export="out-again")
    check_export(town.dataroot, folder / "out-again", 6)
    validate_store(augment(town.dataroot, folder / "store", edits=6).path)
    export(folder / "store", folder / "out")
    first, second = (
        json.loads((folder / name / "v1.0-town" / "sample_annotation.json").read_text())
        for name in ("out", "out-again")
    )
    assert first == second


@pytest.mark.slow
def test_a_model_is_trained_and_registered_by_its_deployment(town, deploy, services):
    deploy("prepare-nuscenes", dataroot=town.dataroot, scenes='["town-7-0000"]')
    deploy("train-model", dataroot=town.dataroot, scenes='["town-7-0000"]', model="model", steps=2, batch=2, previews=1)
    client = MlflowClient(services["env"]["MLFLOW_TRACKING_URI"])
    (training,) = client.search_runs([client.get_experiment_by_name("boxplace").experiment_id], "run_name = 'train'")
    assert training.data.metrics["loss"] > 0 and client.list_artifacts(training.info.run_id, "samples")
    assert client.get_model_version("model", "1").run_id == training.info.run_id


@pytest.mark.slow
def test_the_nightly_fires_from_its_schedule_and_fails_on_a_worse_model_from_the_registry(
    town, deploy, services, monkeypatch
):
    values = {"dataroot": str(town.dataroot), "cases": 8, "seeds": 2, "tasks": ["place"], "sampling_steps": 4}
    with SyncPrefectClient(services["env"]["PREFECT_API_URL"]) as prefect:
        nightly = prefect.read_deployment_by_name("nightly-benchmark/default")
        assert [(one.schedule.cron, one.active) for one in nightly.schedules] == [("0 2 * * *", True)]
        soon = IntervalSchedule(interval=timedelta(days=1), anchor_date=datetime.now(UTC) + timedelta(seconds=12))
        schedule = DeploymentScheduleUpdate(schedule=soon, parameters=values)
        prefect.update_deployment(nightly.id, DeploymentUpdate(schedules=[schedule]))
        deadline_s, ended = time.monotonic() + 300, []
        while not ended and time.monotonic() < deadline_s:
            time.sleep(1)
            ended = [run for run in prefect.read_flow_runs() if run.auto_scheduled and run.state.is_final()]
    assert [run.state.name for run in ended] == ["Completed"]

    worse = shutil.copytree(TOWN_MODEL, services["cwd"] / "blind")
    weights = load_file(path := worse / "controlnet" / "diffusion_pytorch_model.safetensors")
    save_file({name: w * (not name.startswith("controlnet_cond")) for name, w in weights.items()}, path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", services["env"]["MLFLOW_TRACKING_URI"])
    with tracked("train", Settings()) as run:
        assert register(run, worse) == register(run, worse) == "models:/blind/1"
    client = MlflowClient()
    client.set_registered_model_alias("blind", "new", "1")
    assert model_digest(fetch("models:/blind@new")) == model_digest(worse)
    with pytest.raises(BoxplaceError, match=r"models:/blind/2: .*not found"):
        fetch("models:/blind/2")
    deploy("nightly-benchmark", fails=True, model="models:/blind/latest", **values | {"tasks": '["place"]'})
    with SyncPrefectClient(services["env"]["PREFECT_API_URL"]) as prefect:
        messages = " ".join(run.state.message or "" for run in prefect.read_flow_runs())
    assert "place/before/maoe_rad is" in messages, messages
    failed, passed = client.search_runs(
        [client.get_experiment_by_name("boxplace").experiment_id], "run_name = 'nightly-benchmark'"
    )
    assert (failed.info.status, passed.info.status) == ("FAILED", "FINISHED") and passed.data.metrics[
        "paintings_per_second"
    ]


@pytest.mark.slow
def test_a_robustness_suite_is_built_by_its_deployment(swept, deploy, services, devkit):
    deploy("build-robustness-suite", dataroot=swept.dataroot, dir="suite", spec="wrong-way", groups=1)
    counts = {
        path.name: len(devkit(path).sample_annotation) for path in (services["cwd"] / "suite" / "variants").iterdir()
    }
    assert counts["direction-with"] == counts["direction-against"] == counts["control"] + 5


@pytest.mark.slow
def test_layers_are_made_learnt_and_split_by_their_deployments(town, deploy, services):
    deploy("make-layered-scenes", store="scenes", count=70, workers=2)
    deploy("train-layer-model", store="scenes", model="layers", base_steps=2, reader_steps=2, steps=2, batch=2)
    values = {"dataroot": town.dataroot, "scenes": '["town-7-0000", "town-7-0001"]', "seeds": 1, "workers": 2}
    deploy("split-layers", store="split", model="models:/layers/latest", **values)
    assert StackStore(services["cwd"] / "scenes").counts() == [64, 6]
    split = StackStore(services["cwd"] / "split")
    assert min(split.counts()) > 3 and split.provenance.settings["model"] == model_digest(services["cwd"] / "layers")


@pytest.mark.slow
def test_a_failed_suite_fails_the_run_and_nothing_is_exported(town, store, deploy, services):
    spoilt = Store(shutil.copytree(store.path, services["cwd"] / "spoilt"))
    shard = spoilt.read("default/0")
    shutil.rmtree(spoilt.path / "shards" / "default" / "0")
    spoilt.commit("default/0", replace(shard, annotations=shard.annotations.assign(height_m=50.0)))
    values = {"dataroot": town.dataroot, "store": "spoilt", "edits": 40, "headings": "uniform"}
    deploy("augment-nuscenes", fails=True, export="blocked", **values)
    assert "height_m fails" in spoilt.verdict()[0] and not (services["cwd"] / "blocked").exists()
