"""The command line's arguments and flags for a settings class."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from boxplace.locations import Location
from boxplace.settings import Settings

CONFIG_HELP = "A YAML file of settings; those given here override it."


def parameters_of(kind: type[Settings]) -> Iterator[tuple[str, Any, Any]]:
    """Flags default to None, so that only those that were typed override the config file."""
    for name, field in kind.model_fields.items():
        leaves = list(_leaves(field.annotation))
        flag = f"--{name.replace('_', '-')}"
        flag += f"/--no-{flag[2:]}" * (bool in leaves and field.default is None)
        if Location in leaves:  # As a path, a URL would lose a slash.
            leaves = []
        if field.is_required():
            yield (
                name,
                Annotated[Path if leaves else str, typer.Argument(help=field.description)],
                inspect.Parameter.empty,
            )
        elif not any(inspect.isclass(leaf) and issubclass(leaf, Settings) for leaf in leaves):  # Those need a file.
            plain = next((leaf for leaf in leaves if leaf in (bool, int, float, Path)), str)
            choices = [leaf for leaf in leaves if isinstance(leaf, str)]
            text = f"{field.description} ({', '.join(choices)})" if choices else field.description
            option = typer.Option(
                flag, help=text, show_default=str(field.default) if field.default not in (None, False) else False
            )
            yield name, Annotated[plain | None, option], None
    yield "config", Annotated[Path | None, typer.Option(help=CONFIG_HELP)], None


def _leaves(annotation: Any) -> Iterator[Any]:
    """The plain types and literal values in an annotation."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        yield from arguments
    elif not arguments:
        yield annotation
    else:
        for argument in arguments[:1] if get_origin(annotation) is Annotated else arguments:
            yield from _leaves(argument)
