"""What a deployment works on when its parameters do not say."""

import os
from pathlib import Path
from typing import Any

from boxplace.config import read_config
from boxplace.files import digest, home
from boxplace.progress import log
from boxplace.settings import REGISTRY_SCHEME
from boxplace.town.writer import write_town

OUTPUT_FOLDER = Path("boxplace-output")
_TOWN_SCENES, _TOWN_FRAMES = 4, 10


def with_config(values: dict[str, Any], config: Path | None) -> dict[str, Any]:
    return (read_config(config) if config else {}) | values


def with_dataset(values: dict[str, Any], config: Path | None, **configured: str) -> dict[str, Any]:
    """The configured dataset, or else the town. `configured` names more settings' variables that go with it."""
    values = _with_dataroot(values, config, configured)
    return with_registry_model(values, config) if "model" in configured else values


def with_registry_model(values: dict[str, Any], config: Path | None = None) -> dict[str, Any]:
    """A model that is a registry URI becomes a folder."""
    for name in ("model", "layer_model"):
        if (model := str(with_config(values, config).get(name))).startswith(f"{REGISTRY_SCHEME}/"):
            from boxplace_tasks.registry import fetch  # MLflow is slow to import.

            values = values | {name: fetch(model)}
    return values


def _with_dataroot(values: dict[str, Any], config: Path | None, configured: dict[str, str]) -> dict[str, Any]:
    given = with_config(values, config)
    if "dataroot" in given:
        return values
    if os.environ.get("BOXPLACE_DATAROOT"):
        variables = {"dataroot": "BOXPLACE_DATAROOT"} | configured
        return {
            key: os.environ[name] for key, name in variables.items() if os.environ.get(name) and key not in given
        } | values
    town = home() / "town"
    log.info(f"No dataroot is given and BOXPLACE_DATAROOT is not set: using the town, in {town}")
    if not town.exists():
        write_town(town, _TOWN_SCENES, _TOWN_FRAMES)
    return {"dataroot": town} | values


def with_output(values: dict[str, Any], config: Path | None, setting: str) -> dict[str, Any]:
    """Names the output after the parameters, so that the same ones resume it."""
    given = with_config(values, config)
    if setting in given:
        return values
    key = digest({name: str(value) for name, value in given.items() if name not in ("workers", "scheduler")})
    return {setting: (OUTPUT_FOLDER / f"{setting}-{key[:8]}").resolve()} | values
