"""The wheel, in a new environment that borrows every other package."""

import gc
import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from mlflow import MlflowClient
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import PREFECT_API_URL, temporary_settings

from boxplace.errors import BoxplaceError
from boxplace.files import home
from boxplace_flows.deploying import register
from boxplace_flows.temporary_server import TemporaryServer

PROJECT = Path(__file__).parents[2]
PACKAGES = ("boxplace", "flows/boxplace_flows", "tasks/boxplace_tasks")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment's folders."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=PROJECT, check=True)
    venv.create(folder / "venv", symlinks=True)
    paths = {name: Path(path) for name, path in sysconfig.get_paths("venv", {"base": folder / "venv"}).items()}
    pip = [sys.executable, "-m", "pip", "--python", paths["scripts"] / "python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--no-compile", *folder.glob("*.whl")], check=True)
    # Python does not read the .pth files of a folder that is added this way, so the checkout stays out of sight.
    (paths["purelib"] / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return paths


@pytest.fixture
def wheel_cli(cli, installed, tmp_path):
    def run(*arguments, fails=False, **variables):
        program = installed["scripts"] / "boxplace"
        return cli(*arguments, fails=fails, executable=program, cwd=tmp_path, env=os.environ | variables)

    return run


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.parametrize("package", PACKAGES)
def test_it_imports_its_own_copy_which_has_every_file(installed, tmp_path, package):
    name = Path(package).name
    command = [installed["scripts"] / "python", "-c", f"import {name}; print(*{name}.__path__)"]
    copy = Path(subprocess.check_output(command, cwd=tmp_path, text=True).strip())
    assert copy == installed["purelib"] / name and files_in(copy) == files_in(PROJECT / package)


def test_the_demo_runs_offline_and_ends_by_naming_its_report(wheel_cli, tmp_path):
    output = wheel_cli("demo", HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "hub"))
    page = tmp_path / output.splitlines()[-1].removeprefix("Report: ")
    assert (
        page.read_text().count("<figure>") == 24 and (page.parent / "export" / "v1.0-town" / "instance.json").exists()
    )
    assert "all 24 edits pass" in wheel_cli("validate", page.parent / "store")
    client = MlflowClient(f"sqlite:///{home() / 'mlflow.db'}")
    run = client.search_runs([client.get_experiment_by_name("boxplace").experiment_id])[0]
    assert run.info.status == "FINISHED" and run.data.params["headings"] == "uniform"
    assert run.data.metrics["edits"] == 24 and run.data.metrics["edits_per_second"] > 0
    assert run.data.metrics["checker/vehicles"] >= 10
    assert any(name.startswith("rejected/") for name in run.data.metrics)
    assert [item.path for item in client.list_artifacts(run.info.run_id)] == ["bank.png", "before-and-after.png"]


@pytest.fixture
def api_url():
    (server := TemporaryServer()).serve()
    yield server.api_url
    server.stop()
    gc.unfreeze()  # Registering froze this process's objects, as a command does.


def test_it_registers_the_deployments_and_leaves_a_paused_schedule_paused(wheel_cli, api_url, tmp_path):
    with SyncPrefectClient(api_url, httpx_settings={"timeout": 120}) as prefect:
        output = wheel_cli("deploy", "--scheduler", "tcp://dask:8786", PREFECT_API_URL=api_url)
        assert output.endswith("prefect worker start --pool boxplace\n")
        assert prefect.read_work_pool("boxplace").type == "process"
        for flow in (
            "prepare-nuscenes",
            "train-model",
            "augment-nuscenes",
            "build-robustness-suite",
            "nightly-benchmark",
        ):
            found = prefect.read_deployment_by_name(f"{flow}/default")
            assert found.work_pool_name == "boxplace" and found.parameters == {"scheduler": "tcp://dask:8786"}
            assert {"dataroot", "scheduler"} <= found.parameter_openapi_schema["properties"].keys()
            assert list(found.pull_steps[0].values()) == [{"directory": str(tmp_path)}]
            assert [one.schedule.cron for one in found.schedules] == ["0 2 * * *"] * (flow == "nightly-benchmark")

        for flow in ("make-layered-scenes", "split-layers"):
            assert prefect.read_deployment_by_name(f"{flow}/default").parameters == {"scheduler": "tcp://dask:8786"}
        assert prefect.read_deployment_by_name("train-layer-model/default").parameters == {}
        prefect.update_deployment_schedule(found.id, found.schedules[0].id, active=False)
        with temporary_settings({PREFECT_API_URL: api_url}):
            register(tmp_path, None)
        again = prefect.read_deployment(found.id)
        assert [one.active for one in again.schedules] == [False] and again.parameters == {}


def test_registering_needs_a_server(tmp_path):
    with pytest.raises(BoxplaceError, match="PREFECT_API_URL is not set"):
        register(tmp_path, None)
