"""The script's scheduler and its job, run as a plain process."""

import asyncio
import os
import signal
import sys

import dask.config
import distributed
import pytest
from distributed.comm import connect

from boxplace_tasks.nursery import WORKER_ENVIRONMENT

pytest.importorskip("dask_jobqueue")


async def outlast_hang_ups(address, arguments):
    """Without the preload, the scheduler drops the healthy connection too."""
    healthy = await connect(address, **arguments)
    for _ in range(8):
        hasty = await connect(address, **arguments)
        await hasty.write({"op": "identity"})
        hasty.abort()
        await asyncio.sleep(0.03)
        await healthy.write({"op": "identity"})
        assert (await healthy.read())["type"] == "Scheduler"
    await healthy.close()


def test_the_job_joins_the_scheduler_which_serves_only_holders_of_the_key(infra, processes, tool, tmp_path):
    loopback = "lo" if sys.platform == "linux" else "lo0"
    flags = ["--jobs=0", f"--interface={loopback}", f"--folder={tmp_path}", "--cores=3", "--partition=gpus"]
    script = processes.start("script", [sys.executable, infra / "slurm.py", *flags])
    processes.until("script", lambda: "Ready" in processes.log("script"))
    (folder,) = tmp_path.glob("boxplace-slurm-*")
    assert folder.stat().st_mode & 0o077 == 0
    directives = {line.removeprefix("#SBATCH ") for line in (folder / "job.sh").read_text().splitlines()}
    assert {"--gres=gpu:1", "--cpus-per-task=3", "--mem=16G", "-p gpus"} <= directives
    bare = {name: value for name, value in os.environ.items() if name not in WORKER_ENVIRONMENT}
    processes.start("job", ["bash", folder / "job.sh"], env=bare | {"SLURM_JOB_ID": "7"})

    exported = tool("sh", "-c", '. "$0"; env', folder / "client.env", env={"PATH": os.environ["PATH"]})
    variables = dict(line.split("=", 1) for line in exported.splitlines())
    address, config = variables["SCHEDULER"], dask.config.merge(dask.config.config, dask.config.collect_env(variables))
    with (
        dask.config.set(distributed=config["distributed"]),
        distributed.Client(address, set_as_default=False) as client,
    ):
        processes.until("job", client.nthreads)
        (worker,) = client.scheduler_info()["workers"].values()
        assert (worker["name"], worker["nthreads"], worker["memory_limit"], worker["resources"]) == (
            7,
            1,
            0,
            {"GPU": 1},
        )
        seen = client.submit(lambda: dict(os.environ)).result()
        assert (WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": "3"}).items() <= seen.items()
        assert {one.ip for one in processes.listening()} == {"127.0.0.1"}
        client.sync(outlast_hang_ups, address, client.connection_args)

    with pytest.raises(OSError):
        distributed.Client(address.replace("tls://", "tcp://"), timeout=0.5, set_as_default=False)
    # It trusts the scheduler, but has a key of its own.
    stranger = distributed.Security.temporary()
    stranger.tls_ca_file = str(folder / "certificate.pem")
    with pytest.raises(OSError):
        distributed.Client(address, timeout=0.5, security=stranger, set_as_default=False)

    script.send_signal(signal.SIGINT)
    assert script.wait(30) == 0 and not (folder / "key.pem").exists()
    tool("shellcheck", folder / "job.sh")
