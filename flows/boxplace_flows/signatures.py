"""Spreads a settings class into a function's keyword parameters, for typer and for Prefect."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any


def with_parameters[F: Callable[..., Any]](function: F, parameters: Iterable[tuple[str, Any, Any]]) -> F:
    """Each parameter is a name, a type and a default. The function itself takes `**values`."""
    listed = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, kind, default in parameters
    ]
    function.__signature__ = inspect.Signature(listed)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in listed}
    return function
