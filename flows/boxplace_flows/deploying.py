"""Registers what `prefect.yaml` lists. Prefect's imports wait, since `make up` needs only the pool's name."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from boxplace.errors import BoxplaceError
from boxplace.imports import quick_imports

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient

DEPLOYMENTS = yaml.safe_load(Path(__file__).with_name("prefect.yaml").read_bytes())["deployments"]
POOL = DEPLOYMENTS[0]["work_pool"]["name"]


def register(workdir: Path, scheduler: str | None) -> list[str]:
    """Creates or updates every deployment, and returns their names."""
    with quick_imports():
        from prefect import get_client
        from prefect.exceptions import PrefectHTTPStatusError
        from prefect.settings import PREFECT_API_URL

    if not PREFECT_API_URL.value():
        raise BoxplaceError("PREFECT_API_URL is not set; it names the Prefect server to register the flows on")
    with get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise BoxplaceError("no Prefect server answers at PREFECT_API_URL")
        try:
            _create_pool(client)
            return [_register(client, entry, workdir.absolute(), scheduler) for entry in DEPLOYMENTS]
        except PrefectHTTPStatusError as error:
            raise BoxplaceError(
                f"the Prefect server refuses ({error.response.status_code} {error.response.reason_phrase}); "
                "check PREFECT_API_URL, and PREFECT_API_AUTH_STRING or PREFECT_API_KEY"
            ) from None


def _create_pool(client: SyncPrefectClient) -> None:
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=POOL, type=ProcessWorker.type, base_job_template=template))


def _register(client: SyncPrefectClient, entry: dict[str, Any], workdir: Path, scheduler: str | None) -> str:
    from prefect.utilities.callables import parameter_schema

    module, function = entry["entrypoint"].rsplit(".", 1)
    with quick_imports():
        flow = getattr(import_module(module), function)
    client.create_deployment(
        client.create_flow_from_name(flow.name),
        entry["name"],
        description=flow.description,
        entrypoint=entry["entrypoint"],
        work_pool_name=POOL,
        parameters={"scheduler": scheduler} if scheduler and "scheduler" in flow.parameters.properties else {},
        parameter_openapi_schema=parameter_schema(flow).model_dump_for_openapi(),
        enforce_parameter_schema=True,
        # Without this step, relative paths in parameters would land in a temporary folder.
        pull_steps=[{"prefect.deployments.steps.set_working_directory": {"directory": str(workdir)}}],
        **_timing(client, name := f"{flow.name}/{entry['name']}", [one["cron"] for one in entry.get("schedules", [])]),
    )
    return name


def _timing(client: SyncPrefectClient, name: str, crons: list[str]) -> dict[str, Any]:
    """Each start of the services registers again, which must not undo a schedule that the user changed or paused."""
    from prefect.client.schemas.actions import DeploymentScheduleCreate
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.exceptions import ObjectNotFound

    try:
        earlier = client.read_deployment_by_name(name)
    except ObjectNotFound:
        return {"schedules": [DeploymentScheduleCreate(schedule=CronSchedule(cron=cron)) for cron in crons]}
    fields = set(DeploymentScheduleCreate.model_fields)
    schedules = [DeploymentScheduleCreate(**one.model_dump(include=fields)) for one in earlier.schedules]
    return {"schedules": schedules, "paused": earlier.paused}
