"""One MLflow run. With no MLFLOW_TRACKING_URI it goes to SQLite under BOXPLACE_HOME."""

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from PIL import Image

from boxplace.arrays import Pixels
from boxplace.errors import BoxplaceError
from boxplace.files import home
from boxplace.imports import quick_imports
from boxplace.settings import Settings

if TYPE_CHECKING:  # Each worker imports the flow's modules, and has no use for MLflow.
    from mlflow import MlflowClient

EXPERIMENT = "boxplace"


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id

    def parameters(self, values: dict[str, Any]) -> None:
        from mlflow.entities import Param

        self.client.log_batch(self.id, params=[Param(name, str(value)) for name, value in values.items()])

    def metrics(self, values: dict[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now_ms = time.time_ns() // 10**6
        metrics = [Metric(re.sub(r"[^\w/]+", "_", name), value, now_ms, step) for name, value in values.items()]
        self.client.log_batch(self.id, metrics=metrics)

    def picture(self, name: str, pixels: Pixels) -> None:
        self.client.log_image(self.id, Image.fromarray(pixels), name)

    def text(self, name: str, text: str) -> None:
        self.client.log_text(self.id, text, name)

    def earlier(self, parameter: str, value: str, most: int) -> list[dict[str, float]]:
        """The metrics of the newest runs that had this value and ended well."""
        experiment = self.client.get_run(self.id).info.experiment_id
        wanted = f"params.{parameter} = '{value}' and attributes.status = 'FINISHED'"
        return [run.data.metrics for run in self.client.search_runs([experiment], wanted, max_results=most)]


def tracking_uri() -> str:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    home().mkdir(parents=True, exist_ok=True)
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


@contextmanager
def tracked(name: str, settings: Settings) -> Iterator[Run]:
    with quick_imports():
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

    artifacts = None if os.environ.get("MLFLOW_TRACKING_URI") else (home() / "mlflow-artifacts").as_uri()
    try:
        client = MlflowClient(tracking_uri())
        experiment = client.get_experiment_by_name(EXPERIMENT)
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(EXPERIMENT, artifacts)
        run_id = client.create_run(experiment_id, run_name=name).info.run_id
    except MlflowException as error:
        raise BoxplaceError(f"MLflow does not answer ({error.error_code}); check MLFLOW_TRACKING_URI") from None
    run, status = Run(client, run_id), "FAILED"
    try:
        run.parameters(settings.model_dump(mode="json"))
        yield run
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)
