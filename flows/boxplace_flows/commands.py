"""What the commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from boxplace.imports import quick_imports
from boxplace.layer_settings import SplittingSettings
from boxplace.settings import AugmentSettings, Settings, make_settings
from boxplace_flows.flags import parameters_of
from boxplace_flows.launching import run_flow, start_server
from boxplace_flows.signatures import with_parameters

StorePath = Annotated[str, typer.Argument(help="A store from `boxplace augment`: a folder or a URL.")]
DatarootPath = Annotated[Path, typer.Argument(help="The source dataset. It is only read.")]
MovedSource = Annotated[Path | None, typer.Option(help="Where the source is now, if it has moved.")]
PicturePath = Annotated[Path, typer.Argument(help="The .png or .jpg file to write.")]


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def add_flags(command: Callable[..., None], *names: str, of: type[Settings] = AugmentSettings) -> None:
    """Replaces a command's `**values` with some flags of a settings class."""
    own = [
        (p.name, p.annotation, p.default) for p in inspect.signature(command).parameters.values() if p.name != "values"
    ]
    with_parameters(command, own + [flag for flag in parameters_of(of) if flag[0] in names])


def _worker_imports(settings: Settings) -> list[str]:
    """The slow ones that this run is sure to need. It also finds the dataroot's tables, or fails at once."""
    if not (source := settings.model_dump(include={"dataroot", "version"})).get("dataroot"):
        return []
    with quick_imports():
        from boxplace.datasets.opening import locate

    tables, _ = locate(**source)
    if isinstance(settings, SplittingSettings):
        return ["boxplace.splitting.splitter"]
    if not isinstance(settings, AugmentSettings) or settings.chosen_generator == "render":
        return []
    checker = "boxplace.models.eyes" if tables.name.endswith("town") else "transformers.models.dinov2.modeling_dinov2"
    return [checker] + ["boxplace.generators.diffusion"] * (settings.chosen_generator == "diffusion")


def flow_command(app: typer.Typer, name: str, entry: str, kind: type[Settings], summary: str, **fixed: Any) -> None:
    def command(config: Path | None, **values: Any) -> None:
        typed = given(values) | fixed
        # The commonest mistakes need not wait for Prefect to start.
        settings = make_settings(kind, typed, config)
        start_server()
        run_flow(entry, typed | {"config": config}, _worker_imports(settings))

    app.command(name, help=summary)(with_parameters(command, (p for p in parameters_of(kind) if p[0] not in fixed)))
