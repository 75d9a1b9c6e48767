"""Makes a flow of a function that takes settings."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import Flow, flow
from prefect.logging.handlers import APILogHandler

from boxplace.progress import log, show_progress
from boxplace.settings import Settings
from boxplace_flows.flags import CONFIG_HELP
from boxplace_flows.signatures import with_parameters
from boxplace_tasks.failures import failing_plainly

Body = Callable[[dict[str, Any], Path | None], Any]


def settings_flow(name: str, kind: type[Settings]) -> Callable[[Body], Flow[..., Any]]:
    """Every parameter defaults to None, which leaves the setting to the config file or to its own default."""

    def declare(body: Body) -> Flow[..., Any]:
        @failing_plainly
        def run(config: str | None = None, **values: Any) -> Any:
            show_progress()
            handler = APILogHandler(logging.INFO)
            log.addHandler(handler)
            try:
                return body(
                    {key: value for key, value in values.items() if value is not None}, Path(config) if config else None
                )
            finally:
                log.removeHandler(handler)

        fields = kind.model_fields
        described = [f"    {key}: {field.description}" for key, field in fields.items()] + [
            f"    config: {CONFIG_HELP}"
        ]
        run.__name__, run.__qualname__, run.__module__ = body.__name__, body.__name__, body.__module__
        run.__doc__ = "\n".join([str(body.__doc__), "", "Args:", *described])
        parameters = [(key, field.rebuild_annotation() | None, None) for key, field in fields.items()]
        spread = with_parameters(run, [*parameters, ("config", str | None, None)])
        # The settings check their own values, with plainer messages.
        return flow(name=name, description=body.__doc__, validate_parameters=False)(spread)

    return declare
