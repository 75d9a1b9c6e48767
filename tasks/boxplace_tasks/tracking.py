"""One MLflow run. With no MLFLOW_TRACKING_URI it goes to SQLite under BOXPLACE_HOME."""

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from PIL import Image

from boxplace.arrays import Pixels
from boxplace.errors import BoxplaceError
from boxplace.files import home
from boxplace.settings import Settings

EXPERIMENT = "boxplace"


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client, self._id = client, run_id

    def parameters(self, values: dict[str, Any]) -> None:
        self._client.log_batch(self._id, params=[Param(name, str(value)) for name, value in values.items()])

    def metrics(self, values: dict[str, float], step: int = 0) -> None:
        now_ms = time.time_ns() // 10**6
        metrics = [Metric(re.sub(r"[^\w/]+", "_", name), value, now_ms, step) for name, value in values.items()]
        self._client.log_batch(self._id, metrics=metrics)

    def picture(self, name: str, pixels: Pixels) -> None:
        self._client.log_image(self._id, Image.fromarray(pixels), name)


@contextmanager
def tracked(name: str, settings: Settings) -> Iterator[Run]:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    uri, artifacts = os.environ.get("MLFLOW_TRACKING_URI"), None
    if not uri:
        home().mkdir(parents=True, exist_ok=True)
        uri, artifacts = f"sqlite:///{home() / 'mlflow.db'}", (home() / "mlflow-artifacts").as_uri()
    try:
        client = MlflowClient(uri)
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
