"""One MLflow run. With no MLFLOW_TRACKING_URI it goes to SQLite under BOXPLACE_HOME. No work waits on it for long."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from PIL import Image

from boxplace.arrays import Pixels
from boxplace.drafts import draft_of, remove
from boxplace.errors import BoxplaceError
from boxplace.files import home
from boxplace.imports import quick_imports
from boxplace.progress import log
from boxplace.settings import Settings

if TYPE_CHECKING:  # Each worker imports the flow's modules, and has no use for MLflow.
    from mlflow import MlflowClient

EXPERIMENT = "boxplace"
RETRY_S = 300  # How long it is left alone after a failure.


class Run:
    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        self._name, self._parameters = name, parameters
        self._started: tuple[MlflowClient, str] | None = None
        self._failed_s: float | None = None
        self.has_gaps = False

    def attempt[T](self, action: Callable[[MlflowClient, str], T], insist: bool = False) -> T | None:
        """None while MLflow is away. The run is created when it first answers."""
        if self._failed_s and not insist and time.monotonic() - self._failed_s < RETRY_S:
            return None
        try:
            self._started = self._started or _start(self._name, self._parameters)
            result = action(*self._started)
        except Exception as error:  # Its clients for HTTP, SQL and artifacts each have their own.
            if not self._failed_s:
                # The message itself can hold MLFLOW_TRACKING_URI, password and all.
                cause = getattr(error, "error_code", type(error).__name__)
                log.warning(
                    f"MLflow does not answer ({cause}), so the run goes on without it. Check MLFLOW_TRACKING_URI."
                )
            self._failed_s, self.has_gaps = time.monotonic(), True
            return None
        if self._failed_s:
            log.info("MLflow answers again.")
        self._failed_s = None
        return result

    def parameters(self, values: dict[str, Any]) -> None:
        self._parameters |= values
        self.attempt(lambda client, run_id: _log_parameters(client, run_id, values))

    def metrics(self, values: dict[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now_ms = time.time_ns() // 10**6
        metrics = [Metric(re.sub(r"[^\w/]+", "_", name), value, now_ms, step) for name, value in values.items()]
        self.attempt(lambda client, run_id: client.log_batch(run_id, metrics=metrics))

    def picture(self, name: str, pixels: Pixels) -> None:
        self.attempt(lambda client, run_id: client.log_image(run_id, Image.fromarray(pixels), name))

    def text(self, name: str, text: str) -> None:
        self.attempt(lambda client, run_id: client.log_text(run_id, text, name))

    def earlier(self, parameter: str, value: str, most: int) -> list[dict[str, float]]:
        """The metrics of the newest runs that had this value and ended well."""

        def search(client: MlflowClient, run_id: str) -> list[dict[str, float]]:
            experiment = client.get_run(run_id).info.experiment_id
            wanted = f"params.{parameter} = '{value}' and attributes.status = 'FINISHED'"
            return [run.data.metrics for run in client.search_runs([experiment], wanted, max_results=most)]

        if (found := self.attempt(search, insist=True)) is None:
            raise BoxplaceError("MLflow does not answer, and it holds the earlier runs; check MLFLOW_TRACKING_URI")
        return found


def tracking_uri() -> str:
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    if not (database := home() / "mlflow.db").exists():
        # Its migrations are no transaction: a run that was killed in them would leave it useless.
        home().mkdir(parents=True, exist_ok=True)
        try:
            MlflowClient(f"sqlite:///{(draft := draft_of(database))}")
            with suppress(FileExistsError):
                database.hardlink_to(draft)
        finally:
            remove([draft])
    return f"sqlite:///{database}"


def open_experiment() -> tuple[MlflowClient, str]:
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    client = MlflowClient(tracking_uri())
    if not client.get_experiment_by_name(EXPERIMENT):
        artifacts = None if os.environ.get("MLFLOW_TRACKING_URI") else (home() / "mlflow-artifacts").as_uri()
        with suppress(MlflowException):  # Another run may be creating it too.
            client.create_experiment(EXPERIMENT, artifacts)
    experiment: Any = client.get_experiment_by_name(EXPERIMENT)
    return client, experiment.experiment_id


def _start(name: str, parameters: dict[str, Any]) -> tuple[MlflowClient, str]:
    client, experiment_id = open_experiment()
    run_id = client.create_run(experiment_id, run_name=name).info.run_id
    _log_parameters(client, run_id, parameters)
    return client, run_id


def _log_parameters(client: MlflowClient, run_id: str, values: dict[str, Any]) -> None:
    from mlflow.entities import Param

    client.log_batch(run_id, params=[Param(name, str(value)) for name, value in values.items()])


@contextmanager
def tracked(name: str, settings: Settings) -> Iterator[Run]:
    with quick_imports():
        import mlflow  # noqa: F401

    run, status = Run(name, settings.model_dump(mode="json")), "FAILED"
    run.attempt(lambda *_: None)
    try:
        yield run
        status = "FINISHED"
    finally:
        run.attempt(lambda client, run_id: client.set_terminated(run_id, status), insist=status == "FINISHED")
        if run.has_gaps:
            log.warning("MLflow was away for some of this run, and lacks its figures from that time.")
