import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from boxplace.store.store import Store

REQUIRED = ("POSTGRES_PASSWORD", "PREFECT_PASSWORD", "BOXPLACE_DATA", "BOXPLACE_WORKDIR")


@pytest.fixture
def resolve(infra, tool, tmp_path):
    def config(*overlays, without=None, **variables):
        made_up = {name: secrets.token_hex() if "PASSWORD" in name else str(tmp_path / name) for name in REQUIRED}
        made_up.pop(without, None)
        files = [f"--file={infra / name}" for name in ("compose.yaml", *overlays)]
        arguments = [f"--env-file={os.devnull}", *files, "config", "--format=json"]
        output = tool(
            "docker-compose", *arguments, env={"PATH": os.environ["PATH"]} | made_up | variables, fails=bool(without)
        )
        return output if without else json.loads(output)["services"]

    return config


@pytest.mark.parametrize("overlays", [[], ["compose.gpu.yaml"]])
def test_only_the_two_servers_are_published_and_only_on_loopback(resolve, overlays):
    services = resolve(*overlays)
    published = {(name, port.get("host_ip")) for name, service in services.items() for port in service.get("ports", [])}
    assert published == {("prefect", "127.0.0.1"), ("mlflow", "127.0.0.1")}
    assert ("GPU=1" in services["dask-worker"]["command"]) == bool(overlays)


@pytest.mark.parametrize("name", REQUIRED)
def test_no_password_or_folder_has_a_default(resolve, name):
    assert f"required variable {name} is missing" in resolve(without=name)


@pytest.fixture
def postgres():
    """What its image does before it starts: returns the server's command, and how to run it."""
    debians = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    if not (initdb := shutil.which("initdb") or shutil.which("initdb", path=debians)):
        pytest.skip("needs PostgreSQL")
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})  # It refuses to be root.
        shutil.chown(folder, options.get("user", os.geteuid()))

        def prepare(host, variables):
            user, server = variables["POSTGRES_USER"], [Path(initdb).resolve().with_name("postgres"), "-D", "data"]
            Path(folder, "password").write_text(variables["POSTGRES_PASSWORD"])
            flags = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--no-sync"]
            subprocess.run([initdb, "data", f"--username={user}", *flags], check=True, **options)
            subprocess.run(
                [*server[:1], "--single", *server[1:], "postgres"],
                input=f"CREATE DATABASE {user}".encode(),
                check=True,
                **options,
            )
            return [*server, "-h", host, "-k", ""], options

        yield prepare


def on_this_machine(services, home):
    """Each service gets a loopback address for its name, and `home` for the image's."""
    network = f"127.{secrets.randbelow(250) + 1}.0"
    hosts = {name: f"{network}.{number}" for number, name in enumerate(services, 1)}
    text = json.dumps(services).replace("/home/boxplace", str(home))
    for name, port in set(re.findall(rf"\b({'|'.join(hosts)}):(\d+)", text)):
        if port != services[name].get("image", "").partition(":")[2]:
            socket.create_server((hosts[name], int(port))).close()  # Or the test would talk to someone else's.
            text = text.replace(f"{name}:{port}", f"{hosts[name]}:{port}")
    moved = json.loads(text)
    for name, service in moved.items():
        for words in (service.get("command") or [], service.get("healthcheck", {}).get("test", [])):
            if "--host" in words:
                words[words.index("--host") + 1] = hosts[name]
    return moved, hosts


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs many loopback addresses")
def test_the_services_run_a_deployment_as_plain_processes(
    resolve, image_variables, postgres, processes, cli, tmp_path, town
):
    from mlflow import MlflowClient

    dataroot = town.dataroot
    home, work = tmp_path / "home", tmp_path / "work"
    for folder in (home / "mlflow", work):
        folder.mkdir(parents=True)
    services, hosts = on_this_machine(resolve(BOXPLACE_DATA=str(dataroot), BOXPLACE_WORKDIR=str(work)), home)
    image = image_variables | {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def variables(name):
        return image | {key: value for key, value in services[name].get("environment", {}).items() if value}

    def start(name):
        for needed, how in services[name].get("depends_on", {}).items():
            if needed not in processes.started:
                start(needed)
            if how["condition"] == "service_healthy":
                check = services[needed]["healthcheck"]["test"][1:]
                processes.until(
                    needed, lambda c=check: not subprocess.run(c, env=image, capture_output=True).returncode
                )
            elif how["condition"] == "service_completed_successfully":
                assert processes.started[needed].wait(240) == 0, processes.log(needed)
        if name == "postgres":
            command, options = postgres(hosts[name], variables(name))
        else:
            program, *arguments = services[name]["command"]
            command, options = [shutil.which(program, path=image["PATH"]), *arguments], {"cwd": home}
        processes.start(name, command, env=variables(name), **options)

    start("prefect-worker")
    assert set(processes.started) == set(services)
    client = variables("prefect-worker")
    parameters = ["-p", f"dataroot={dataroot}", "-p", "store=store", "-p", "edits=4"]
    run = ["deployment", "run", "augment-nuscenes/default", *parameters, "--watch", "--watch-interval", 2]
    cli(*run, program="prefect", env=client, cwd=home)

    store = Store(work / "store")
    assert store.verdict() == [] and sum(len(store.table(key, "edits")) for key in store.provenance.shards) == 4
    assert "Task run 'augment_shard" in processes.log("dask-worker")
    mlflow = MlflowClient(client["MLFLOW_TRACKING_URI"])
    (tracked,) = mlflow.search_runs([mlflow.get_experiment_by_name("boxplace").experiment_id])
    assert tracked.data.metrics["edits"] == 4 and list((home / "mlflow" / "artifacts").rglob("before-and-after.png"))
    assert [address for address in processes.listening() if not address.ip.startswith("127.")] == []
    assert not list(home.rglob("prefect.db"))
    assert "401" in cli("deploy", fails=True, env=client | {"PREFECT_API_AUTH_STRING": "boxplace:mistyped"})
