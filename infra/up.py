"""Starts a Prefect server, MLflow and a worker on loopback, registers the deployments, and stops all on Ctrl-C."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from boxplace.errors import BoxplaceError
from boxplace.files import home
from boxplace_flows.deploying import POOL
from boxplace_tasks.tracking import open_experiment

HOST = "127.0.0.1"
PROJECT = Path(__file__).resolve().parents[1]
START_TIMEOUT_S = 180
STOP_TIMEOUT_S = 15
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Services(ExitStack):
    def __init__(self, environment: dict[str, str]) -> None:
        super().__init__()
        self.environment = environment
        self.logs = home() / "logs"
        self.logs.mkdir(parents=True, exist_ok=True)
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *command: str) -> subprocess.Popen[bytes]:
        # Each leads a process group, so that its own children stop with it.
        with (self.logs / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=PROJECT,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(_stop, process)
        self.running[name] = process
        return process

    def run(self, name: str, *command: str) -> None:
        if self.start(name, *command).wait():
            self.check()
        del self.running[name]

    def check(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                raise BoxplaceError(f"{name} has stopped; see {self.logs / name}.log")

    def wait_for(self, url: str) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline_s = time.monotonic() + START_TIMEOUT_S
        while time.monotonic() < deadline_s:
            self.check()
            with suppress(OSError), direct.open(url, timeout=5):
                return
            time.sleep(0.3)
        raise BoxplaceError(f"{url} did not answer within {START_TIMEOUT_S} s; see {self.logs}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # A second Ctrl-C must not leave the rest running.
    if process.returncode == 0:
        return
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(STOP_TIMEOUT_S)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def up(prefect_port: int, mlflow_port: int) -> None:
    for port in (prefect_port, mlflow_port):
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                raise BoxplaceError(f"port {port} is in use; stop what holds it, or set PREFECT_PORT or MLFLOW_PORT")
    prefect, mlflow = f"http://{HOST}:{prefect_port}", f"http://{HOST}:{mlflow_port}"
    environment = {"BOXPLACE_WORKDIR": str(Path.cwd()), "PREFECT_WORKER_QUERY_SECONDS": "2"} | os.environ
    environment |= {"PREFECT_API_URL": f"{prefect}/api", "MLFLOW_TRACKING_URI": mlflow, "BOXPLACE_HOME": str(home())}
    environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # Several idle processes, for features not in use.
    environment.setdefault("PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS", prefect)  # By default any web page may call it.
    with Services(environment) as services:
        print(f"Starting; the logs are in {services.logs}", flush=True)
        services.start("prefect", "prefect", "server", "start", "--host", HOST, "--port", str(prefect_port))
        # Made through the server, it would keep its artifacts where no command could put any once that has stopped.
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        open_experiment()
        stores = (
            "--backend-store-uri",
            f"sqlite:///{home() / 'mlflow.db'}",
            "--artifacts-destination",
            str(home() / "mlflow-artifacts"),
        )
        services.start(
            "mlflow", "mlflow", "server", "--host", HOST, "--port", str(mlflow_port), "--workers", "1", *stores
        )
        services.wait_for(f"{prefect}/api/health")
        services.run("deploy", "boxplace_flows", "deploy")
        services.start("worker", "prefect", "--no-prompt", "worker", "start", "--pool", POOL, "--limit", "1")
        services.wait_for(f"{mlflow}/health")
        print(
            f"Ready. Prefect: {prefect}  MLflow: {mlflow}  Ctrl-C stops them. In another terminal:\n"
            f"  export PREFECT_API_URL={prefect}/api\n"
            f"  {Path(sys.executable).with_name('prefect')} deployment run augment-nuscenes/default --watch",
            flush=True,
        )
        while True:
            services.check()
            time.sleep(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefect-port", type=int, default=4200)
    parser.add_argument("--mlflow-port", type=int, default=5000)
    arguments = parser.parse_args()
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, signal.default_int_handler)
    try:
        up(arguments.prefect_port, arguments.mlflow_port)
    except KeyboardInterrupt:
        print("Stopped.")
    except BoxplaceError as error:
        sys.exit(f"Error: {error}")
