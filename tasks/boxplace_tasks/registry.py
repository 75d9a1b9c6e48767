"""Model folders in MLflow's registry."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from boxplace.drafts import shared
from boxplace.errors import BoxplaceError
from boxplace.files import cache, digest
from boxplace.models.card import model_digest, model_files
from boxplace.settings import REGISTRY_SCHEME
from boxplace_tasks.tracking import Run, tracking_uri

_ARTIFACT, _DIGEST_TAG = "model", "boxplace.digest"


def register(run: Run, folder: Path) -> str | None:
    """Under the folder's name, without its checkpoint. Gives the URI, unless MLflow is away."""
    return run.attempt(partial(_register, folder, model_digest(folder)), insist=True)


def _register(folder: Path, content: str, client: MlflowClient, run_id: str) -> str:
    name = "".join("-" if letter in "/:@'" else letter for letter in folder.resolve().name)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    same = client.search_model_versions(f"name = '{name}' and tags.`{_DIGEST_TAG}` = '{content}'")
    if not same:
        for file in model_files(folder):
            client.log_artifact(run_id, str(file), (_ARTIFACT / file.parent.relative_to(folder)).as_posix())
        source = f"{client.get_run(run_id).info.artifact_uri}/{_ARTIFACT}"
        same.append(client.create_model_version(name, source, run_id, tags={_DIGEST_TAG: content}))
    return f"{REGISTRY_SCHEME}/{name}/{same[0].version}"


def fetch(uri: str) -> Path:
    """A copy in the cache."""
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    try:
        client = MlflowClient(tracking_uri())
        version = _version(client, uri)
        if _DIGEST_TAG not in version.tags or not version.run_id:
            raise BoxplaceError(f"{uri}: was not registered by `boxplace train`")
        folder = cache() / "models" / digest(version.tags[_DIGEST_TAG])
        if not folder.exists():
            with shared(folder) as draft:
                draft.mkdir()
                client.download_artifacts(version.run_id, _ARTIFACT, str(draft))
                if model_digest(draft / _ARTIFACT) != version.tags[_DIGEST_TAG]:
                    raise BoxplaceError(f"{uri}: its files have changed since it was registered")
    except MlflowException as error:
        known = error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
        cause = error.message if known else f"MLflow fails ({error.error_code}); check MLFLOW_TRACKING_URI"
        raise BoxplaceError(f"{uri}: {cause}") from None
    return folder / _ARTIFACT


def _version(client: MlflowClient, uri: str) -> ModelVersion:
    found: Any
    match Path(uri).parts[1:]:
        case (name, "latest"):
            client.get_registered_model(name)
            found = client.search_model_versions(f"name = '{name}'", 1, ["version_number DESC"])
        case (name, number) if number.isdecimal():
            found = [client.get_model_version(name, number)]
        case (text,) if "@" in text:
            found = [client.get_model_version_by_alias(*text.rsplit("@", 1))]
        case _:
            raise BoxplaceError(f"{uri}: write models:/NAME/VERSION, models:/NAME/latest or models:/NAME@ALIAS")
    if not found:
        raise BoxplaceError(f"{uri}: has no version")
    version: ModelVersion = found[0]
    return version
